// Builds netlists.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "multiplier/circuits/netlist.hpp"

namespace anymul {

/// Folds constants, and makes each gate once, so a function that is plainly constant is a constant.
class Logic {
 public:
  Logic(int x_bits, int w_bits) : netlist_{x_bits, w_bits} {}

  [[nodiscard]] Literal x(int bit) const { return input_literal(bit); }
  [[nodiscard]] Literal w(int bit) const { return input_literal(netlist_.x_bits + bit); }

  Literal both(Literal a, Literal b);
  Literal either(Literal a, Literal b) { return inverted(both(inverted(a), inverted(b))); }
  Literal differ(Literal a, Literal b);
  Literal choose(Literal condition, Literal if_true, Literal if_false);

  /// With only the gates that `outputs` need, in an order that keeps few values alive.
  [[nodiscard]] Netlist netlist(std::span<const Literal> outputs) const;
  /// Every node so far.
  [[nodiscard]] const Netlist& whole() const { return netlist_; }

 private:
  Literal gate(GateKind kind, Literal a, Literal b);

  Netlist netlist_;
  std::unordered_map<std::uint64_t, Literal> known_;
};

}  // namespace anymul
