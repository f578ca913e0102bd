"""`anymul import` on the ways that people write circuits, against Icarus Verilog and GHDL."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from test_import_command import (
    E4M3_PORTS,
    PORTS,
    YOSYS,
    codes,
    header_and_table,
    imported,
    needs_icarus,
    needs_slang,
    needs_yosys,
    refusal,
    simulate,
)

pytestmark = needs_yosys
needs_ghdl = pytest.mark.skipif(not shutil.which("ghdl"), reason="GHDL is not installed")

EXACT = np.outer(np.arange(16), np.arange(16))
ROUGH = np.outer(np.arange(16) & 12, np.arange(16))


def icarus_table(folder, instance, *sources, bits=(4, 4, 8)):
    """`instance` connects a, b, p and clk. Each pair is held for four cycles."""
    testbench = f"""module testbench;
      reg [{bits[0] - 1}:0] a; reg [{bits[1] - 1}:0] b; wire [{bits[2] - 1}:0] p;
      reg clk = 0; integer i;
      {instance};
      initial for (i = 0; i < {1 << bits[0] + bits[1]}; i = i + 1) begin
        {{a, b}} = i; repeat (8) #5 clk = !clk; #5 $display("%0d", p);
      end
    endmodule"""
    output = simulate(folder, testbench, "-s", "testbench", *sources)
    return np.array(output.split(), int).reshape(1 << bits[0], -1)


def ghdl_table(folder, entity, source, kind="unsigned", bits=(4, 4, 8), ports="a, b, p"):
    (folder / "testbench.vhd").write_text(f"""
      library ieee; use ieee.std_logic_1164.all, ieee.numeric_std.all, std.textio.all;
      entity testbench is end;
      architecture test of testbench is
        signal a : {kind}({bits[0] - 1} downto 0); signal b : {kind}({bits[1] - 1} downto 0);
        signal p : {kind}({bits[2] - 1} downto 0); signal clk : std_logic := '0';
      begin
        circuit : entity work.{entity} port map ({ports});
        process variable text : line; begin
          for x in 0 to 2 ** a'length - 1 loop for w in 0 to 2 ** b'length - 1 loop
            a <= {kind}(to_unsigned(x, a'length)); b <= {kind}(to_unsigned(w, b'length));
            for edge in 1 to 8 loop wait for 5 ns; clk <= not clk; end loop;
            write(text, to_integer(p)); writeline(output, text);
          end loop; end loop;
          wait;
        end process;
      end;""")
    run = ["-r", "testbench", "--ieee-asserts=disable"]
    command = ["ghdl", "-c", "--std=08", source, "testbench.vhd", *run]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return np.array(done.stdout.split(), int).reshape(1 << bits[0], -1)


def write(anymul, **files):
    """`a_v` stands for a.v."""
    for name, text in files.items():
        (anymul.folder / ".".join(name.rsplit("_", 1))).write_text(text)


def table_of(anymul, *arguments):
    report = anymul("import", *arguments, "-o", "out.anymul").stdout
    return report, header_and_table(anymul.folder / "out.anymul")[1]


def shared_case(name):
    data = os.environ.get("ANYMUL_TEST_DATA")
    if not data or not (Path(data) / "../cases/circuits").is_dir():
        pytest.skip("ANYMUL_TEST_DATA has no cases beside it")
    return (Path(data) / "../cases/circuits" / name).resolve()


@needs_icarus
@pytest.mark.parametrize(
    ("name", "flags", "instance", "expected"),
    [
        ("else_if.v", [], "else_if m(a, b, p)", EXACT[:, :4]),
        pytest.param("gate_array.v", [], "gate_array m(a, b, p)", EXACT[:, :4], marks=needs_slang),
        pytest.param("array_port.sv", [], None, EXACT[:, :4], marks=needs_slang),
        ("mode_input.v", ["--set", "rough=1"], "mode_input m(a, b, 1'b1, p)", ROUGH),
        ("mode_input.v", ["--set", "rough=0"], "mode_input m(a, b, 1'b0, p)", EXACT),
        ("pipelined.v", [], "pipelined m(clk, a, b, p)", ROUGH),
        ("wide_parameter.v", ["--set", "N=4"], "wide_parameter #(4) m(a, b, p)", ROUGH),
        ("library_cells.v", [], None, EXACT[:4, :4]),
        pytest.param("plain.vhd", [], None, EXACT, marks=needs_ghdl),
        ("own_typedef.c", ["--bits", 4, "--unsigned"], None, ROUGH),
        (
            "implied_false.blif",
            ["--unsigned"],
            None,
            [[0, 0, 0, 0], [0, 0, 2, 2], [0, 2, 4, 6], [0, 2, 6, 6]],
        ),
    ],
)
def test_the_collected_cases_give_their_stated_results(anymul, name, flags, instance, expected):
    source = shared_case(name)
    _, table = table_of(anymul, source, *flags)
    np.testing.assert_array_equal(table, expected)
    x_bits, w_bits = (size.bit_length() - 1 for size in table.shape)
    if instance:
        bits = (x_bits, w_bits, x_bits + w_bits)
        np.testing.assert_array_equal(
            table, icarus_table(anymul.folder, instance, source, bits=bits)
        )
    if name.endswith(".vhd"):
        np.testing.assert_array_equal(table, ghdl_table(anymul.folder, "plain", source))


@needs_icarus
def test_the_collected_float_circuit(anymul):
    source = shared_case("fp8_adder.v")
    _, table = table_of(anymul, source, *E4M3_PORTS)
    assert table[0x40, 0x40] == 0x49
    simulated = icarus_table(anymul.folder, "fp8_adder m(a, b, p)", source, bits=(8, 8, 8))
    np.testing.assert_array_equal(table, simulated)


REG_PORTS = PORTS.replace("output", "output reg")
CLOCKED = "module m(input clk, input [3:0] a, b, output reg [7:0] p);"

ORDINARY_VERILOG = {
    "a chain without else": """always @*
        if (b < 4) p = a * b[1:0]; else if (b[3]) p = a << 3; else if (b[2]) p = a << 2;""",
    "a case without default": """always @* casez (b)
        4'b1???: p = a << 3; 4'b01??: p = a << 2; 4'b001?: p = a << 1; 4'b000?: p = a & {4{b[0]}};
        endcase""",
    "a latch that is never seen": """reg [7:0] t;
        always @* begin if (a != 0) t = a * b; end
        always @* p = a == 0 ? 0 : t;""",
    "an x that is never seen": """wire [7:0] t = b[0] ? a * b : 8'bx;
        always @* p = b[0] ? t : a * (b & 14);""",
    "a division that is guarded": "always @* p = b == 0 ? 0 : a * b + a / b + a % b;",
    "a signed division": """wire signed [3:0] q = $signed(a) / $signed(b | 4'd2);
        always @* p = a * b + q[3:2];""",
    "a select in range": "wire [19:0] t = {a, b, a, b, a}; always @* p = a * b + t[b +: 3];",
    "a ROM": """reg [7:0] squares[0:15]; integer i;
        initial for (i = 0; i < 16; i = i + 1) squares[i] = i * i;
        always @* p = squares[a + b + 5'd0 >> 1];""",
    "names that SystemVerilog reserves": """wire [3:0] bit = a & 14, final = b;
        always @* p = bit * final;""",
    "other gates": """wire [3:0] t = a ~^ b;
        wire u, v; nand (u, a[0], b[0]); xnor (v, u, a[1]);
        always @* p = a * b + t + v + ~^a;""",
    "two drivers that agree": "wire [7:0] t; assign t = a * b; assign t = a * b; always @* p = t;",
    "delays and a function": """function [3:0] even(input [3:0] v); even = v & 14; endfunction
        wire [7:0] t; assign #1 t = even(a) * b; always @* p = t;""",
}


@needs_icarus
@pytest.mark.parametrize("name", ORDINARY_VERILOG)
def test_ordinary_verilog_agrees_with_icarus(anymul, name):
    _, table = imported(
        anymul, "m.v", f"{REG_PORTS}{ORDINARY_VERILOG[name]} endmodule", "--unsigned"
    )
    np.testing.assert_array_equal(table, icarus_table(anymul.folder, "m m(a, b, p)", "m.v"))


@needs_slang
@needs_icarus
def test_systemverilog_in_a_v_file_with_arrays_of_gates(anymul):
    text = """package sizes; localparam int N = 4; endpackage
      module m import sizes::*; (input logic [N-1:0] z, y, output logic [2*N-1:0] p);
        wire [N-1:0] kept; and mask[N-1:0] (kept, z, 4'hc);
        always_comb begin p = '0; for (int i = 0; i < N; i++) p += y[i] ? kept << i : 0; end
      endmodule"""
    _, table = imported(anymul, "m.v", text)
    np.testing.assert_array_equal(table, ROUGH)
    np.testing.assert_array_equal(
        table, icarus_table(anymul.folder, "m m(a, b, p)", "-g2012", "m.v")
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "reg [7:0] held; always @* if (a != 9) held = a * b; always @* p = held;",
            "held[0] is a latch",
        ),
        ("always @* p = a == 9 && b == 3 ? 8'bx : a * b;", "when a is 9 and b is 3"),
        ("wire [7:0] q = a / b; always @* p = q;", "b is 0: q["),
        ("wire t = a[b[2:0]]; always @* p = t;", "t is x or z, or out of range"),
        ("wire t = a[0]; assign t = 0; always @* p = a * b + t;", "t has more than one driver"),
        ("wire floating; always @* p = a * b + (floating & a[3]);", "floating has no driver"),
        ("wire ring = ~(ring & a[0]); always @* p = ring;", "ring lies on a loop"),
        ("wire t; assign t = a[0]; assign t = 0; always @* p = t;", "t has more than one driver"),
    ],
)
def test_an_unknown_product_is_refused_with_the_signals_name(anymul, body, cause):
    assert cause in refusal(anymul, "m.v", f"{REG_PORTS}{body} endmodule")


