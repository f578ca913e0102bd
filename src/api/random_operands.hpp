#pragma once

#include <vector>

#include "measure/random.hpp"
#include "measure/timer.hpp"
#include "plan/planner.hpp"

namespace anymul {

/// Random tensors for a problem, on which its candidates are timed.
class RandomOperands {
 public:
  explicit RandomOperands(Problem problem);

  /// The median seconds of a call.
  [[nodiscard]] double time(const Choice& choice, const measure::TimerOptions& options) const;

 private:
  /// At an address with no more alignment than `spec` promises, since that changes the speed.
  TensorView make(const TensorSpec& spec, const measure::Distribution& distribution);

  Problem problem_;
  std::vector<Tensor> tensors_;
  Operands operands_;
  TensorView out_;
};

}  // namespace anymul
