"""`anymul bench` and `anymul tune`, on problems too small for their speed to mean anything."""

import json
import math

import numpy as np
import pytest

LAYER = "conv:n=2,c=8,h=9,w=7,k=12,r=3,pad=1"
LAYER_PRODUCTS = 2 * 9 * 7 * 12 * 8 * 3 * 3


def bench(anymul, *arguments, env=None):
    done = anymul("bench", *arguments, "--json", "--no-ceilings", "--trials", 1, env=env)
    return json.loads(done.stdout)


def test_every_operation_is_timed_and_checked(anymul):
    workloads = ["small", LAYER, "gemm:5x6x7", "project:1001", f"transform:{LAYER}"]
    results = bench(anymul, *workloads, "--layout", "nhwc", "nchw", "--offset", 12, "--bias")[
        "results"
    ]
    assert [result["workload"] for result in results if result["layout"] == "nhwc"] == workloads
    assert all(result["correct"] and result["relative_error"] < 1e-6 for result in results)
    layer = results[2]
    assert layer["products_per_second"] * layer["seconds"] == pytest.approx(LAYER_PRODUCTS)
    assert (results[4]["x_shape"], results[4]["w_shape"]) == ([5, 7], [7, 6])


def test_multipliers_bring_their_types_and_a_mean(anymul):
    tables = anymul.folder / "tables"
    tables.mkdir()
    codes = np.arange(256)
    np.outer(codes & ~1, codes).astype("<u2").tofile(tables / "even.bin")
    np.outer(codes.astype(np.int8).astype(int), codes.astype(np.int8)).astype("<i2").tofile(
        tables / "mul8s_true.bin"
    )
    report = bench(anymul, LAYER, "-m", tables, "random", "trunc:frac=8,cut=4")
    results = report["results"]
    assert [result["dtype"] for result in results] == ["uint8", "int8", "uint8", "float32"]
    assert [result["relative_error"] for result in results[:3]] == [0, 0, 0]
    assert results[3]["terms"] == 5
    (mean,) = report["means"]
    seconds = [result["seconds"] for result in results[:3]]
    assert mean["seconds"] == pytest.approx(math.prod(seconds) ** (1 / 3))


def test_sign_magnitude_codes_have_room_for_the_sign(anymul):
    multipliers = [f"mitchell:bits={bits},signmag" for bits in (7, 8, 15, 16)]
    results = bench(anymul, LAYER, "-m", *multipliers)["results"]
    assert [result["dtype"] for result in results] == ["int8", "int16", "int16", "int32"]
    assert all(result["correct"] for result in results)


@pytest.mark.parametrize("floats", ["normal", "softmax", "huge"])
def test_float_tables_and_extreme_values_are_checked(anymul, floats):
    flags = ["-m", "random-frac8", "trunc:frac=8,cut=4", "--floats", floats]
    results = bench(anymul, "gemm:5x6x700", *flags)["results"]
    assert [(result["dtype"], result["correct"]) for result in results] == [("float32", True)] * 2


@pytest.mark.parametrize("weights", ["prepared", "raw"])
@pytest.mark.parametrize(
    ("x_format", "w_format", "multiplier"),
    [
        ("uint8", "uint8", "random"),
        ("uint4:group=3", "uint8:per=tensor", "random"),
        ("int8", "int4:group=4", "exact"),
        ("e4m3", "e4m3", "exact"),
        ("mxfp8", "mxfp4", "lmul:frac=4,carry"),
        ("nvfp4", "nvfp4", "trunc:frac=2,cut=1"),
        (None, "uint4:group=32", "exact"),
        ("e5m2", None, "mitchell:frac=8"),
    ],
)
def test_formats_are_timed_and_checked(anymul, x_format, w_format, multiplier, weights):
    flags = ["-m", multiplier, "--weights", weights, "--dtype", "auto", "bfloat16", "--bias"]
    flags += ["--x-format", x_format] if x_format else []
    flags += ["--w-format", w_format] if w_format else []
    results = bench(anymul, f"{LAYER},groups=2", "gemm:5x6x70", "--offset", 4, *flags)["results"]
    assert [result["out_dtype"] for result in results] == ["float32", "bfloat16"] * 2
    for result in results:
        assert (result["x_format"], result["w_format"]) == (x_format, w_format)
        assert result["prepared_weights"] == (weights == "prepared")
        assert result["correct"]
        assert result["relative_error"] < (1e-6 if result["dtype"] == "float32" else 2**-8)


def test_short_elements_have_few_terms(anymul):
    def run(w_format):
        flags = ["--x-format", "e4m3", "--w-format", w_format, "-m", "mitchell:frac=8"]
        report = json.loads(anymul("bench", "gemm:16", *flags, "--trials", 1, "--json").stdout)
        (result,) = report["results"]
        limit = report["ceilings"][result["unit"]] / result["terms"]
        assert result["product_limit"] == pytest.approx(limit)
        return result["terms"]

    assert run("mxfp4") == 2
    assert 2 < run("e4m3") <= 8


