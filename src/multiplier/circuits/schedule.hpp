// A netlist as steps on a few slots, each of which holds one net for many pairs of operands.
#pragma once

#include <cstdint>
#include <vector>

#include "multiplier/circuits/netlist.hpp"
#include "multiplier/circuits/planes.hpp"

namespace anymul {

/// The slots of a 16-bit multiplier then fit the first cache.
inline constexpr int kSlotWords = 64;
inline constexpr int kSlotLanes = kSlotWords * kPlaneLanes;

/// Bit j of word i is lane `j * kSlotWords + i`.
struct alignas(64) Slot {
  Plane words[kSlotWords];
};

class Schedule {
 public:
  explicit Schedule(const Netlist& netlist);

  /// The inputs come first, and are never overwritten. The outputs follow.
  [[nodiscard]] int slots() const { return slots_; }
  [[nodiscard]] int inputs() const { return inputs_; }
  [[nodiscard]] int outputs() const { return outputs_; }

  /// Inline, so that it is compiled for its caller's instruction set.
  void run(Slot* slots) const {
    for (const Step& step : steps_) {
      const Plane* __restrict a = slots[step.a].words;
      const Plane* __restrict b = slots[step.b].words;
      Plane* __restrict to = slots[step.to].words;
      const auto each = [&](const auto& gate) {
#pragma GCC ivdep
        for (int i = 0; i < kSlotWords; ++i) to[i] = gate(a[i], b[i]);
      };
      const Plane a_flip = step.a_flip;
      const Plane b_flip = step.b_flip;
      if (step.kind == GateKind::conjunction) {
        each([&](Plane p, Plane q) { return (p ^ a_flip) & (q ^ b_flip); });
      } else {
        each([&](Plane p, Plane q) { return p ^ q ^ (a_flip ^ b_flip); });
      }
    }
  }

 private:
  /// `to` is neither `a` nor `b`.
  struct Step {
    GateKind kind;
    int a;
    int b;
    int to;
    Plane a_flip;
    Plane b_flip;
  };

  int inputs_;
  int outputs_;
  int slots_;
  std::vector<Step> steps_;
};

}  // namespace anymul
