"""`anymul import` and `anymul export`, against ArithsGen's circuits and Icarus Verilog."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

YOSYS = shutil.which(os.environ.get("YOSYS") or "yosys")
HAS_SLANG = (
    YOSYS and b"--std" in subprocess.run([YOSYS, "-h", "read_slang"], capture_output=True).stdout
)

needs_yosys = pytest.mark.skipif(not YOSYS, reason="Yosys is not installed")
needs_slang = pytest.mark.skipif(not HAS_SLANG, reason="Yosys has no slang front end")
needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="Icarus is not installed")


def codes(bits, signed):
    """The operands in the order of their bit patterns."""
    patterns = np.arange(1 << bits)
    return patterns - (patterns >> (bits - 1) << bits) if signed else patterns


def header_and_table(path):
    _, line, data = path.read_bytes().split(b"\n", 2)
    header = json.loads(line)
    return header, np.frombuffer(data, "<i4").reshape(1 << header["x_bits"], -1)


def imported(anymul, name, text, *flags):
    (anymul.folder / name).write_text(text)
    anymul("import", name, "-o", "out.anymul", *flags)
    return header_and_table(anymul.folder / "out.anymul")


def refusal(anymul, name, text, *flags, env=None):
    (anymul.folder / name).write_text(text)
    done = anymul("import", name, "-o", "out.anymul", *flags, status=1, env=env)
    assert not (anymul.folder / "out.anymul").exists()
    return done.stderr


def simulate(folder, testbench, *sources):
    (folder / "testbench.v").write_text(testbench)
    subprocess.run(["iverilog", "-o", "testbench", "testbench.v", *sources], cwd=folder, check=True)
    done = subprocess.run(["vvp", "-n", "testbench"], cwd=folder, capture_output=True, check=True)
    return done.stdout.decode()


def generate(folder, kind, x_bits, w_bits, style, **options):
    """Writes ArithsGen's circuit.v, circuit.blif and circuit.c."""
    wires = pytest.importorskip("ariths_gen.wire_components")
    from ariths_gen.multi_bit_circuits import approximate_multipliers, multipliers

    make = getattr(multipliers, kind, None) or getattr(approximate_multipliers, kind)
    circuit = make(wires.Bus("a", x_bits), wires.Bus("b", w_bits), name="design_a", **options)
    for language in ("v", "blif", "c"):
        with (folder / f"circuit.{language}").open("w") as file:
            getattr(circuit, f"get_{language}_code_{style}")(file)


@needs_yosys
@needs_icarus
@pytest.mark.parametrize(
    ("kind", "bits", "style", "options", "builtin"),
    [
        ("UnsignedArrayMultiplier", 5, "flat", {}, "trunc:bits=5,cut=0"),
        ("SignedArrayMultiplier", 5, "hier", {}, "trunc:bits=5,cut=0,signed"),
        ("UnsignedDaddaMultiplier", 6, "hier", {}, "trunc:bits=6,cut=0"),
        ("SignedDaddaMultiplier", 6, "flat", {}, "trunc:bits=6,cut=0,signed"),
        ("UnsignedWallaceMultiplier", 4, "flat", {}, "trunc:bits=4,cut=0"),
        ("SignedWallaceMultiplier", 4, "flat", {}, "trunc:bits=4,cut=0,signed"),
        ("SignedCarrySaveMultiplier", 5, "flat", {}, "trunc:bits=5,cut=0,signed"),
        ("UnsignedTruncatedArrayMultiplier", 6, "hier", {"truncation_cut": 2}, None),
        ("UnsignedTruncatedCarrySaveMultiplier", 6, "flat", {"truncation_cut": 1}, None),
        (
            "UnsignedBrokenArrayMultiplier",
            8,
            "flat",
            {"horizontal_cut": 2, "vertical_cut": 6},
            "broken_array:bits=8,rows=2,cut=6",
        ),
        (
            "UnsignedBrokenCarrySaveMultiplier",
            6,
            "hier",
            {"horizontal_cut": 1, "vertical_cut": 3},
            "broken_array:bits=6,rows=1,cut=3",
        ),
    ],
)
def test_generated_circuits_agree_in_every_language(anymul, kind, bits, style, options, builtin):
    generate(anymul.folder, kind, bits, bits, style, **options)
    simulated = simulate(
        anymul.folder,
        f"""module testbench;
              reg [{bits - 1}:0] a, b; wire [{2 * bits - 1}:0] p; integer i;
              design_a circuit(a, b, p);
              initial for (i = 0; i < {4**bits}; i = i + 1) begin
                {{a, b}} = i; #1 $display("%0d", p);
              end
            endmodule""",
        "circuit.v",
    )
    signed = kind.startswith("Signed")
    expected = codes(2 * bits, signed)[np.array(simulated.split(), int)].reshape(1 << bits, -1)

    for language in ("v", "blif", "c"):
        anymul("import", f"circuit.{language}")
        header, table = header_and_table(anymul.folder / "circuit.anymul")
        assert header["format"] == ("signed" if signed else "unsigned"), language
        np.testing.assert_array_equal(table, expected, language)
    if builtin:
        report = json.loads(anymul("inspect", builtin, "--json").stdout)
        assert header["fingerprint"] == report["fingerprint"]


