"""What the build makes of a machine's nvcc and GPUs, which scripts stand in for."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")

CUDA_CMAKE = Path(__file__).parents[2] / "cmake" / "cuda.cmake"
KNOWN_GPUS = {"12.4": "75 80 86 89 90", "13.0": "75 80 86 89 90 100 103 120 121"}
OLDEST = "arch=compute_80,code=[sm_80,compute_80]"
CURRENT = f"{OLDEST};arch=compute_90,code=[sm_90,sm_100,sm_120]"


@pytest.fixture
def configure(tmp_path):
    def program(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def run(cuda, gpus, *options, compiles=False):
        codes = " ".join(f"sm_{gpu}" for gpu in KNOWN_GPUS.get(cuda, "").split())
        version = f"echo Cuda compilation tools, release {cuda}, V{cuda}.1"
        program(
            "nvcc", f"case $1 in --version) {version};; --list*) echo {codes};; *) false;; esac"
        )
        program(
            "nvidia-smi", f"printf '%s\\n' {gpus}" if gpus else "echo NVML 570.86 failed; false"
        )
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(choice NONE)\n"
            f'include("{CUDA_CMAKE}")\n'
            'file(WRITE choice "${ANYMUL_CUDA} ${ANYMUL_CUDA_TARGETS}")\n'
        )
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", *options]
        if compiles:  # CMake takes a named compiler on trust.
            command.append(f"-DCMAKE_CUDA_COMPILER={tmp_path}/nvcc")
        path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        done = subprocess.run(command, env=path, capture_output=True, text=True)
        choice = "error" if done.returncode else (tmp_path / "choice").read_text().strip()
        return choice, " ".join(done.stderr.split())

    return run


@pytest.mark.parametrize(
    ("cuda", "gpus", "words"),
    [
        ("11.5", "8.0", "CUDA 11.5, which is too old. Install CUDA 12.4 or newer"),
        ("12.0", "", "CUDA 12.0, which is too old"),
        ("13.0", "7.5", "the GPU is sm_75, and the solvers need sm_80"),
        ("broken", "9.0", "no working nvcc was found"),
        ("13.0", "9.0", "cannot compile a program"),
    ],
)
def test_a_machine_that_cannot_use_the_solvers_is_told_why_each_time(configure, cuda, gpus, words):
    for _ in range(2):
        choice, told = configure(cuda, gpus)
        assert choice == "OFF"
        assert "building for the CPU alone" in told
        assert words in told


def test_asking_for_cuda_makes_an_old_nvcc_an_error(configure):
    choice, told = configure("12.0", "8.0", "-DANYMUL_CUDA=ON")
    assert choice == "error"
    assert "too old" in told


@pytest.mark.parametrize(
    ("cuda", "gpus", "options", "targets"),
    [
        ("13.0", "9.0 9.0", [], "arch=compute_90,code=[sm_90,compute_90]"),
        ("13.0", "7.5 8.9", [], "arch=compute_80,code=[sm_89,compute_80]"),
        ("13.0", "12.0 8.0", [], f"{OLDEST};arch=compute_90,code=[sm_120]"),
        ("13.0", "", [], CURRENT),
        ("13.0", "7.5", ["-DANYMUL_CUDA=ON"], CURRENT),
        ("13.0", "10.3", ["-DSKBUILD=2"], CURRENT),
        ("13.0", "", ["-DANYMUL_TESTS=ON"], OLDEST),
        ("12.4", "", [], f"{OLDEST};arch=compute_90,code=[sm_90]"),
        ("13.0", "9.0", [f"-DANYMUL_CUDA_TARGETS={OLDEST}"], OLDEST),
    ],
)
def test_kernels_are_compiled_for_the_gpus_that_will_run_them(
    configure, cuda, gpus, options, targets
):
    assert configure(cuda, gpus, *options, compiles=True) == (f"ON {targets}", "")


def test_a_gpu_newer_than_nvcc_gets_ptx_and_a_warning(configure):
    choice, told = configure("12.4", "12.0", compiles=True)
    assert choice == "ON arch=compute_90,code=[compute_90]"
    assert "no code for the sm_120 GPU" in told
