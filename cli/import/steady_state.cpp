#include "import/steady_state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/fail.hpp"

namespace anymul::cli {
namespace {

using enum Cell::Kind;

bool is_constant(const Signal& signal, Literal level) {
  return signal.is_known == kTrue && signal.level == level;
}

Stages joined(Stages stages, const Stages& other) {
  stages.join(other);
  return stages;
}

/// The value of every node for one pair of operands.
class Levels {
 public:
  Levels(const Netlist& netlist, const Operands& operands) {
    for (int bit = 0; bit < netlist.x_bits; ++bit) nodes_.push_back((operands.x >> bit & 1) != 0);
    for (int bit = 0; bit < netlist.w_bits; ++bit) nodes_.push_back((operands.w >> bit & 1) != 0);
    for (const Gate& gate : netlist.gates) {
      const bool a = (*this)[gate.a];
      const bool b = (*this)[gate.b];
      nodes_.push_back(gate.kind == GateKind::conjunction ? a && b : a != b);
    }
  }

  bool operator[](Literal literal) const {
    return nodes_[node_of(literal)] != is_inverted(literal);
  }

 private:
  std::vector<bool> nodes_{false};
};

}  // namespace

void SteadyState::drive(int net, Literal level) {
  if (settled_.contains(net) || design_.drivers.contains(net)) {
    fail("the input {} has more than one driver",
         design_.names.contains(net) ? design_.names.at(net) : "of the circuit");
  }
  settled_[net] = {level, kTrue, node_of(level) == 0 ? Stages{} : Stages{0, 0}};
}

// Paths can be far deeper than a thread's stack.
Signal SteadyState::operator()(int net) {
  for (std::vector path{net}; !settled_.contains(net);) {
    open_.insert(path.back());
    std::optional<Signal> signal = evaluate(path.back());
    if (!signal) {
      path.push_back(wanted_);
      continue;
    }
    if (node_of(signal->level) == 0) signal->stages = {};
    settled_[path.back()] = *signal;
    open_.erase(path.back());
    path.pop_back();
  }
  reached_.insert(net);
  return settled_.at(net);
}

std::optional<Signal> SteadyState::get(int net) {
  reached_.insert(net);
  if (const auto found = settled_.find(net); found != settled_.end()) return found->second;
  if (open_.contains(net)) return Signal{};
  wanted_ = net;
  return std::nullopt;
}

std::optional<Signal> SteadyState::evaluate(int net) {
  const auto drivers = design_.drivers.find(net);
  if (drivers == design_.drivers.end()) return Signal{};
  std::optional<Signal> resolved;
  for (const Cell& cell : drivers->second) {
    const auto signal = evaluate(cell);
    if (!signal) return std::nullopt;
    if (!resolved) {
      resolved = signal;
      continue;
    }
    const Literal agree = inverted(logic_.differ(resolved->level, signal->level));
    resolved->is_known = logic_.both(logic_.both(resolved->is_known, signal->is_known), agree);
    resolved->stages.join(signal->stages);
  }
  return resolved;
}

std::optional<Signal> SteadyState::evaluate(const Cell& cell) {
  if (cell.kind == other) return Signal{};
  if (cell.kind == Cell::Kind::conjunction || cell.kind == disjunction) {
    return conjunction(cell, cell.kind == disjunction);
  }
  if (cell.kind == multiplexer) return choice(cell.control, cell.b, cell.a);
  if (cell.kind == latch) return choice(cell.control, cell.a, kUndefinedNet);
  if (cell.kind == low_latch) return choice(cell.control, kUndefinedNet, cell.a);

  std::optional<Signal> a = get(cell.a);
  if (!a) return std::nullopt;
  if (cell.kind == inverter) a->level = inverted(a->level);
  if (cell.kind == flip_flop) {
    if (cell.control != kUndefinedNet) clocks_.insert(cell.control);
    if (a->stages.most >= 0) a->stages = {a->stages.least + 1, a->stages.most + 1};
  }
  if (cell.kind != exclusive_or) return a;
  const auto b = get(cell.b);
  if (!b) return std::nullopt;
  return Signal{logic_.differ(a->level, b->level), logic_.both(a->is_known, b->is_known),
                joined(a->stages, b->stages)};
}

std::optional<Signal> SteadyState::conjunction(const Cell& cell, bool is_inverted) {
  const Literal flip = is_inverted ? 1 : 0;
  const auto a = get(cell.a);
  if (!a || is_constant(*a, flip)) return a;
  const auto b = get(cell.b);
  if (!b || is_constant(*b, flip)) return b;
  const auto decides = [&](const Signal& one) {
    return logic_.both(one.is_known, inverted(one.level ^ flip));
  };
  Literal is_known = logic_.both(a->is_known, b->is_known);
  if (is_known != kTrue) {
    for (const Signal& one : {*a, *b}) is_known = logic_.either(is_known, decides(one));
  }
  return Signal{logic_.both(a->level ^ flip, b->level ^ flip) ^ flip, is_known,
                joined(a->stages, b->stages)};
}

std::optional<Signal> SteadyState::choice(int control, int if_high, int if_low) {
  const auto select = get(control);
  if (!select) return std::nullopt;
  if (is_constant(*select, kTrue)) return get(if_high);
  if (is_constant(*select, kFalse)) return get(if_low);
  const auto high = get(if_high);
  const auto low = high ? get(if_low) : std::nullopt;
  if (!low) return std::nullopt;

  Literal is_known = logic_.choose(select->level, high->is_known, low->is_known);
  if (select->is_known != kTrue) {
    const Literal agree = inverted(logic_.differ(high->level, low->level));
    is_known = logic_.choose(select->is_known, is_known,
                             logic_.both(agree, logic_.both(high->is_known, low->is_known)));
  }
  // A side that is never known needs no gates.
  const Literal level = low->is_known == kFalse ? high->level
                        : high->is_known == kFalse
                            ? low->level
                            : logic_.choose(select->level, high->level, low->level);
  return Signal{level, is_known, joined(select->stages, joined(high->stages, low->stages))};
}

bool SteadyState::is_unknown(int net, const Operands& operands) const {
  return !Levels(logic_.whole(), operands)[settled_.at(net).is_known];
}

SteadyState::Cause SteadyState::why_unknown(int net, const Operands& operands) const {
  const Levels levels(logic_.whole(), operands);
  const auto is_unknown = [&](int some) {
    const auto found = settled_.find(some);
    return found != settled_.end() && !levels[found->second.is_known];
  };
  std::vector<int> path;
  // The name that is nearest to the end of the path.
  const auto name = [&] {
    const auto named = std::find_if(path.rbegin(), path.rend(),
                                    [&](int some) { return design_.names.contains(some); });
    return named != path.rend() ? design_.names.at(*named) : "a signal";
  };
  const auto loop_from = [&](std::span<const int> loop) -> Cause {
    const bool has_register = std::ranges::any_of(
        loop, [&](int some) { return design_.drivers.at(some)[0].kind == flip_flop; });
    return {has_register
                ? fmt::format("{} is a register with feedback, or one that holds its value", name())
                : fmt::format("{} lies on a loop, or is a latch", name())};
  };
  for (std::unordered_set<int> seen; seen.insert(net).second;) {
    if (net == kUndefinedNet) return {fmt::format("{} is x or z, or out of range", name())};
    path.push_back(net);
    if (!design_.drivers.contains(net)) return {fmt::format("{} has no driver", name()), net};
    if (design_.drivers.at(net).size() > 1)
      return {fmt::format("{} has more than one driver", name())};
    const Cell& cell = design_.drivers.at(net)[0];
    if (cell.kind == other)
      return {fmt::format("{} comes from a {} cell, which is not plain logic", name(), cell.type)};

    std::vector inputs{cell.a};
    if (cell.kind == Cell::Kind::conjunction || cell.kind == disjunction ||
        cell.kind == exclusive_or) {
      inputs.push_back(cell.b);
    } else if (cell.kind == multiplexer || cell.kind == latch || cell.kind == low_latch) {
      const bool is_high = levels[settled_.at(cell.control).level];
      if (is_unknown(cell.control)) {
        inputs = {cell.control};
      } else if (cell.kind == multiplexer) {
        inputs = {is_high ? cell.b : cell.a};
      } else if (is_high != (cell.kind == latch)) {
        return {fmt::format("{} is a latch, which nothing assigns then", name())};
      }
    }
    const auto next = std::ranges::find_if(inputs, is_unknown);
    // With none, an input was unknown only while its own loop was open.
    if (next == inputs.end()) return loop_from(std::span(path).last(1));
    net = *next;
  }
  return loop_from({std::ranges::find(path, net), path.end()});
}

}  // namespace anymul::cli