LOPSIDED = """
// PDK45_PWR = 0.301 mW
// PDK45_AREA = 558.9 um2
// PDK45_DELAY = 1.36 ns
module unused_cell(input A, input B, output Y); assign Y = A & B; endmodule
module lopsided(Z, A, O);
  input [7:0] Z; input [3:0] A; output [11:0] O;
  assign O = (Z & 8'hfe) * A;
endmodule
"""
LOPSIDED_TABLE = np.outer(np.arange(256) & 0xFE, np.arange(16))


@needs_yosys
def test_verilog_keeps_its_port_order_name_and_costs(anymul):
    header, table = imported(anymul, "a b; $(c).v", LOPSIDED, "--delay", 2)
    np.testing.assert_array_equal(table, LOPSIDED_TABLE)
    costs = [header[key] for key in ("name", "power_mw", "area_um2", "delay_ns")]
    assert costs == ["lopsided", 0.301, 558.9, 2]


@needs_yosys
@pytest.mark.parametrize("flags", [["--swap"], ["--x-port", "A"], ["--w-port", "Z"]])
def test_operands_can_be_exchanged(anymul, flags):
    np.testing.assert_array_equal(imported(anymul, "m.v", LOPSIDED, *flags)[1], LOPSIDED_TABLE.T)


@needs_yosys
def test_blif_ports_are_in_the_files_order(anymul):
    blif = ".model m\n.inputs x0 x1 w0 w1\n.outputs p0 p1\n"
    blif += ".names x0 w1 p0\n11 1\n.names x1 p1\n1 1\n.end\n"
    x, w = np.ogrid[:4, :4]
    _, table = imported(anymul, "m.blif", blif, "--unsigned")
    np.testing.assert_array_equal(table, (x & 1) * (w >> 1) + (x & 2))


@needs_yosys
def test_signed_ports_decide_the_format_and_the_output_may_be_narrow(anymul):
    text = "module m(input signed [3:0] a, b, output signed [4:0] p); assign p = a - b; endmodule"
    header, table = imported(anymul, "m.v", text)
    assert header["format"] == "signed"
    np.testing.assert_array_equal(table, np.subtract.outer(codes(4, True), codes(4, True)))


PORTS = "module m(input [3:0] a, b, output [7:0] p);"


