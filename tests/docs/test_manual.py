"""Runs the code of the manual's task pages, and follows every link of the documentation."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TASKS = sorted((ROOT / "docs" / "tasks").glob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
# Float sums differ between processors in their last bits, which can move a value to the next code.
TOLERANCES = {"model.md": 0.03, "language-model.md": 0.3}


def blocks(page, *languages):
    return [code for language, code in BLOCK.findall(page.read_text()) if language in languages]


def skip_without_needs(code):
    for word, program in [("anymul import", "yosys"), ("iverilog", "iverilog")]:
        if word in code and not shutil.which(program):
            pytest.skip(f"needs {program}")
    if "fashion_mnist" in code and not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs Fashion-MNIST")
    if model := re.search(r'"(HuggingFaceTB/.*)"', code):
        try:
            pytest.importorskip("transformers").AutoConfig.from_pretrained(model[1])
        except OSError as error:
            pytest.skip(f"cannot download {model[1]}: {error}")


@pytest.fixture
def run(tmp_path):
    """Runs a program in a folder that is like the checkout, and returns what it prints."""
    if "ANYMUL_COMMAND" not in os.environ:
        pytest.skip("ANYMUL_COMMAND is not set")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    folders = [Path(os.environ["ANYMUL_COMMAND"]).resolve().parent, Path(sys.executable).parent]
    settings = {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}
    environment = os.environ | settings | {"MPLBACKEND": "agg"}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def matches(line, shown, tolerance):
    words, wanted = line.split(), shown.split()
    if wanted[-1] == "...":
        words, wanted = words[: len(wanted) - 1], wanted[:-1]
    printed, expected = NUMBER.split(" ".join(words)), NUMBER.split(" ".join(wanted))
    return printed[::2] == expected[::2] and [*map(float, printed[1::2])] == pytest.approx(
        [*map(float, expected[1::2])], rel=tolerance
    )


@pytest.mark.parametrize("page", TASKS, ids=lambda page: page.stem)
def test_a_task_prints_what_its_page_shows(page, run):
    shell, python = ("".join(blocks(page, language)) for language in ("sh", "python"))
    skip_without_needs(shell + python)
    printed = run("bash", "-ec", shell) + run(sys.executable, "-c", python)
    lines, tolerance = printed.splitlines(), TOLERANCES.get(page.name, 0)
    assert lines
    for shown in "".join(blocks(page, "text")).splitlines():
        assert any(matches(line, shown, tolerance) for line in lines), (
            f"{shown}\nis not in\n{printed}"
        )


@pytest.mark.parametrize(
    "name", ["README.md", "docs/getting-started.md", "docs/signal-processing.md"]
)
def test_python_prints_what_its_comments_show(name, run):
    code = "".join(blocks(ROOT / name, "python"))
    shown = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert shown
    assert set(shown) <= set(run(sys.executable, "-c", code).splitlines())


def anchors(page):
    titles = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