TESTBENCH = """module tb; reg [3:0] a, b; wire [7:0] p; whole dut(a, b, p);
  initial begin $dumpfile("x.vcd"); #1 $display(p); $finish; end endmodule"""
WHOLE = """`include "mask.vh"
  module whole(input [3:0] a, b, output [7:0] p); part one(a & `MASK, b, p); endmodule"""
PART = "module part(input [3:0] a, b, output [7:0] p); assign p = a * b; endmodule"
MASK = "`ifndef MASK\n`define MASK 4'hc\n`endif\n"


@pytest.mark.parametrize(
    "files",
    [["whole.v"], ["whole.v", "part.v"], ["part.v", "tb.v", "whole.v"], ["tb.v", "whole.v"]],
)
def test_the_design_is_found_among_its_parts_and_its_testbench(anymul, files):
    write(anymul, whole_v=WHOLE, part_v=PART, mask_vh=MASK, tb_v=f'`include "whole.v"\n{TESTBENCH}')
    report, table = table_of(anymul, *files)
    assert report.startswith("whole: ")
    assert ("it also uses part.v" in report) == ("part.v" not in files)
    np.testing.assert_array_equal(table, ROUGH)


@needs_slang
def test_a_testbench_may_share_the_file(anymul):
    write(anymul, mask_vh=MASK)
    np.testing.assert_array_equal(
        imported(anymul, "all.v", f"{TESTBENCH}\n{WHOLE}\n{PART}")[1], ROUGH
    )