@needs_yosys
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "module m(input clk, input [3:0] a, b, output reg [7:0] p);"
            "always @(posedge clk) p <= p + a * b; endmodule",
            "feedback",
        ),
        (
            "module m(input [3:0] a, b, output reg [7:0] p); always @* if (a) p = b; endmodule",
            "latch",
        ),
        ("module m(input [3:0] a, b, c, output [7:0] p); assign p = a * c; endmodule", "--x-port"),
        (PORTS + "wire t = ~(t & a[0]); assign p = t; endmodule", "loop"),
        (PORTS + "assign p[6:0] = a * b; endmodule", "bit 7 of p"),
        (PORTS + "assign p = a; assign p = b; endmodule", "more than one driver"),
        (PORTS + "missing cell_a(a, b, p); endmodule", "missing"),
        (PORTS + "assign p = ; endmodule", "bad.v:1:"),
        (PORTS + "endmodule " + PORTS.replace(" m(", " n(") + "endmodule", "--top"),
        ("module m(input [31:0] a, b, output [63:0] p); assign p = a * b; endmodule", "at most 16"),
        ("", "no top module"),
    ],
)
def test_unsuitable_circuits_are_refused(anymul, text, message):
    assert message in refusal(anymul, "bad.v", text)


@pytest.mark.parametrize(
    ("name", "text", "flags", "signed"),
    [
        ("mul8s_A.c", "int16_t mul8s_A(int8_t a, int8_t b) { return (a & ~1) * b; }", [], True),
        ("m.c", "uint16_t f(uint8_t a, uint8_t b) { return (a & ~1) * b; }", [], False),
        (
            "mul8s_B.c",
            "uint64_t mul8s_B(const uint64_t B, const uint64_t A) {"
            "  return (uint16_t)((int8_t)(B & ~1) * (int8_t)A); }",
            [],
            True,
        ),
        (
            "m.c",
            "inline int even(int a, int b) { return a & b; }"
            "int f(int a, int b) { return even(a, ~1) * b; } int main() { return 1; }",
            ["--bits", 8, "--unsigned"],
            False,
        ),
        ("m.cpp", "auto f(int8_t a, int8_t b) { return int{a & ~1} * b; }", [], True),
    ],
)
def test_c_models_are_called_by_position(anymul, name, text, flags, signed):
    header, table = imported(anymul, name, "// PDK45_PWR = 0.25 mW\n" + text, *flags)
    np.testing.assert_array_equal(table, np.outer(codes(8, signed) & ~1, codes(8, signed)))
    assert header["power_mw"] == 0.25


@pytest.mark.parametrize(
    ("body", "flags", "message"),
    [
        ("return a * b;", [], "--bits"),
        ("return a * c;", [], "the compiler failed"),
        ("abort();", ["--bits", 4], "crashed"),
        ("exit(0);", ["--bits", 4], "ended its program early"),
        ("for (;;) {}", ["--bits", 4, "--timeout", 1], "time limit"),
    ],
)
def test_faulty_c_models_are_refused(anymul, body, flags, message):
    assert message in refusal(anymul, "m.c", f"long f(long a, long b) {{ {body} }}", *flags)


AWKWARD_NAMES = ["m[1]", "m?", "*", "m\\1", '5" m', "m\n1", "-m", "@m", "<<m", "m:1", "m;#"]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
@pytest.mark.parametrize(
    ("extension", "text", "definition"),
    [
        pytest.param(
            ".v",
            f'`include "mask"\n{PORTS} assign p = (a & `MASK) * b; endmodule',
            "`define MASK {}\n",
            marks=needs_yosys,
        ),
        (
            ".c",
            '#include "mask"\nint f(uint8_t a, uint8_t b) { return (a & MASK) * b; }',
            "#define MASK {}\n",
        ),
    ],
    ids=["verilog", "c"],
)
def test_paths_are_no_patterns_options_or_source_text(anymul, name, extension, text, definition):
    for stem, mask in [(name, 12), ("m1", 15)]:
        folder = anymul.folder / stem
        folder.mkdir()
        (folder / "mask").write_text(definition.format(mask))
        (folder / (stem + extension)).write_text(text)
    anymul("import", "--bits", 4, "--", f"{name}/{name}{extension}")
    _, table = header_and_table(anymul.folder / f"{name}.anymul")
    np.testing.assert_array_equal(table, np.outer(np.arange(16) & 12, np.arange(16)))


