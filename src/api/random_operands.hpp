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
  /// Another for each tensor.
  [[nodiscard]] Tensor pattern(DType dtype, const measure::Distribution& distribution) const;
  /// Repeats `values`, at an address with no more alignment than `spec` promises, since that
  /// changes the speed.
  TensorView place(const TensorSpec& spec, const ConstTensorView& values);

  Problem problem_;
  std::vector<Tensor> tensors_;
  Operands operands_;
  TensorView out_;
};

}  // namespace anymul