def test_macros_and_folders_for_includes(anymul):
    (anymul.folder / "in c").mkdir()
    (anymul.folder / "in c/mask.vh").write_text(MASK)
    write(anymul, whole_v=WHOLE, part_v=PART)
    np.testing.assert_array_equal(
        table_of(anymul, "-I", "in c", "-D", "MASK=4'd15", "whole.v")[1], EXACT
    )


def test_rival_modules_are_not_guessed_between(anymul):
    write(anymul, part_v=PART, other_v=PART.replace("a * b", "a + b"), mask_vh=MASK)
    assert "other.v and " in refusal(anymul, "whole.v", WHOLE)


SETTABLE = """module m #(parameter N = 20, parameter integer OFFSET = 0, parameter KIND = "plain")
    (input [1:0] mode, input [N-1:0] a, b, output [2*N-1:0] p);
  localparam FIXED = 1;
  assign p = (a >> mode << mode) * b + (KIND == "lifted" ? OFFSET + 3 : 0);
endmodule"""


def test_settings_reach_parameters_and_inputs(anymul):
    flags = [f"--set={one}" for one in ["N=4", "mode=2'b10", "OFFSET=-1", "KIND=lifted"]]
    np.testing.assert_array_equal(imported(anymul, "m.v", SETTABLE, *flags)[1], ROUGH + 2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ([], "--set changes a parameter: KIND, N, OFFSET"),
        (["N=4"], "--set mode=VALUE"),
        (["N=4", "mode=10"], "does not fit the 2 bits of mode"),
        (["N=4", "mode=0", "FIXED=2"], "no parameter or input FIXED"),
        (["N=4", "N=5"], "twice"),
        (["N=4; write_json taken"], "NAME=VALUE"),
        (["N;=4"], "NAME=VALUE"),
        (["N"], "NAME=VALUE"),
    ],
)
def test_bad_settings_are_refused(anymul, settings, cause):
    assert cause in refusal(anymul, "m.v", SETTABLE, *(f"--set={one}" for one in settings))