@needs_yosys
def test_blif_names_match_whole_words(anymul):
    blif = ".model m_cell\n.inputs a ab\n.outputs y\n.names a ab y\n11 1\n.end\n"
    blif += "# .model m\n.model m\n.inputs ab \\\n a\n.outputs p\n.names ab a p\n10 1\n.end\n"
    (anymul.folder / "m.blif").write_text(blif)
    assert "x is ab, w is a," in anymul("import", "m.blif", "--unsigned").stdout


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("mul8u.c", "int f(int8_t a, int8_t b) { return a * b; }", [], "the option signed"),
        ("m.c", "int f(uint8_t a, int8_t b) { return a * b; }", [], "only one operand is signed"),
        ("m.c", "int f(uint8_t a, uint8_t b) { return a * b; }", ["--bits", 9], "does not fit"),
        pytest.param(
            "mul4s.v",
            PORTS + "assign p = a * b; endmodule",
            [],
            "the option unsigned",
            marks=needs_yosys,
        ),
    ],
)
def test_names_and_widths_cannot_contradict_the_design(anymul, name, text, flags, message):
    assert message in refusal(anymul, name, text, *flags)


def test_missing_tools_are_named(anymul):
    nothing = {"PATH": os.devnull, "CC": "", "YOSYS": ""}
    assert "install yosys" in refusal(anymul, "m.v", LOPSIDED, env=nothing)
    assert "install gcc" in refusal(anymul, "m.c", "int f(int a, int b) {}", env=nothing)


def test_a_table_can_be_saved_with_its_costs(anymul):
    np.save(anymul.folder / "table.npy", LOPSIDED_TABLE)
    anymul("import", "table.npy", "--swap", "--name", "mine", "--power", 0.5)
    header, table = header_and_table(anymul.folder / "table.anymul")
    assert (header["name"], header["power_mw"]) == ("mine", 0.5)
    np.testing.assert_array_equal(table, LOPSIDED_TABLE.T)


TESTBENCH = """
module testbench;
  `include "vectors/layer.vh"
  reg [X_BITS-1:0] x[0:GROUPS*M*K-1], a;
  reg [W_BITS-1:0] w[0:GROUPS*N*K-1], b;
  reg [SUM_BITS-1:0] sums[0:GROUPS*M*N-1];
  reg signed [SUM_BITS-1:0] sum;
  wire SIGN [X_BITS+W_BITS-1:0] p;
  integer m, n, k, right = 0;
  design_a circuit(a, b, p);
  initial begin
    $readmemh("vectors/x.hex", x);
    $readmemh("vectors/w.hex", w);
    $readmemh("vectors/sums.hex", sums);
    for (m = 0; m < GROUPS * M; m = m + 1)
      for (n = 0; n < N; n = n + 1) begin
        sum = 0;
        for (k = 0; k < K; k = k + 1) begin
          a = x[m * K + k];
          b = w[(m / M * N + n) * K + k];
          #1 sum = sum + p;
        end
        right = right + (sum === sums[m * N + n]);
      end
    $display("%0d of %0d", right, GROUPS * M * N);
  end
endmodule
"""


@needs_yosys
@needs_icarus
@pytest.mark.parametrize(
    ("kind", "options", "dtype"),
    [
        ("UnsignedBrokenArrayMultiplier", {"horizontal_cut": 2, "vertical_cut": 5}, np.uint8),
        ("SignedDaddaMultiplier", {}, np.int8),
    ],
)
def test_a_testbench_passes_on_exported_vectors(anymul, rng, kind, options, dtype):
    generate(anymul.folder, kind, 8, 8, "flat", **options)
    anymul("import", "circuit.v")
    x, w = (rng.integers(0, 256, shape).astype(dtype) for shape in [(2, 4, 5, 4), (6, 2, 3, 2)])
    window = ["--stride", "2,1", "--padding", 1, "--pad-value", 7, "--groups", 2, "--flip"]
    anymul("export", x, w, "-m", "circuit.anymul", "-o", "vectors", *window)

    testbench = TESTBENCH.replace("SIGN", "signed" if dtype is np.int8 else "")
    assert simulate(anymul.folder, testbench, "circuit.v") == "180 of 180\n"


