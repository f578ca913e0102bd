// What a design's nets settle to while its inputs hold still.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "import/yosys.hpp"
#include "multiplier/circuits/logic.hpp"

namespace anymul::cli {

/// How many registers lie on the paths from the inputs. There is no path while `least > most`.
struct Stages {
  int least = 1 << 30;
  int most = -1;

  void join(const Stages& other) {
    least = std::min(least, other.least);
    most = std::max(most, other.most);
  }
};

/// A net as two functions of the inputs. As in a simulator, it may be unknown for some of them.
struct Signal {
  Literal level = kFalse;
  Literal is_known = kFalse;
  Stages stages;
};

/// A register passes its input on. A closed latch, a loop and a net without a driver are unknown,
/// so they do harm only where they reach an output.
class SteadyState {
 public:
  SteadyState(const FlatDesign& design, Logic& logic) : design_(design), logic_(logic) {}

  /// `level` is an input of the logic, or a constant.
  void drive(int net, Literal level);
  Signal operator()(int net);

  struct Cause {
    std::string words;
    int undriven_net = kUndefinedNet;  ///< if that is the cause
  };
  // For a net that has been evaluated.
  [[nodiscard]] bool is_unknown(int net, const Operands& operands) const;
  [[nodiscard]] Cause why_unknown(int net, const Operands& operands) const;

  /// The clocks of the registers that have been passed.
  [[nodiscard]] const std::unordered_set<int>& clocks() const { return clocks_; }
  /// Whether anything that has been evaluated needed this net.
  [[nodiscard]] bool has_reached(int net) const { return reached_.contains(net); }

 private:
  /// Nothing if it has to wait for `wanted_`.
  std::optional<Signal> get(int net);
  std::optional<Signal> evaluate(int net);
  std::optional<Signal> evaluate(const Cell& cell);
  std::optional<Signal> conjunction(const Cell& cell, bool is_inverted);
  std::optional<Signal> choice(int control, int if_high, int if_low);

  const FlatDesign& design_;
  Logic& logic_;
  std::unordered_map<int, Signal> settled_{
      {kUndefinedNet, {}}, {kZeroNet, {kFalse, kTrue}}, {kOneNet, {kTrue, kTrue}}};
  std::unordered_set<int> open_;
  std::unordered_set<int> reached_;
  std::unordered_set<int> clocks_;
  int wanted_ = kUndefinedNet;
};

}  // namespace anymul::cli