PIPELINE = """module m(input clk, rst_n, en, input [3:0] a, b,
  output reg [7:0] p, output reg valid);
  reg [3:0] x, w; reg [7:0] t; wire gated = clk & en;
  always @(posedge clk or negedge rst_n) if (!rst_n) {x, w} <= 0; else if (en) {x, w} <= {a, b};
  always @(posedge gated) t <= (x & 12) * w;
  always @(posedge clk) begin p <= rst_n ? t : 0; valid <= en; end
endmodule"""


@needs_icarus
def test_a_pipeline_is_seen_through(anymul):
    write(anymul, m_v=PIPELINE)
    report, table = table_of(anymul, "m.v", "--set", "rst_n=1", "--set", "en=1")
    assert "clk is the clock, and the latency is 3 cycles\n" in report
    simulated = icarus_table(anymul.folder, "m m(clk, 1'b1, 1'b1, a, b, p, )", "m.v")
    np.testing.assert_array_equal(table, simulated)


def test_unequal_paths_are_reported(anymul):
    write(
        anymul,
        m_v=CLOCKED + "reg [3:0] w; always @(posedge clk) {w, p} <= {b, 8'd1 * a * w}; endmodule",
    )
    report, table = table_of(anymul, "m.v")
    assert "latency is 2 cycles, with the operands held" in report
    np.testing.assert_array_equal(table, EXACT)


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (PIPELINE, ["en=1"], "--set rst_n=VALUE"),
        (PIPELINE, ["rst_n=1"], "made from the inputs clk, en"),
        (PIPELINE, ["rst_n=0", "en=1"], "is a reset held"),
        (
            CLOCKED + "always @(posedge clk) p <= p + a * b; endmodule",
            [],
            "a register with feedback",
        ),
        (CLOCKED + "always @(posedge clk) if (a) p <= a * b; endmodule", [], "holds its value"),
        (CLOCKED + "always @(posedge a[0]) p <= a * b; endmodule", [], "gated by data"),
        (
            CLOCKED
            + "reg [7:0] t; always @(posedge clk) t <= a * b; always @* p = t + clk; endmodule",
            [],
            "the level of the clock clk",
        ),
    ],
)
def test_what_is_no_pipeline_is_refused(anymul, text, settings, cause):
    assert cause in refusal(anymul, "m.v", text, *(f"--set={one}" for one in settings))


