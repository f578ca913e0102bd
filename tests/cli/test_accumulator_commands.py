"""Accumulators on the command line: `matmul`, `conv`, `bench`, `tune`, adders, and vectors."""

import json

import numpy as np
import pytest
from test_import_command import needs_icarus, needs_yosys, simulate, words


def saturated_sums(x, w, start, bits):
    sums = start + np.zeros((len(x), w.shape[1]), np.int64)
    for k in range(len(w)):
        sums += np.outer(x[:, k].astype(np.int64), w[k])
        sums = sums.clip(-(1 << bits - 1), (1 << bits - 1) - 1)
    return sums


def test_matmul_saturates_from_its_start(anymul, rng):
    x, w = (rng.integers(-128, 128, shape, np.int8) for shape in [(9, 70), (70, 5)])
    start = rng.integers(-30000, 30000, 5, np.int32)
    result = anymul.compute("matmul", x, w, "--accumulator", "saturate:bits=16", "--start", start)
    np.testing.assert_array_equal(result, saturated_sums(x, w, start, 16))


@pytest.mark.parametrize("shape", [(3,), (4, 1), (2, 4, 4, 3)])
def test_a_start_broadcasts_in_the_layout_of_the_files(anymul, rng, shape):
    x, w = (rng.integers(-128, 128, size, np.int8) for size in [(2, 4, 4, 30), (3, 30, 1, 1)])
    start = rng.integers(-30000, 30000, shape, np.int16)
    flags = ["--layout", "nhwc", "--accumulator", "saturate:bits=16", "--start", start]
    result = anymul.compute("conv", x, w, *flags)
    starts = np.broadcast_to(start, result.shape).reshape(-1, 3)
    expected = saturated_sums(x.reshape(-1, 30), w[:, :, 0, 0].T, starts, 16)
    np.testing.assert_array_equal(result.reshape(-1, 3), expected)


@pytest.mark.parametrize(
    "flags",
    [
        "--accumulator saturate:bits=16 --x-format uint8 --w-format uint8",
        "--accumulator loa:low=4 -m trunc:bits=8,cut=6",
        "--accumulator fp16:round=stochastic --x-format e4m3 --w-format e2m1:group=8",
        "--accumulator h100 --dtype float16 --activation gelu",
    ],
)
def test_bench_finds_the_bits_of_the_reference_and_claims_no_lifting(anymul, flags):
    workloads = ["gemm:9x37x70", "conv:n=2,c=20,h=7,k=6,r=3,pad=1,stride=2,groups=2"]
    done = anymul("bench", *workloads, *flags.split(), "--bias", "--trials", 1, "--json")
    rows = json.loads(done.stdout)["results"]
    assert len(rows) == 2
    for row in rows:
        assert row["accumulator"] == flags.split()[1]
        assert row["algorithm"] != "reference"
        assert row["correct"]
        assert row["relative_error"] == 0 or "gelu" in flags
        assert row["terms"] is None
        assert row["product_limit"] is None


@pytest.mark.parametrize("workload", ["project:100", "transform:small"])
def test_bench_does_not_ignore_an_accumulator(anymul, workload):
    done = anymul("bench", workload, "--accumulator", "fp16", status=1)
    assert "take an accumulator" in done.stdout


def test_tuning_entries_name_the_accumulator(anymul):
    anymul("tune", "gemm:32", "--accumulator", "bf16:chunk=8", "--seconds", 0.1, "-o", "tuned.json")
    assert "bf16:chunk=8" in (anymul.folder / "tuned.json").read_text()


def imported(anymul, name, text, *flags):
    (anymul.folder / name).write_text(text)
    anymul("import", "--adder", name, *flags)
    _, line, data = (anymul.folder / name).with_suffix(".adder").read_bytes().split(b"\n", 2)
    header = json.loads(line)
    return header, np.frombuffer(data, "<u2").reshape(1 << header["bits"], -1)


def lopsided_table(bits):
    """Its two low bits are those of s."""
    s, p = np.ogrid[: 1 << bits, : 1 << bits]
    return s + (p & ~3)


COSTS = "// PDK45_PWR = 0.0075 mW\n// PDK45_AREA = 17.8 um2\n// PDK45_DELAY = 0.19 ns\n"
LOPSIDED = """module lopsided(input [7:0] s, p, output [8:0] o);
                assign o = s + {p[7:2], 2'b0};
              endmodule"""


