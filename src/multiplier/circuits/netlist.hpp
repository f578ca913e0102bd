// A multiplier as gates of two inputs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "multiplier/core.hpp"

namespace anymul {

/// Twice a node's number, plus one if it is inverted. Node 0 is false, and the inputs follow.
using Literal = std::int32_t;

inline constexpr Literal kFalse = 0;
inline constexpr Literal kTrue = 1;

constexpr Literal inverted(Literal literal) { return literal ^ 1; }
constexpr bool is_inverted(Literal literal) { return (literal & 1) != 0; }
constexpr int node_of(Literal literal) { return literal >> 1; }
constexpr Literal input_literal(int index) { return 2 * (1 + index); }

/// Saved files hold these numbers.
enum class GateKind : std::int32_t { conjunction = 0, exclusive_or = 1 };

struct Gate {
  GateKind kind = GateKind::conjunction;
  Literal a = kFalse;
  Literal b = kFalse;
};

/// The inputs are x's bits and then w's, the lowest first. The gates are the nodes after them, and
/// each reads only earlier ones.
struct Netlist {
  int x_bits = 0;
  int w_bits = 0;
  std::vector<Gate> gates;
  /// The lowest first. In the signed format the last is the sign.
  std::vector<Literal> outputs;

  [[nodiscard]] int inputs() const { return x_bits + w_bits; }
  [[nodiscard]] int first_gate() const { return 1 + inputs(); }
  [[nodiscard]] Netlist swapped() const;

  /// Of a core of that kind.
  static Netlist of(const Core& core);
};

/// Throws unless the netlist is well formed, and within the limits.
Multiplier multiplier_from_netlist(const Netlist& netlist, OperandFormat format);

}  // namespace anymul