VHDL = """library ieee; use ieee.std_logic_1164.all, ieee.numeric_std.all;
entity M is generic (Cut : natural := 0);
  port (Z, A : in {kind}(3 downto 0); P : out {kind}(7 downto 0); Clk : in std_logic);
end;
architecture rtl of M is {declarations} begin {body} end;"""

VHDL_BODIES = {
    "arithmetic shift": (
        "signed",
        "",
        "P <= shift_right(Z * A, to_integer(unsigned(A(1 downto 0))));",
    ),
    "signed division": ("signed", "", 'P <= Z * A + Z / (A or x"2") + Z rem (A or x"2");'),
    "modulo": ("signed", "", 'P <= resize(Z mod (A or x"1"), 8) + resize(abs Z, 8);'),
    "comparisons": ("signed", "", "P <= Z * A when Z < A else -(Z * A) when Z >= 3 else Z & A;"),
    "rotation": (
        "unsigned",
        "",
        "P <= rotate_left(Z & A, 3) xor rotate_right(Z * A, to_integer(A) mod 8);",
    ),
    "others": (
        "unsigned",
        "",
        """with A select P <= x"00" when x"0" | x"1", Z & x"0" when x"f", Z * A when others;""",
    ),
    "a ROM and a variable index": (
        "unsigned",
        """type words is array (0 to 15) of unsigned(3 downto 0);
           constant rom : words := (x"0", x"1", x"7", x"c", others => x"5");""",
        """process (Z, A) variable v : unsigned(3 downto 0); begin
             v := Z; v(to_integer(A(1 downto 0))) := '1'; P <= v * rom(to_integer(A));
           end process;""",
    ),
    "registers": (
        "signed",
        'signal t : signed(7 downto 0) := x"00";',
        "process (Clk) begin if rising_edge(Clk) then t <= Z * A; P <= t; end if; end process;",
    ),
}


@needs_ghdl
@pytest.mark.parametrize("name", VHDL_BODIES)
def test_vhdl_agrees_with_ghdls_simulator(anymul, name):
    kind, declarations, body = VHDL_BODIES[name]
    text = VHDL.format(kind=kind, declarations=declarations, body=body)
    header, table = imported(anymul, "m.vhd", text, f"--{kind}")
    assert header["format"] == kind
    np.testing.assert_array_equal(
        table, ghdl_table(anymul.folder, "m", "m.vhd", kind, ports="a, b, p, clk")
    )


@needs_ghdl
def test_vhdl_with_generics_components_and_a_reset(anymul):
    use = "library ieee; use ieee.std_logic_1164.all, ieee.numeric_std.all;"
    write(
        anymul,
        part_vhd=f"""{use} entity part is generic (n : natural);
          port (a : in signed(3 downto 0); reg : out signed(3 downto 0)); end;
          architecture rtl of part is begin reg <= shift_left(shift_right(a, n), n); end;""",
        top_vhd=f"""library mine; {use}
          entity Top is generic (Cut : natural := 0);
          port (clk, Rst : in std_logic; Z, A : in signed(3 downto 0); P : out signed(7 downto 0));
          end;
          architecture rtl of top is
            component part generic (n : natural);
              port (a : in signed(3 downto 0); reg : out signed(3 downto 0)); end component;
            signal kept : signed(3 downto 0);
          begin
            u : part generic map (cut) port map (z, kept);
            process (clk, rst) begin
              if rst = '1' then p <= x"00"; elsif falling_edge(clk) then p <= kept * a; end if;
            end process;
          end;""",
    )
    report, table = table_of(anymul, "top.vhd", "--set", "CUT=2", "--set", "rst=0")
    assert "latency is 1 cycle" in report
    assert "by the operands' types" in report
    np.testing.assert_array_equal(table, np.outer(codes(4, True) & ~3, codes(4, True)))


