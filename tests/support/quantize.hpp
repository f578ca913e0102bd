#pragma once

#include <cmath>
#include <cstdint>

#include "anymul/options.hpp"

namespace anymul::test {

/// The formula of the docs, word for word.
inline std::int32_t quantize(float value, const Quantization& to) {
  const float code = std::rint(value / to.scale) + static_cast<float>(to.zero_point);
  return static_cast<std::int32_t>(
      std::fmin(std::fmax(code, static_cast<float>(to.min)), static_cast<float>(to.max)));
}

}  // namespace anymul::test
