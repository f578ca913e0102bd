"""`anymul import` on circuits that are too wide for a table."""

import json

import numpy as np
import pytest
from test_import_command import codes, needs_icarus, needs_yosys, refusal, simulate
from test_import_languages import shared_case

pytestmark = needs_yosys


def design(x_bits, w_bits, body, sign=""):
    return f"""module m(input {sign} [{x_bits - 1}:0] a, input {sign} [{w_bits - 1}:0] b,
      output {sign} [{x_bits + w_bits - 1}:0] p); {body} endmodule"""


def saved(anymul, name, text, *flags):
    """The file's version and its header."""
    if text is not None:
        (anymul.folder / name).write_text(text)
    anymul("import", name, "-o", "out.anymul", *flags)
    version, header, _ = (anymul.folder / "out.anymul").read_bytes().split(b"\n", 2)
    return int(version.split()[-1]), json.loads(header)


def products(anymul, x, w, multiplier="out.anymul"):
    x, w = (np.asarray(operand, np.int32) for operand in (x, w))
    anymul("matmul", x[:, None], w[None], "-m", multiplier, "--out-dtype", "int64", "-o", "p.npy")
    return np.load(anymul.folder / "p.npy")


def assert_figures(report, table, x, w):
    exact = np.outer(x, w)
    error = table - exact
    relative = np.abs(error[exact != 0] / exact[exact != 0])
    expected = [np.abs(error).mean(), np.abs(error).max(), (error != 0).mean(), relative.mean()]
    expected += [(error.astype(float) ** 2).mean(), error.mean()]
    found = [report[key] for key in ("mae", "wce", "ep", "mre", "mse", "bias")]
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert report["exhaustive"]


def report_of(anymul):
    return json.loads(anymul("inspect", "out.anymul", "--json").stdout)


def test_the_collected_16_bit_case_is_proved_on_all_pairs(anymul):
    version, header = saved(anymul, shared_case("wide_parameter.v"), None)
    assert (version, header["terms"], header["x_bits"]) == (3, 1, 16)
    assert products(anymul, [7, 65535], [5, 65535]).diagonal().tolist() == [20, 65532 * 65535]
    report = report_of(anymul)
    assert (report["mae"], report["wce"]) == (1.5 * 65535 / 2, 3 * 65535)
    assert report["exhaustive"]
    assert not report["commutative"]


@pytest.mark.parametrize("language", ["v", "c"])
@pytest.mark.parametrize(("x_bits", "w_bits", "signed"), [(14, 6, False), (5, 13, True)])
def test_terms_give_every_product_and_the_errors(anymul, language, x_bits, w_bits, signed):
    formula = "(a & ~3) * (b & ~1) + 3 * (a & 3) * (b & 6) + (a & b & 5)"
    text = f"int32_t m(int32_t a, int32_t b) {{ return {formula}; }}"
    if language == "v":
        text = design(x_bits, w_bits, f"assign p = {formula};", "signed" if signed else "")
    flags = ["--bits", f"{x_bits}x{w_bits}", "--signed" if signed else "--unsigned"]
    _, header = saved(anymul, f"m.{language}", text, *flags)
    x, w = codes(x_bits, signed), codes(w_bits, signed)
    table = eval(formula, {"a": x[:, None], "b": w[None]})
    assert header["terms"] == np.linalg.matrix_rank(table)
    np.testing.assert_array_equal(products(anymul, x, w), table)
    assert_figures(report_of(anymul), table, x, w)


def test_one_odd_pair_is_found(anymul):
    body = "assign p = a * b + (a == 5813 && b == 3371);"
    _, header = saved(anymul, "m.v", design(13, 13, body))
    assert header["terms"] == 2
    x, w = np.arange(5811, 5816), np.arange(3369, 3374)
    np.testing.assert_array_equal(
        products(anymul, x, w), np.outer(x, w) + np.outer(x == 5813, w == 3371)
    )
    report = report_of(anymul)
    assert (report["ep"], report["wce"], report["commutative"]) == (2.0**-26, 1, False)


