"""`anymul import --liberty`, in the library that Debian's qflow-tech-osu018 holds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from test_import_command import LOPSIDED, imported, needs_yosys, refusal

LIBERTY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
pytestmark = [
    needs_yosys,
    pytest.mark.skipif(
        not (shutil.which("sta") and LIBERTY.exists()), reason="OpenSTA or the library is missing"
    ),
]


def multiplier(expression, bits=6):
    ports = f"input [{bits - 1}:0] a, b, output [{2 * bits - 1}:0] p"
    return f"module m({ports}); assign p = {expression}; endmodule"


def costs(anymul, text, *flags):
    header, _ = imported(anymul, "m.v", text, "--unsigned", "--liberty", LIBERTY, *flags)
    assert header["library"] == "osu018_stdcells"
    return np.array([header[key] for key in ("area_um2", "delay_ns", "power_mw")])


def test_one_gate_costs_what_the_library_says(anymul):
    area, delay, power = costs(anymul, multiplier("{1'b0, ~(a & b)}", bits=1))
    assert area == 24  # NAND2X1
    assert 0.01 < delay < 0.05
    # Its output changes in 3 of 8 cycles, and the library gives some tens of fJ for a change.
    assert 100e6 * 3 / 8 * 5e-15 < power / 1000 < 100e6 * 3 / 8 * 100e-15


def test_less_logic_costs_less(anymul):
    assert (
        costs(anymul, multiplier("(a & 56) * (b & 56)")) < costs(anymul, multiplier("a * b"))
    ).all()
    assert not costs(anymul, multiplier("a")).any()


def test_power_follows_the_codes(anymul, rng):
    text = multiplier("a * b")
    uniform = costs(anymul, text)
    dense = rng.integers(0, 64, (40, 100), np.uint8)
    sparse = dense * (rng.random(dense.shape) < 0.2)
    still = np.full(9, 37, np.int16)
    powers = []
    for x, w in [(dense, dense), (sparse, dense), (still, still)]:
        found = costs(anymul, text, "--x-codes", x, "--w-codes", w)
        np.testing.assert_array_equal(found[:2], uniform[:2])
        powers.append(found[2] / uniform[2])
    assert powers[0] == pytest.approx(1, abs=0.03)
    assert 0.1 < powers[1] < 0.6
    assert powers[2] < 1e-3


def test_power_counts_the_changes_of_each_cell(anymul):
    nand = multiplier("{1'b0, ~(a & b)}", bits=1)
    ones, toggling = np.ones(2, np.uint8), np.array([0, 1], np.uint8)
    always = costs(anymul, nand, "--x-codes", ones, "--w-codes", toggling)[2]
    assert costs(anymul, nand)[2] / always == pytest.approx(3 / 8, abs=0.01)
    xor = multiplier("{1'b0, a ^ b}", bits=1)
    slow = np.repeat(toggling, 4)
    assert costs(anymul, xor, "--x-codes", slow, "--w-codes", ones)[2] == pytest.approx(
        costs(anymul, xor)[2] / 2, rel=0.03
    )


def test_codes_follow_their_operands_through_a_swap(anymul):
    text, still = multiplier("(a & 32) * b"), np.zeros(4, np.uint8)
    assert (
        costs(anymul, text, "--x-codes", still) == costs(anymul, text, "--swap", "--w-codes", still)
    ).all()


def test_an_adder_has_costs_and_the_library_shows(anymul):
    (anymul.folder / "a.v").write_text(
        "module a(input [3:0] s, p, output [4:0] o); assign o = s + p; endmodule"
    )
    (anymul.folder / "a b; [x].lib").symlink_to(LIBERTY)
    anymul("import", "--adder", "a.v", "--liberty", "a b; [x].lib")
    report = json.loads(anymul("inspect", "a.adder", "--json").stdout)
    assert report["cell_library"] == "osu018_stdcells"
    assert report["power_mw"] > 0


def test_published_costs_name_their_library_until_they_are_replaced(anymul):
    assert imported(anymul, "m.v", LOPSIDED)[0]["library"] == "PDK45"
    assert (
        "library"
        not in imported(anymul, "m.v", LOPSIDED, "--power", 1, "--area", 1, "--delay", 1)[0]
    )


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--liberty", "m.v"], {}, "not a Liberty library"),
        (["--liberty", LIBERTY], {"OPENSTA": "no-such-sta"}, "apt install opensta"),
        (["--liberty", LIBERTY, "--x-codes", np.array([1, 64])], {}, "does not fit 6 bits"),
        (["--liberty", LIBERTY, "--w-codes", np.ones(3)], {}, "integer codes"),
        (["--x-codes", np.array([1, 2])], {}, "go with --liberty"),
    ],
)
def test_bad_requests_are_refused(anymul, flags, env, cause):
    assert cause in refusal(anymul, "m.v", multiplier("a * b"), *flags, env=env)
