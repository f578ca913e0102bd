// From a circuit's files to the gates between its operands and its product.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "import/languages/languages.hpp"
#include "import/ports.hpp"
#include "import/source.hpp"
#include "import/steady_state.hpp"
#include "multiplier/circuits/simulator.hpp"
#include "multiplier/files/file_kind.hpp"

namespace anymul::cli {
namespace {

std::vector<std::string> readers_of(const Design& design, Workbench& workbench) {
  switch (file_kind(design.source.files[0])) {
    case FileKind::vhdl:
      return {vhdl_reader(design, workbench)};
    case FileKind::blif:
      return {blif_reader(design, workbench)};
    default:
      return verilog_readers(design, workbench);
  }
}

void drive_ties(const Roles& roles, SteadyState& state) {
  for (const auto& [port, value] : roles.ties) {
    for (int bit = 0; bit < port.bits(); ++bit) {
      state.drive(port.nets[bit], (value >> std::min(bit, 63) & 1) != 0 ? kTrue : kFalse);
    }
  }
}

[[noreturn]] void fail_as_left_over(const Port& port, const Source& source) {
  fail("the input {0} is left over; tie it with --set {0}=VALUE{1}", port.name,
       source.is_adder && port.bits() == 1 ? ", or call a carry input cin" : "");
}

/// The one input that clocks the registers at `clock_nets`, perhaps through gates that are tied
/// open.
std::string find_clock(const FlatDesign& design, const Roles& roles,
                       const std::unordered_set<int>& clock_nets, const Source& source) {
  Logic logic(static_cast<int>(roles.others.size()), 0);
  SteadyState state(design, logic);
  drive_ties(roles, state);
  for (int index = 0; const Port& port : roles.others) {
    if (port.bits() == 1) state.drive(port.nets[0], logic.x(index));
    ++index;
  }
  std::set<std::string> clocks;
  for (const int net : clock_nets) {
    const Signal clock = state(net);
    const int index = node_of(clock.level) - 1;
    if (clock.is_known == kTrue && index >= 0 && index < std::ssize(roles.others)) {
      clocks.insert(roles.others[index].name);
      continue;
    }
    std::vector<std::string> gating;
    for (const Port& port : roles.others) {
      if (state.has_reached(port.nets[0])) gating.push_back(port.name);
    }
    if (gating.size() > 1) {
      fail(
          "the clock is made from the inputs {}; tie all but the clock itself with --set "
          "NAME=VALUE",
          fmt::join(gating, ", "));
    }
    fail("a register of the {} has a clock that is tied, divided or gated by data: {}",
         source.noun(), design.names.contains(net) ? design.names.at(net) : "it has no name");
  }
  if (clocks.size() > 1) fail("the design has several clocks: {}", fmt::join(clocks, ", "));
  return clocks.empty() ? "" : *clocks.begin();
}

class Product {
 public:
  Product(const FlatDesign& design, const Roles& roles, const Source& source)
      : design_(design),
        roles_(roles),
        source_(source),
        logic_(roles.x.bits(), roles.w.bits()),
        state_(design, logic_) {
    for (int bit = 0; bit < roles.x.bits(); ++bit) state_.drive(roles.x.nets[bit], logic_.x(bit));
    for (int bit = 0; bit < roles.w.bits(); ++bit) state_.drive(roles.w.nets[bit], logic_.w(bit));
    drive_ties(roles, state_);
    for (const int net : roles.product.nets) bits_.push_back(state_(net));
  }

  /// Throws unless every bit is known for every pair of operands.
  void check(Workbench& workbench) {
    clock_ = find_clock(design_, roles_, state_.clocks(), source_);
    for (const Port& port : roles_.others) {
      const auto is_needed = [&](int net) { return state_.has_reached(net); };
      if (port.name != clock_ && std::ranges::any_of(port.nets, is_needed))
        fail_as_left_over(port, source_);
    }
    Literal any = kFalse;
    const Literal matters = source_.has_significands ? logic_.both(logic_.x(roles_.x.bits() - 1),
                                                                   logic_.w(roles_.w.bits() - 1))
                                                     : kTrue;
    for (const Signal& bit : bits_) any = logic_.either(any, inverted(bit.is_known));
    any = logic_.both(any, matters);
    if (const auto operands = find_operands(logic_.netlist(std::span(&any, 1)), workbench))
      explain(*operands);
  }

