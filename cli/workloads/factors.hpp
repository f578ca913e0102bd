// What a multiplier meets of an operand, for checking results.
#pragma once

#include <optional>

#include "anymul/quantize.hpp"
#include "arithmetic/scaling.hpp"

namespace anymul::cli {

/// One side of a product. It stands for (element - zero_point) * scale.
struct Factor {
  double element = 0;
  double zero_point = 0;
  double scale = 1;
};

/// The factors of a tensor in some format. It is quantised on the CPU, so that a check covers a
/// GPU's quantiser too.
class Factors {
 public:
  Factors(const ConstTensorView& values, const Format& format, const Axes& summed);

  [[nodiscard]] Factor at(const Shape& index) const;

 private:
  Quantized quantized_;
  BlockCoder coder_;
  int group_;
  int group_axis_;
};

}  // namespace anymul::cli