@pytest.mark.parametrize(
    ("name", "text", "bits"),
    [
        pytest.param("a.v", LOPSIDED, 8, marks=needs_yosys),
        pytest.param(
            "a.v",
            "module a(input Cin, input [4:0] s, p, output cout, output [4:0] o);"
            "assign {cout, o} = s + {p[4:2], 2'b0} + Cin; endmodule",
            5,
            marks=needs_yosys,
        ),
        ("a.c", "uint16_t f(uint8_t s, uint8_t p) { return s + (p & ~3); }", 8),
        ("a.c", "int f(int s, int p) { return (s & 63) + (p & 60); }", 6),
        ("a.c", "uint64_t add12u_A(uint64_t s, uint64_t p) { return s + (p & ~3); }", 12),
    ],
)
def test_an_adder_takes_the_sum_first_and_keeps_its_costs(anymul, name, text, bits):
    header, table = imported(anymul, name, COSTS + text, "--delay", 2)
    np.testing.assert_array_equal(table, lopsided_table(bits))
    assert [header[key] for key in ("power_mw", "area_um2", "delay_ns")] == [0.0075, 17.8, 2]


@needs_yosys
@pytest.mark.parametrize("flags", [["--swap"], ["--x-port", "p"]])
def test_an_adders_inputs_can_be_exchanged(anymul, flags):
    np.testing.assert_array_equal(imported(anymul, "a.v", LOPSIDED, *flags)[1], lopsided_table(8).T)


@needs_yosys
@pytest.mark.parametrize("language", ["v", "blif", "c"])
def test_generated_adders_agree_in_every_language(anymul, language):
    wires = pytest.importorskip("ariths_gen.wire_components")
    from ariths_gen.multi_bit_circuits.adders import UnsignedRippleCarryAdder

    circuit = UnsignedRippleCarryAdder(wires.Bus("a", 5), wires.Bus("b", 5), name="ripple")
    path = anymul.folder / f"ripple.{language}"
    with path.open("w") as file:
        getattr(circuit, f"get_{language}_code_flat")(file)
    _, table = imported(anymul, path.name, path.read_text())
    np.testing.assert_array_equal(table, np.add.outer(range(32), range(32)))


def circuit(ports, expression="s + p"):
    return f"module a({ports}); assign o = {expression}; endmodule"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        *(
            pytest.param("a.v", text, cause, marks=needs_yosys)
            for text, cause in [
                (circuit("input [3:0] s, p, output [3:0] o"), "no carry out"),
                (circuit("input signed [3:0] s, p, output signed [4:0] o"), "is signed"),
                (circuit("input [3:0] s, input [2:0] p, output [4:0] o"), "equally wide"),
                (circuit("input [12:0] s, p, output [13:0] o"), "at most 12"),
                (circuit("input [3:0] s, p, input c, output [4:0] o", "s + p + c"), "cin"),
                (circuit("input [3:0] s, p, output [7:0] o", "s * p"), "4 bits and a carry"),
            ]
        ),
        ("a.c", "uint8_t f(uint8_t s, uint8_t p) { return s + p; }", "no carry out"),
        ("a.c", "int f(int8_t s, int8_t p) { return s + p; }", "is signed"),
        ("add8s_A.c", "long add8s_A(long s, long p) { return (s + p) & 255; }", "no signed adder"),
        ("a.c", "long f(long s, long p) { return s + p; }", "more than 12 bits"),
        ("a.txt", "0 1\n1 2\n", "Verilog, BLIF or C"),
    ],
)
def test_unsuitable_adders_are_refused(anymul, name, text, cause):
    (anymul.folder / name).write_text(text)
    assert cause in anymul.refusal("import", "--adder", name)
    assert not list(anymul.folder.glob("*.adder"))


C_ADDER = "uint16_t coarse(uint8_t s, uint8_t p) { return s + (p & ~3); }"


def test_adders_and_multipliers_are_told_apart(anymul):
    imported(anymul, "a.c", C_ADDER)
    assert "give --adder" in anymul("import", "a.c", "--unsigned").stderr
    x = np.ones((2, 2), np.uint8)
    assert "as the accumulator" in anymul.refusal("matmul", x, x, "-m", "a.adder", "--verify")
    assert "not a saved adder" in anymul.refusal(
        "matmul", x, x, "--accumulator", "a.anymul", "--verify"
    )
    (anymul.folder / "m.c").write_text("int f(uint8_t x, uint8_t w) { return x * w >> 7; }")
    assert anymul("import", "m.c", "--unsigned").stderr == ""


