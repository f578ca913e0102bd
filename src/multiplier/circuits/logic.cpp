#include "multiplier/circuits/logic.hpp"

#include <utility>

namespace anymul {

Literal Logic::gate(GateKind kind, Literal a, Literal b) {
  const std::uint64_t key = static_cast<std::uint64_t>(a) << 32 |
                            static_cast<std::uint64_t>(b) << 1 | static_cast<std::uint64_t>(kind);
  const Literal next = 2 * (netlist_.first_gate() + static_cast<int>(netlist_.gates.size()));
  const auto [found, is_new] = known_.emplace(key, next);
  if (is_new) netlist_.gates.push_back({kind, a, b});
  return found->second;
}

Literal Logic::both(Literal a, Literal b) {
  if (a > b) std::swap(a, b);
  if (a == kFalse || a == inverted(b)) return kFalse;
  if (a == kTrue || a == b) return b;
  return gate(GateKind::conjunction, a, b);
}

Literal Logic::differ(Literal a, Literal b) {
  if (a > b) std::swap(a, b);
  if (node_of(a) == 0) return a ^ b;
  const Literal parity = (a ^ b) & 1;
  if (node_of(a) == node_of(b)) return parity;
  return gate(GateKind::exclusive_or, a & ~1, b & ~1) ^ parity;
}

Literal Logic::choose(Literal condition, Literal if_true, Literal if_false) {
  if (if_true == if_false) return if_true;
  if (if_true == inverted(if_false)) return differ(condition, if_false);
  if (if_true == kTrue) return either(condition, if_false);
  if (if_false == kTrue) return either(inverted(condition), if_true);
  const Literal taken = both(condition, if_true);
  return either(taken, both(inverted(condition), if_false));
}

Netlist Logic::netlist(std::span<const Literal> outputs) const {
  constexpr Literal kUnplaced = -1;
  const int first = netlist_.first_gate();
  std::vector<Literal> placed(first + netlist_.gates.size(), kUnplaced);
  for (int node = 0; node < first; ++node) placed[node] = 2 * node;
  const auto is_placed = [&](Literal literal) { return placed[node_of(literal)] != kUnplaced; };
  const auto moved = [&](Literal literal) { return placed[node_of(literal)] ^ (literal & 1); };

  Netlist result{netlist_.x_bits, netlist_.w_bits};
  for (const Literal output : outputs) {
    for (std::vector path{output}; !is_placed(output);) {
      const Gate& gate = netlist_.gates[node_of(path.back()) - first];
      if (!is_placed(gate.a) || !is_placed(gate.b)) {
        path.push_back(is_placed(gate.b) ? gate.a : gate.b);
        continue;
      }
      placed[node_of(path.back())] = 2 * (first + static_cast<int>(result.gates.size()));
      result.gates.push_back({gate.kind, moved(gate.a), moved(gate.b)});
      path.pop_back();
    }
    result.outputs.push_back(moved(output));
  }
  return result;
}

}  // namespace anymul