@needs_ghdl
def test_faulty_vhdl_is_refused(anymul):
    def cause(declarations, body, **options):
        text = VHDL.format(kind="unsigned", declarations=declarations, body=body)
        return refusal(anymul, "m.vhd", text, **options)

    assert "m.vhd:5:" in cause("", "P <= nothing;")
    assert "held" in cause(
        "signal held : unsigned(7 downto 0);", "held <= Z * A when Z > 3; P <= held;"
    )
    assert "apt install ghdl" in cause("", "P <= Z * A;", env={"GHDL": "no-such-ghdl"})


SAVED_ON_WINDOWS = {
    "m.v": f"// 5 \u00b5m\n{PORTS}\nassign p = a * b;\nendmodule\n",
    "m.vhd": "-- 5 \u00b5m\n" + VHDL.format(kind="unsigned", declarations="", body="P <= Z * A;"),
    "m.blif": ".model m\n.inputs a b\n.outputs p\n.names a b p\n11 1\n.end\n",
    "m.c": "// 5 \u00b5m\nint m(int a, int b) {\n  return a * b;\n}\n",
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("name", ["m.v", pytest.param("m.vhd", marks=needs_ghdl), "m.blif", "m.c"])
def test_encodings_and_line_ends_make_no_difference(anymul, name, encoding):
    source = anymul.folder / name
    source.write_text(SAVED_ON_WINDOWS[name], encoding, newline="\r\n")
    before = source.read_bytes()
    _, table = table_of(anymul, name, "--unsigned", *["--bits", 4] * name.endswith(".c"))
    np.testing.assert_array_equal(table, EXACT[:2, :2] if name == "m.blif" else EXACT)
    assert source.read_bytes() == before


def yosys(folder, script):
    subprocess.run([YOSYS, "-q", "-p", script], cwd=folder, check=True)


ROUGH_DESIGN = "module m(input [3:0] z, a, output [8:0] p); assign p = (z & 12) * a; endmodule"
TINY_LIBRARY = """library (tiny) {
  cell (n1) { area : 1; pin (i) { direction : input; }
    pin (o) { direction : output; function : "!i"; } }
  cell (b1) { area : 1; pin (i) { direction : input; }
    pin (o) { direction : output; function : "i"; } }
  cell (nd2) { area : 2; pin (i) { direction : input; } pin (j) { direction : input; }
    pin (o) { direction : output; function : "!(i&j)"; } }
}"""


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("m.blif", "write_blif m.blif"),
        ("m.blif", "write_blif -impltf -conn -cname -attr m.blif"),
        ("m.blif", "write_blif -icells -gates m.blif"),
        ("m.blif", "abc; write_blif -icells m.blif"),
        ("m.blif", "abc -lut 6; write_blif m.blif"),
        ("m.blif", "abc -liberty tiny.lib; write_blif -gates m.blif"),
        ("cells.v", "abc -liberty tiny.lib; write_verilog cells.v"),
    ],
)
def test_netlists_as_yosys_writes_them(anymul, name, script):
    write(anymul, m_v=ROUGH_DESIGN, tiny_lib=TINY_LIBRARY)
    yosys(anymul.folder, f"read_verilog m.v; synth -noabc; {script}")
    np.testing.assert_array_equal(table_of(anymul, name, "tiny.lib", "--x-port", "z")[1], ROUGH)


def test_blif_as_abc_writes_it(anymul):
    write(
        anymul,
        tiny_lib=TINY_LIBRARY,
        m_blif="""# Benchmark "runs/m.opt" written by ABC
.model runs/m.opt
.inputs x[0] x[1] \\
 w[0] w[1]
.outputs p[0] p[1] p[2]
.default_input_arrival 0 0
.latch low p[0] 2
.gate nd2 i=x[0] j=w[0] o=new_n7_
.gate n1 i=new_n7_ o=low
.barbuf x[1] p[1]
.gate _const0_ z=p[2]
.end""",
    )
    x, w = np.ogrid[:4, :4]
    np.testing.assert_array_equal(
        table_of(anymul, "m.blif", "tiny.lib", "--unsigned")[1], x & w & 1 | x & 2
    )


