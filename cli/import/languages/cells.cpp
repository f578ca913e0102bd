// Library cells come from Liberty files. Those of FreePDK45, which EvoApproxLib's netlists use,
// need none, and Yosys has models of Xilinx's primitives.

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "import/languages/languages.hpp"

namespace anymul::cli {
namespace {

struct Cell {
  std::string_view name;  ///< without its strength, such as X1
  std::string_view inputs;
  std::string_view function;
  bool is_adder = false;  ///< its outputs are YC and YS, not Y
};

constexpr Cell kFreePdk45[] = {
    {"BUF", "A", "A"},
    {"INV", "A", "~A"},
    {"AND2", "A, B", "A & B"},
    {"OR2", "A, B", "A | B"},
    {"XOR2", "A, B", "A ^ B"},
    {"XNOR2", "A, B", "~(A ^ B)"},
    {"NAND2", "A, B", "~(A & B)"},
    {"NOR2", "A, B", "~(A | B)"},
    {"NAND3", "A, B, C", "~(A & B & C)"},
    {"NOR3", "A, B, C", "~(A | B | C)"},
    {"AOI21", "A, B, C", "~(A & B | C)"},
    {"OAI21", "A, B, C", "~((A | B) & C)"},
    {"AOI22", "A, B, C, D", "~(A & B | C & D)"},
    {"OAI22", "A, B, C, D", "~((A | B) & (C | D))"},
    {"MUX2", "A, B, S", "~(S ? A : B)"},
    {"HA", "A, B", "{A & B, A ^ B}", true},
    {"FA", "A, B, C", "{A & B | (A ^ B) & C, A ^ B ^ C}", true},
};

std::string free_pdk_reader(const std::set<std::string>& wanted, const Workbench& workbench) {
  std::string modules;
  for (const Cell& cell : kFreePdk45) {
    for (const int strength : {1, 2, 4, 8}) {
      const std::string name = fmt::format("{}X{}", cell.name, strength);
      if (!wanted.contains(name)) continue;
      modules += fmt::format("module {0}(input {1}, output {2}); assign {{{2}}} = {3}; endmodule\n",
                             name, cell.inputs, cell.is_adder ? "YC, YS" : "Y", cell.function);
    }
  }
  if (modules.empty()) return {};
  return fmt::format("read_verilog {}; ", workbench.write("cells.v", modules));
}

/// The first library that has a cell wins. Only the wanted cells stay, so that a module of the
/// design wins over all.
std::string liberty_reader(const std::set<std::string>& wanted, std::span<const std::string> files,
                           Workbench& workbench) {
  if (wanted.empty() || files.empty()) return {};
  std::string commands;
  for (const std::string& file : files) {
    commands.insert(
        0, fmt::format("read_liberty -overwrite -ignore_miss_func {}; ", workbench.link(file)));
  }
  commands += "delete *";
  for (const std::string& name : wanted) {
    if (is_identifier(name)) commands += fmt::format(" {} %d", name);
  }
  return commands + "; ";
}

bool is_xilinx_primitive(std::string_view name) {
  constexpr std::string_view kFamilies[] = {"LUT", "CARRY", "MUXCY", "XORCY", "MUXF"};
  return std::ranges::any_of(kFamilies,
                             [&](std::string_view start) { return name.starts_with(start); });
}

}  // namespace

std::string cell_reader(const Design& design, Workbench& workbench) {
  const std::set<std::string>& wanted = design.hierarchy.undefined;
  return free_pdk_reader(wanted, workbench) +
         liberty_reader(wanted, design.source.cell_libraries, workbench) +
         (std::ranges::any_of(wanted, is_xilinx_primitive)
              ? "read_verilog -defer +/xilinx/cells_sim.v; "
              : "");
}

}  // namespace anymul::cli
