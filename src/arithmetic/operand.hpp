// How the elements of x and w become a multiplier's operands.
#pragma once

#include <cmath>
#include <cstdint>

#include "anymul/options.hpp"
#include "core/element.hpp"

namespace anymul {

ANYMUL_HD std::int32_t quantize(float value, const Quantization& to) {
  const float code = rintf(value / to.scale) + static_cast<float>(to.zero_point);
  return static_cast<std::int32_t>(
      fminf(fmaxf(code, static_cast<float>(to.min)), static_cast<float>(to.max)));
}

struct OperandType {
  DType dtype = DType::f32;
  bool quantized = false;  ///< floats that `quantization` turns into codes
  Quantization quantization;

  [[nodiscard]] ANYMUL_HD std::int32_t zero_point() const {
    return quantized ? quantization.zero_point : 0;
  }
  /// The integer code at `index`, before the multiplier masks it.
  [[nodiscard]] ANYMUL_HD std::int32_t code(const void* data, std::int64_t index) const {
    return quantized ? quantize(load_as<float>(data, dtype, index), quantization)
                     : load_as<std::int32_t>(data, dtype, index);
  }
};

}  // namespace anymul