def test_results_stand_against_ceilings(anymul):
    report = json.loads(anymul("bench", LAYER, "--dtype", "float64", "--json").stdout)
    (result,) = report["results"]
    assert result["product_limit"] == report["ceilings"][result["unit"]]
    share = result["bytes_per_second"] / report["ceilings"]["bandwidth"]
    assert result["bandwidth_share"] == pytest.approx(share)


def test_candidates_mark_one_choice(anymul):
    results = bench(anymul, LAYER, "--candidates", "--slowest", 1e9)["results"]
    assert len({result["algorithm"] for result in results}) > 1
    (chosen,) = [result for result in results if result["chosen"]]
    assert chosen["algorithm"] == bench(anymul, LAYER)["results"][0]["algorithm"]


def test_a_shape_file_as_a_spreadsheet_saves_it(anymul):
    text = '\ufeff"n","c","h","w","k","r","s","stride_w"\r\n1,2,5,6,3,1,2,2\r\n,,,,,,,\r\n'
    (anymul.folder / "shapes.csv").write_bytes(text.encode())
    (result,) = bench(anymul, "shapes.csv", "--batch", 3)["results"]
    assert (result["x_shape"], result["w_shape"]) == ([3, 2, 5, 6], [3, 2, 1, 2])


def test_what_cannot_run_is_skipped_with_its_reason(anymul):
    table = anymul("bench", LAYER, "gemm:8", "-a", "winograd", "--no-ceilings").stdout
    assert "skipped" in next(line for line in table.splitlines() if line.startswith("gemm"))
    assert "nothing could run" in anymul.refusal("bench", "gemm:8", "-a", "winograd")


def test_self_test(anymul):
    assert anymul("bench", "--verify").stdout.rstrip().endswith(" passed, 0 failed")


def test_tune_adds_to_a_file_that_plans_then_follow(anymul):
    path = anymul.folder / "tuning.json"
    anymul("tune", LAYER, "--bias", "--seconds", 0.1, "--output", path)
    anymul("tune", "gemm:9", "--seconds", 0.1, "--output", path)
    saved = json.loads(path.read_text())
    assert sorted(entry["problem"].split()[0] for entry in saved["entries"]) == ["conv2d", "matmul"]

    last = bench(anymul, LAYER, "--bias", "--candidates", "--exclude", "winograd")["results"][-1]
    assert not last["chosen"]
    for entry in saved["entries"]:
        entry |= {"algorithm": last["algorithm"], "config": last["config"]}
    path.write_text(json.dumps(saved))
    environment = {"ANYMUL_TUNING_FILE": str(path)}
    (tuned,) = bench(anymul, LAYER, "--bias", env=environment)["results"]
    assert (tuned["algorithm"], tuned["config"]) == (last["algorithm"], last["config"])


@pytest.mark.parametrize("weights", ["prepared", "raw"])
def test_tune_with_formats(anymul, weights):
    path = anymul.folder / "tuning.json"
    problem = [LAYER, "--x-format", "mxfp8", "--w-format", "nvfp4", "--weights", weights]
    anymul("tune", *problem, "--seconds", 0.1, "--output", path)
    saved = json.loads(path.read_text())
    (entry,) = saved["entries"]
    assert "nvfp4" in entry["problem"]

    last = bench(anymul, *problem, "--candidates", "--exclude", "winograd")["results"][-1]
    assert not last["chosen"]
    entry |= {"algorithm": last["algorithm"], "config": last["config"]}
    path.write_text(json.dumps(saved))
    (tuned,) = bench(anymul, *problem, env={"ANYMUL_TUNING_FILE": str(path)})["results"]
    assert (tuned["algorithm"], tuned["config"]) == (last["algorithm"], last["config"])


def test_tune_leaves_a_foreign_file_alone(anymul):
    path = anymul.folder / "notes.json"
    path.write_text('{"mine": true}')
    assert "notes.json" in anymul.refusal("tune", "gemm:9", "--seconds", 0, "--output", path)
    assert path.read_text() == '{"mine": true}'
    assert "project:9" in anymul.refusal("tune", "project:9", "--output", path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["r29"], "r29"),
        (["gemm:1x2"], "MxNxK"),
        (["gemm:0"], "gemm:0"),
        (["conv:c=1,h=4,k=1"], "r is missing"),
        (["conv:c=1,h=4,k=1,r=1,strid=2"], "strid"),
        (["absent.csv"], "absent.csv"),
        (["small", "--layout", "chwn"], "chwn"),
        (["small", "--w-format", "mxfp5"], "mxfp4"),
        (["small", "--x-format", "int8", "--dtype", "int8"], "float type"),
        (["project:9", "transform:r7", "--x-format", "int8"], "nothing could run"),
        (["small", "--trials", 0], "--trials"),
        (["small", "--cycles", "--device", "cpu"], "GPU"),
    ],
)
def test_wrong_arguments_are_named(anymul, arguments, cause):
    assert cause in anymul.refusal("bench", *arguments)