  [[nodiscard]] Netlist netlist() const {
    std::vector<Literal> levels;
    for (const Signal& bit : bits_) levels.push_back(bit.level);
    if (!roles_.ties.empty() &&
        std::ranges::all_of(levels, [](Literal level) { return node_of(level) == 0; })) {
      fail("with its inputs tied so, {} is a constant; is a reset held, or an enable off?",
           roles_.product.name);
    }
    return logic_.netlist(levels);
  }

  /// Empty without registers.
  [[nodiscard]] std::string timing() const {
    Stages stages;
    for (const Signal& bit : bits_) stages.join(bit.stages);
    if (stages.most <= 0) return {};
    return fmt::format("; {}the latency is {} cycle{}{}",
                       clock_.empty() ? "" : fmt::format("{} is the clock, and ", clock_),
                       stages.most, stages.most == 1 ? "" : "s",
                       stages.least == stages.most
                           ? ""
                           : ", with the operands held for as long, since some paths are shorter");
  }

 private:
  [[noreturn]] void explain(const Operands& operands) const {
    int bit = 0;
    while (!state_.is_unknown(roles_.product.nets.at(bit), operands)) ++bit;
    const auto [words, undriven] = state_.why_unknown(roles_.product.nets[bit], operands);
    const bool is_clock = std::ranges::any_of(
        roles_.others, [net = undriven](const Port& port) { return port.nets[0] == net; });
    fail("bit {} of {} is unknown when {} is {} and {} is {}: {}", bit, roles_.product.name,
         roles_.x.name, operands.x, roles_.w.name, operands.w,
         is_clock ? fmt::format("it depends on the level of the clock {}", clock_) : words);
  }

  const FlatDesign& design_;
  const Roles& roles_;
  const Source& source_;
  Logic logic_;
  SteadyState state_;
  std::vector<Signal> bits_;
  std::string clock_;
};

std::string in_words(const Roles& roles, const Source& source) {
  std::string words =
      source.is_adder
          ? fmt::format("the running sum is {}, the product is {}, and the result is {}",
                        roles.x.name, roles.w.name, roles.product.name)
          : fmt::format("x is {}, w is {}, and the product is {}", roles.x.name, roles.w.name,
                        roles.product.name);
  for (const auto& [port, value] : roles.ties)
    words += fmt::format("; {} is held at {}", port.name, value);
  return words;
}

std::vector<std::int64_t> truth_table(const Netlist& netlist) {
  Simulator simulator(netlist, false);
  const std::size_t entries = std::size_t{1} << netlist.inputs();
  std::vector<std::int64_t> table(entries + kSlotLanes);
  for (std::uint32_t x = 0; x >> netlist.x_bits == 0; ++x)
    simulator.row(x, &table[std::size_t{x} << netlist.w_bits]);
  table.resize(entries);
  return table;
}

}  // namespace

Evaluated evaluate_circuit(const Source& source, Workbench& workbench) {
  const Hierarchy hierarchy = find_hierarchy(source);
  Design design{source, hierarchy};
  std::vector<Setting> ties;
  for (const Setting& setting : source.settings) {
    const bool is_parameter = hierarchy.top.parameters.contains(source.spelt(setting.name));
    (is_parameter ? design.parameters : ties).push_back(setting);
  }
  const FlatDesign flat = flatten(readers_of(design, workbench), workbench);
  const Roles roles = assign_roles(flat.ports, hierarchy, ties, source);
  Product product(flat, roles, source);
  product.check(workbench);

  Evaluated evaluated{hierarchy.top.name,
                      in_words(roles, source) + product.timing(),
                      {.kind = "a circuit",
                       .widths = {roles.x.bits(), roles.w.bits()},
                       .element_bits = roles.product.bits(),
                       .has_signed_ports = roles.x.is_signed,
                       .usual_signed_indexing = Indexing::twos_complement},
                      product.netlist()};
  std::vector<std::string> found;
  for (const std::filesystem::path& file : hierarchy.found) found.push_back(file.filename());
  if (!found.empty())
    evaluated.operands += fmt::format("; it also uses {}", fmt::join(found, ", "));
  if (!evaluated.is_wide()) evaluated.table.values = truth_table(*evaluated.netlist);
  return evaluated;
}

}  // namespace anymul::cli