def test_inspect_gives_an_adders_errors(anymul):
    imported(anymul, "a.c", COSTS + C_ADDER)
    report = json.loads(anymul("inspect", "a.adder", "--json").stdout)
    expected = {"name": "coarse", "x_bits": 8, "power_mw": 0.0075, "commutative": False}
    expected |= {"mae": 1.5, "wce": 3, "ep": 0.75, "mse": 3.5, "bias": -1.5, "nmed": 1.5 / 510}
    assert {key: report[key] for key in expected} == expected
    assert "adder 8x8" in anymul("inspect", "a.adder").stdout
    assert "adder 8x8" in anymul("inspect", "a.adder", "mitchell:bits=8").stdout


TESTBENCH = """
module testbench;
  `include "vectors/layer.vh"
  reg [X_BITS-1:0] x[0:GROUPS*M*K-1], a;
  reg [W_BITS-1:0] w[0:GROUPS*N*K-1], b;
  reg [SUM_BITS-1:0] start[0:GROUPS*M*N-1], sums[0:GROUPS*M*N-1], sum;
  wire [SUM_BITS-1:0] next;
  integer m, n, k, right = 0;
  mac unit(a, b, sum, next);
  initial begin
    $readmemh("vectors/x.hex", x);
    $readmemh("vectors/w.hex", w);
    $readmemh("vectors/start.hex", start);
    $readmemh("vectors/sums.hex", sums);
    for (m = 0; m < GROUPS * M; m = m + 1)
      for (n = 0; n < N; n = n + 1) begin
        sum = start[m * N + n];
        for (k = 0; k < K; k = k + 1) begin
          a = x[m * K + k];
          b = w[(m / M * N + n) * K + k];
          #1 sum = next;
        end
        right = right + (sum === sums[m * N + n]);
      end
    $display("%0d of %0d", right, GROUPS * M * N);
  end
endmodule
module mac(input signed [7:0] x, w, input signed [31:0] s, output signed [31:0] next);
  wire signed [31:0] p = x * w;
  STEP
endmodule
"""
STEPS = {
    "saturate:bits=16": """wire signed [16:0] t = $signed(s[15:0]) + p;
                           assign next = t > 32767 ? 32767 : t < -32768 ? -32768 : t;""",
    "a.adder": """wire [8:0] low;
                  lopsided adder(s[7:0], p[7:0], low);
                  assign next = {s[31:8] + p[31:8] + low[8], low[7:0]};""",
}


@needs_yosys
@needs_icarus
@pytest.mark.parametrize("start_shape", [None, (6, 1, 1), (2, 6, 3, 5)])
@pytest.mark.parametrize("accumulator", STEPS)
def test_a_mac_in_verilog_equals_the_exported_vectors(anymul, rng, accumulator, start_shape):
    imported(anymul, "a.v", LOPSIDED)
    x, w = (rng.integers(-128, 128, shape, np.int8) for shape in [(2, 16, 5, 4), (6, 8, 3, 2)])
    flags = ["--stride", "2,1", "--padding", 1, "--pad-value", 7, "--groups", 2, "--flip"]
    if start_shape:
        flags += ["--start", rng.integers(-30000, 30000, start_shape, np.int16)]
    anymul("export", x, w, "--accumulator", accumulator, "-o", "vectors", *flags)
    assert words(anymul, "start.hex").any() == bool(start_shape)

    def outcome(step):
        return simulate(anymul.folder, TESTBENCH.replace("STEP", step), "a.v")

    assert outcome(STEPS[accumulator]) == "180 of 180\n"
    assert outcome("assign next = s + p;") != "180 of 180\n"


def test_float_vectors_hold_the_start_and_the_rounded_sums(anymul, rng):
    x, w, start = (rng.standard_normal(shape, np.float32) for shape in [(3, 40), (40, 2), (3, 1)])
    flags = ["--accumulator", "bf16:round=up", "--start", start]
    anymul("export", x, w, *flags, "-o", "vectors")
    sums = anymul.compute("matmul", x, w, *flags)
    for name, array in [("start.hex", start.repeat(2, 1)), ("sums.hex", sums)]:
        np.testing.assert_array_equal(words(anymul, name), array.view(np.uint32))
    wide = start.astype(np.float64)
    assert "float64" in anymul.refusal("export", x, w, "--start", wide, "-o", "vectors")


def test_a_wide_start_widens_the_words_and_plain_vectors_have_none(anymul):
    x = np.ones((1, 1), np.int8)
    anymul("export", x, x, "-o", "vectors")
    assert not (anymul.folder / "vectors/start.hex").exists()
    flags = ["--accumulator", "wrap:bits=8", "--start", np.array([2**40 + 5])]
    anymul("export", x, x, *flags, "-o", "vectors")
    assert words(anymul, "start.hex").tolist() == [[2**40 + 5]]
    assert words(anymul, "sums.hex").tolist() == [[6]]
