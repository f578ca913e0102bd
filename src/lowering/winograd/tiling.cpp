#include "lowering/winograd/tiling.hpp"

namespace anymul::winograd {

std::string obstacle(const Task& task) {
  if (task.arithmetic != Arithmetic::exact_float) {
    return "Winograd needs the exact multiplier on floats";
  }
  if (task.x.dtype == DType::f64) return "Winograd has fp32 accuracy, and the operands are float64";
  if (task.precision == Precision::ordered) return "Winograd cannot keep the order of the sums";
  for (const Axis& axis : {task.geometry.rows, task.geometry.columns}) {
    if (axis.taps != kTaps) return "Winograd needs 3x3 filters";
    if (axis.stride != 1 || axis.dilation != 1) return "Winograd needs stride and dilation 1";
  }
  return {};
}

}  // namespace anymul::winograd