def test_freepdk45_cells_need_no_library(anymul):
    text = """module m(input [3:0] a, b, output [7:0] p);
      FAX1 f(.A(a[0]), .B(a[1]), .C(b[0]), .YS(p[0]), .YC(p[1]));
      MUX2X1 x(.A(a[2]), .B(a[3]), .S(b[1]), .Y(p[2]));
      OAI21X1 o(.A(a[0]), .B(b[2]), .C(b[3]), .Y(p[3]));
      assign p[7:4] = 0;
    endmodule"""
    a, b = ([axis >> bit & 1 for bit in range(4)] for axis in np.ogrid[:16, :16])
    expected = (
        a[0] + a[1] + b[0] + 4 * (1 - np.where(b[1], a[2], a[3])) + 8 * (1 - (a[0] | b[2]) * b[3])
    )
    np.testing.assert_array_equal(imported(anymul, "m.v", text, "--unsigned")[1], expected)


def test_xilinx_primitives_need_no_library(anymul):
    text = """module m(input [1:0] a, b, output [3:0] p);
      LUT2 #(.INIT(4'h8)) low(.I0(a[0]), .I1(b[0]), .O(p[0]));
      LUT4 #(.INIT(16'hEAC0)) middle(.I0(a[0]), .I1(a[1]), .I2(b[0]), .I3(b[1]), .O(p[1]));
      assign p[3:2] = a[1] & b[1];
    endmodule"""
    expected = np.minimum(EXACT[:4, :4], 7)
    np.testing.assert_array_equal(imported(anymul, "m.v", text)[1], expected)


OWN_TYPES = """typedef unsigned char u8; typedef unsigned long uint32_t;
static u8 mask(u8 a, int cut) { return a >> cut << cut; }
uint32_t f(int cut, u8 a, const u8 b) { return mask(a, cut) * b + BIAS; }"""


def test_c_with_its_own_types_and_further_parameters(anymul):
    _, table = imported(anymul, "m.c", OWN_TYPES, "--set", "cut=2", "-D", "BIAS=1")
    np.testing.assert_array_equal(table, np.outer(np.arange(256) & ~3, np.arange(256)) + 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "cut, a, b, but only two are operands"),
        (["--set", "cut=2", "--set", "BIAS=1"], "--define"),
        (["--set", "cut=2", "-D", "BIAS=0", "--bits", 9], "does not fit"),
    ],
)
def test_c_parameters_must_add_up(anymul, flags, cause):
    assert cause in refusal(anymul, "m.c", OWN_TYPES, *flags)


def test_a_folder_goes_on_after_a_bad_file(anymul):
    write(anymul, whole_v=WHOLE, part_v=PART, mask_vh=MASK, tb_v=TESTBENCH, notes_txt="")
    write(
        anymul,
        bad_v=PORTS + "assign p = ; endmodule",
        whole_c="",
        model_c=OWN_TYPES.replace("int cut, u8 a", "u8 a").replace(
            "a, cut) * b + BIAS", "a, 1) * b"
        ),
    )
    done = anymul("import", ".", "-o", "made/here", "--threads", 2, status=1)
    made = anymul.folder / "made/here"
    assert sorted(path.name for path in made.iterdir()) == ["model.anymul", "whole.anymul"]
    np.testing.assert_array_equal(header_and_table(made / "whole.anymul")[1], ROUGH)
    for line in ["[3/3]", "part.v, which is a part of whole.v", "imported 2 of 3; not bad.v"]:
        assert line in done.stdout
    assert "bad.v" in done.stderr
