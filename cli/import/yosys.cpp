#include "import/yosys.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "io/text.hpp"
#include "multiplier/circuits/simulator.hpp"
#include "multiplier/limits.hpp"

namespace anymul::cli {
namespace {

using nlohmann::json;

constexpr Tool kYosys{"Yosys", "yosys", "YOSYS",
                      "Circuits need it: `conda install -c conda-forge yosys`, or for an older one "
                      "that reads less, `apt install yosys`."};

// Yosys's own mapping gives a selection or a division some value where a simulator gives none.
constexpr std::string_view kOwnMapping = R"(
(* techmap_celltype = "$buf" *)
module buffered (A, Y);
  parameter WIDTH = 1;
  input [WIDTH-1:0] A; output [WIDTH-1:0] Y;
  genvar i;
  for (i = 0; i < WIDTH; i = i + 1) anymul_buffer buffer (.A(A[i]), .Y(Y[i]));
endmodule
(* techmap_celltype = "$xnor" *)
module equated (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  input [A_WIDTH-1:0] A; input [B_WIDTH-1:0] B; output [Y_WIDTH-1:0] Y;
  if (A_SIGNED) assign Y = ~($signed(A) ^ $signed(B));
  else assign Y = ~(A ^ B);
endmodule
(* techmap_celltype = "$shiftx" *)
module selected (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  input [A_WIDTH-1:0] A; input [B_WIDTH-1:0] B; output [Y_WIDTH-1:0] Y;
  wire [Y_WIDTH-1:0] value, exists;
  \$shift #(.A_SIGNED(0), .B_SIGNED(B_SIGNED), .A_WIDTH(A_WIDTH), .B_WIDTH(B_WIDTH), .Y_WIDTH(Y_WIDTH))
    values (.A(A), .B(B), .Y(value)), places (.A({A_WIDTH{1'b1}}), .B(B), .Y(exists));
  assign Y = value | ~exists & {Y_WIDTH{1'bx}};
endmodule
(* techmap_celltype = "$div $mod" *)
module divided (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1, _TECHMAP_CELLTYPE_ = "";
  input [A_WIDTH-1:0] A; input [B_WIDTH-1:0] B; output [Y_WIDTH-1:0] Y;
  wire [Y_WIDTH-1:0] value;
  if (A_SIGNED) assign value = _TECHMAP_CELLTYPE_ == "$div" ? $signed(A) / $signed(B) : $signed(A) % $signed(B);
  else assign value = _TECHMAP_CELLTYPE_ == "$div" ? A / B : A % B;
  assign Y = value ^ {Y_WIDTH{!B & 1'bx}};
endmodule
)";

// Nothing here may choose a value for what is unknown. The buffers keep apart the drivers of a net,
// which Yosys would merge, or replace by the one that is constant.
constexpr std::string_view kFlattening =
    "insbuf -buf anymul_buffer A Y; "
    "proc; setattr -unset keep_hierarchy; setattr -mod -unset keep_hierarchy; flatten; "
    "hierarchy; memory_collect; memory_map; insbuf -buf anymul_buffer A Y; opt_expr -keepdc; "
    "async2sync t:$adff* t:$aldff* t:$dffsr* t:$_DFF* t:$_ALDFF*; dffunmap; "
    "insbuf -buf anymul_buffer A Y; techmap -max_iter 1 -map mapping.v; techmap; "
    "aigmap t:$_XNOR_ t:$_NAND_ t:$_NOR_ t:$_ANDNOT_ t:$_ORNOT_ t:$_NMUX_ t:$_AOI* t:$_OAI*; "
    "opt_clean; "
    "write_json design.json";

std::vector<int> nets_in(const json& bits) {
  std::vector<int> nets;
  for (const json& bit : bits) {
    if (bit.is_number()) {
      nets.push_back(bit.get<int>());
    } else {
      nets.push_back(bit == "0" ? kZeroNet : bit == "1" ? kOneNet : kUndefinedNet);
    }
  }
  return nets;
}

void add_cell(const json& cell, FlatDesign& design) {
  using enum Cell::Kind;
  struct Pins {
    Cell::Kind kind;
    const char* a;
    const char* b;
    const char* control;
    const char* output;
  };
  static const std::map<std::string, Pins> known{{"anymul_buffer", {buffer, "A", "", "", "Y"}},
                                                 {"$_BUF_", {buffer, "A", "", "", "Y"}},
                                                 {"$_NOT_", {inverter, "A", "", "", "Y"}},
                                                 {"$_AND_", {conjunction, "A", "B", "", "Y"}},
                                                 {"$_OR_", {disjunction, "A", "B", "", "Y"}},
                                                 {"$_XOR_", {exclusive_or, "A", "B", "", "Y"}},
                                                 {"$_MUX_", {multiplexer, "A", "B", "S", "Y"}},
                                                 {"$_TBUF_", {multiplexer, "", "A", "E", "Y"}},
                                                 {"$_DLATCH_P_", {latch, "D", "", "E", "Q"}},
                                                 {"$_DLATCH_N_", {low_latch, "D", "", "E", "Q"}},
                                                 {"$_DFF_P_", {flip_flop, "D", "", "C", "Q"}},
                                                 {"$_DFF_N_", {flip_flop, "D", "", "C", "Q"}},
                                                 {"$_FF_", {flip_flop, "D", "", "", "Q"}}};
  const auto type = cell.at("type").get<std::string>();
  const json& connections = cell.at("connections");
  const auto drive = [&](int net, Cell driver) {
    if (net == kZeroNet || net == kOneNet) fail("a net of the circuit has more than one driver");
    if (net != kUndefinedNet) design.drivers[net].push_back(std::move(driver));
  };
  if (const auto found = known.find(type); found != known.end()) {
    const auto net = [&](const char* pin) {
      return connections.contains(pin) ? nets_in(connections.at(pin)).at(0) : kUndefinedNet;
    };
    const Pins& pins = found->second;
    return drive(net(pins.output), {pins.kind, net(pins.a), net(pins.b), net(pins.control)});
  }
  for (const auto& [pin, bits] : connections.items()) {
    if (cell.value("port_directions", json::object()).value(pin, "") != "output") continue;
    for (const int net : nets_in(bits)) drive(net, {.type = type});
  }
}

void add_names(const std::string& name, const json& wire, FlatDesign& design) {
  if (wire.value("hide_name", 0) != 0) return;
  const std::vector<int> nets = nets_in(wire.at("bits"));
  // Names such as _12_ are made up by programs.
  const bool is_made_up = name.ends_with('_') && name[name.rfind('.') + 1] == '_';
  for (std::size_t bit = 0; bit < nets.size(); ++bit) {
    const std::size_t index =
        wire.value("offset", 0) + (wire.value("upto", 0) != 0 ? nets.size() - 1 - bit : bit);
    const std::string full = nets.size() == 1 ? name : fmt::format("{}[{}]", name, index);
    design.nets.emplace(full, nets[bit]);
    if (!is_made_up && nets[bit] > kOneNet) design.names.emplace(nets[bit], full);
  }
}

FlatDesign design_in(const json& modules) {
  const auto top = std::find_if(modules.begin(), modules.end(), [](const json& module) {
    return module.at("attributes").contains("top");
  });
  if (top == modules.end()) fail<Error>("Yosys wrote no top module");
  FlatDesign design;
  for (const auto& [name, port] : top->at("ports").items()) {
    design.ports.push_back({name, nets_in(port.at("bits")), port.at("direction") == "input",
                            port.value("signed", 0) != 0});
  }
  for (const json& cell : top->at("cells")) add_cell(cell, design);
  for (const auto& [name, wire] : top->at("netnames").items()) add_names(name, wire, design);
  return design;
}

std::optional<Operands> find_by_simulation(const Netlist& condition) {
  Simulator simulator(condition, false);
  std::vector<std::uint8_t> row(std::max(kSlotLanes, 1 << condition.w_bits));
  for (std::uint32_t x = 0; x >> condition.x_bits == 0; ++x) {
    simulator.row(x, row.data());
    const auto found = std::ranges::find(row, 1);
    if (found != row.end()) return Operands{x, static_cast<std::uint32_t>(found - row.begin())};
  }
  return std::nullopt;
}

std::optional<Operands> find_by_sat(const Netlist& condition, Workbench& workbench) {
  run_yosys(netlist_reader(condition, workbench) + "; tee -q -o found sat -set p 1 -show x,w",
            workbench);
  const std::string report = workbench.read("found");
  if (report.find("no model found") != std::string::npos) return std::nullopt;
  const auto value = [&](std::string_view name) {
    const std::size_t at = report.rfind(name);
    std::string_view rest =
        trimmed(std::string_view(report).substr(std::min(at + name.size(), report.size())));
    const auto number = parse_number<std::uint32_t>(take_until(rest, ' '));
    if (at == std::string::npos || !number) fail<Error>("cannot read what Yosys's solver found");
    return *number;
  };
  return Operands{value("\\x "), value("\\w ")};
}

}  // namespace

FlatDesign flatten(std::span<const std::string> readers, Workbench& workbench) {
  workbench.write("mapping.v", kOwnMapping);
  std::string complaint;
  std::string_view advice;
  for (const std::string& reader : readers) {
    // slang writes its errors to the log, which -q would silence.
    const auto failure =
        workbench.attempt(kYosys, {"-Q", "-T", "-p", fmt::format("{}; {}", reader, kFlattening)});
    if (!failure) return design_in(json::parse(workbench.read("design.json")).at("modules"));
    if (failure->find("No such command: read_slang") != std::string::npos) {
      advice =
          "\nThis Yosys lacks the slang front end, which reads more: `conda install -c conda-forge "
          "yosys`.";
    } else if (complaint.empty()) {
      complaint = *failure;
    }
  }
  fail<Error>("Yosys failed:\n{}{}", complaint, advice);
}

void run_yosys(const std::string& script, Workbench& workbench) {
  workbench.run(kYosys, {"-q", "-p", script});
}

std::string netlist_reader(const Netlist& netlist, const Workbench& workbench) {
  const auto name = [&](Literal literal) {
    const int node = node_of(literal);
    const char* sign = is_inverted(literal) ? "~" : "";
    if (node == 0) return fmt::format("1'b{}", literal);
    if (node <= netlist.x_bits) return fmt::format("{}x[{}]", sign, node - 1);
    if (node <= netlist.inputs()) return fmt::format("{}w[{}]", sign, node - 1 - netlist.x_bits);
    return fmt::format("{}_{}_", sign, node);
  };
  std::string text =
      fmt::format("module netlist(input [{}:0] x, input [{}:0] w, output [{}:0] p);\n",
                  netlist.x_bits - 1, netlist.w_bits - 1, netlist.outputs.size() - 1);
  for (int node = netlist.first_gate(); const Gate& gate : netlist.gates) {
    text += fmt::format("wire _{}_ = {} {} {};\n", node++, name(gate.a),
                        gate.kind == GateKind::conjunction ? '&' : '^', name(gate.b));
  }
  for (int bit = 0; const Literal output : netlist.outputs) {
    text += fmt::format("assign p[{}] = {};\n", bit++, name(output));
  }
  return "read_verilog " + workbench.write("netlist.v", text + "endmodule\n");
}

std::optional<Operands> find_operands(const Netlist& condition, Workbench& workbench) {
  if (condition.outputs[0] == kFalse) return std::nullopt;
  if (std::max(condition.x_bits, condition.w_bits) > kMaxTableBits)
    return find_by_sat(condition, workbench);
  return find_by_simulation(condition);
}

}  // namespace anymul::cli
