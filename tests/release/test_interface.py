"""A program that was written for a release keeps working."""

import json
import os
import sys
from pathlib import Path

import pytest
import release_interface as interface
import release_subjects as subjects

import anymul

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/python.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def takes_the_same_calls(old, new):
    """Parameters keep their names, places and defaults, and new ones may be left out."""
    positional = [[p for p in each if "POSITIONAL" in p[1]] for each in (old, new)]
    added = [p for p in new if p not in old]
    return (
        all(p in new for p in old)
        and positional[1][: len(positional[0])] == positional[0]
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


@each_release
def test_python_names_and_signatures(release):
    present = interface.python_names()
    for name, parameters in json.loads((release / "python.json").read_text()).items():
        assert name in present
        assert parameters is None or takes_the_same_calls(parameters, present[name]), name


def test_the_array_functions_keywords():
    """Their signatures say only `**options`."""
    keywords = {
        "multiplier": "exact",
        "precision": "strict",
        "alpha": 1,
        "beta": 0,
        **dict.fromkeys(["activation", "algorithm", "scale", "residual", "w_zero_point"]),
        **dict.fromkeys(["quantize_x", "quantize_w", "quantize_out", "out_dtype", "out"]),
        **dict.fromkeys(["workspace_limit", "stream"]),
    }
    x, w = subjects.values(1, 1, 1, 1), subjects.values(1, 1, 1, 1, seed=1)
    assert anymul.matmul(x, w, **keywords) == anymul.conv2d(x, w, **keywords) == x * w


@each_release
@pytest.mark.parametrize("command", [*interface.COMMANDS, "study"])
def test_flags(release, command):
    if command == "study":
        present = interface.flags(sys.executable, "-m", "anymul.study")
    elif "ANYMUL_COMMAND" in os.environ:
        present = interface.flags(os.environ["ANYMUL_COMMAND"], command)
    else:
        pytest.skip("ANYMUL_COMMAND is not set")
    assert set(present) >= set(json.loads((release / "flags.json").read_text())[command])