def test_one_unknown_pair_is_found(anymul):
    body = "assign p = a == 50813 && b == 3371 ? 32'bx : a * b;"
    assert "when a is 50813 and b is 3371" in refusal(anymul, "m.v", design(16, 16, body))


# Its low byte follows no sum of few products.
SCRAMBLED = """wire [7:0] mixed = (a[7:0] ^ b[7:0]) * (a[7:0] + b[7:0]);
  assign p = a * b ^ $signed({1'b0, mixed});"""


@needs_icarus
@pytest.mark.parametrize("sign", ["", "signed"])
def test_a_circuit_that_does_not_separate_is_kept_as_gates(anymul, sign):
    version, header = saved(anymul, "m.v", design(13, 9, SCRAMBLED, sign), "--swap")
    assert (version, header["core"], header["x_bits"]) == (3, "netlist", 9)
    x, w = codes(13, bool(sign)), codes(9, bool(sign))
    table = products(anymul, w, x).T
    assert_figures(report_of(anymul), table, x, w)
    testbench = f"""module testbench;
      reg {sign} [12:0] a; reg {sign} [8:0] b; wire {sign} [21:0] p; integer i;
      m circuit(a, b, p);
      initial for (i = 0; i < 1 << 22; i = i + 1021) begin {{a, b}} = i; #1 $display("%0d", p); end
    endmodule"""
    simulated = np.array(simulate(anymul.folder, testbench, "m.v").split(), int)
    np.testing.assert_array_equal(table.ravel()[::1021], simulated)


def test_a_netlist_runs_under_formats_and_accumulators(anymul, rng):
    saved(anymul, "m.v", design(13, 9, SCRAMBLED, "signed"))
    x, w = rng.standard_normal((5, 40), np.float32), rng.standard_normal((40, 3), np.float32)
    flags = [
        "-m",
        "out.anymul",
        "--x-format",
        "int13",
        "--w-format",
        "int9:group=8",
        "--device",
        "cpu",
    ]
    for more in ([], ["--accumulator", "saturate:bits=30"]):
        np.testing.assert_allclose(anymul.compute("matmul", x, w, *flags, *more), x @ w, atol=0.2)


@pytest.mark.parametrize(("bits", "exhaustive"), [(8, True), (14, True), (24, False)])
def test_a_circuit_on_significands(anymul, rng, bits, exhaustive):
    body = f"assign p = a[{bits - 1}] ? {{a[{bits - 1}:2], 2'b0}} * b : 'bx;"
    _, header = saved(anymul, "m.v", design(bits, bits, body), "--significands")
    assert (header["format"], header["core"]) == ("float", "table" if bits == 8 else "netlist")
    x, w = rng.standard_normal((5, 70), np.float32), rng.standard_normal((70, 3), np.float32)
    builtin = f"perforated:frac={bits},rows=2,swap"
    ours, theirs = (
        anymul.compute("matmul", x, w, "-m", one, "--precision", "ordered")
        for one in ("out.anymul", builtin)
    )
    np.testing.assert_array_equal(ours, theirs)
    report = report_of(anymul)
    assert report["exhaustive"] == exhaustive
    assert report["mae"] == pytest.approx(
        1.5 * (0.75 * 2**bits - 0.5), rel=1e-9 if exhaustive else 1e-2
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.v", design(17, 17, "assign p = a * b;"), "at most 16, or 24 with --significands"),
        (
            "mul13u.c",
            "unsigned mul13u(unsigned a, unsigned b) { return a * b ^ (a ^ b) * (a + b) & 255; }",
            "import its circuit",
        ),
        (
            "mul13u.c",
            "unsigned mul13u(unsigned a, unsigned b) {"
            "  if (a == 5813 && b == 3371) abort(); return a * b; }",
            "crashed",
        ),
    ],
)
def test_limits_are_named(anymul, name, text, cause):
    assert cause in refusal(anymul, name, text)