def words(anymul, name):
    lines = (anymul.folder / "vectors" / name).read_text().splitlines()
    return np.array([[int(word, 16) for word in line.split()] for line in lines], np.uint64)


def test_float_vectors_hold_the_ordered_sums(anymul, rng):
    x, w = rng.standard_normal((3, 40), np.float32), rng.standard_normal((40, 2), np.float32)
    anymul("export", x, w, "-m", "trunc:frac=8,cut=4", "-o", "vectors")
    sums = anymul.compute("matmul", x, w, "-m", "trunc:frac=8,cut=4", "--precision", "ordered")
    for name, array in [("x.hex", x), ("w.hex", w.T), ("sums.hex", sums)]:
        np.testing.assert_array_equal(words(anymul, name), array.view(np.uint32))


def test_sign_magnitude_vectors_have_a_sign_bit_and_wide_sums(anymul):
    x, w = np.array([[-65535, 3]], np.int32), np.array([[65535], [-1]], np.int32)
    anymul("export", x, w, "-m", "trunc:bits=16,cut=0,signmag", "-o", "vectors")
    assert words(anymul, "x.hex").tolist() == [[0x1FFFF, 3]]
    assert words(anymul, "sums.hex").tolist() == [[2**64 - 65535**2 - 3]]
    assert "SUM_BITS = 64" in (anymul.folder / "vectors/layer.vh").read_text()


# L-Mul on whole e4m3 patterns: one adder, with the bias taken out and the offset put in.
FLOAT_CIRCUITS = {
    "lmul.v": """module lmul(input [7:0] x, input [7:0] w, output [7:0] p);
      wire [6:0] sum = x[6:0] + w[6:0] - 7'd55;
      assign p = {x[7] ^ w[7], sum};
    endmodule""",
    "lmul.c": """#include <stdint.h>
    int8_t lmul(uint8_t x, uint8_t w) { return ((x ^ w) & 128) | ((x + w - 55) & 127); }""",
}
E4M3_PORTS = ["--x-format", "e4m3", "--w-format", "e4m3", "--product-format", "e4m3"]


@pytest.mark.parametrize("name", [pytest.param("lmul.v", marks=needs_yosys), "lmul.c"])
def test_a_circuit_with_float_ports(anymul, rng, name):
    header, table = imported(anymul, name, FLOAT_CIRCUITS[name], *E4M3_PORTS)
    assert (header["ports"], table[0x40, 0xC0]) == (["e4m3"] * 3, 0xC9)
    x, w = (rng.uniform(0.5, 8, shape).astype(np.float32) for shape in [(9, 20), (20, 7)])
    formats = [
        "--x-format",
        "e4m3:per=none",
        "--w-format",
        "e4m3:per=none",
        "--precision",
        "ordered",
    ]
    np.testing.assert_array_equal(
        anymul.compute("matmul", x, -w, "-m", "out.anymul", *formats),
        anymul.compute("matmul", x, -w, "-m", "lmul:frac=4,carry", *formats),
    )
    assert "float_ports e4m3 x e4m3 -> e4m3" in anymul("inspect", "out.anymul").stdout
    assert "takes only e4m3" in anymul.refusal("export", x, w, "-m", "out.anymul", "-o", "vectors")

    np.save(anymul.folder / "table.npy", table.astype(np.uint8))
    anymul("import", "table.npy", *E4M3_PORTS)
    assert (
        header_and_table(anymul.folder / "table.anymul")[0]["fingerprint"] == header["fingerprint"]
    )


@needs_yosys
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (E4M3_PORTS[:4], "all of --x-format"),
        ([*E4M3_PORTS, "--signed"], "exclude --signed"),
        ([*E4M3_PORTS[:5], "fp16"], "the product has 8 bits, but fp16 has 16"),
        (["--x-format", "e2m1", *E4M3_PORTS[2:]], "bits"),
    ],
)
def test_float_ports_must_fit_the_circuit(anymul, flags, cause):
    assert cause in refusal(anymul, "lmul.v", FLOAT_CIRCUITS["lmul.v"], *flags)
