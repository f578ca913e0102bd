#pragma once

#include <cmath>
#include <cstdint>

#include "anymul/options.hpp"
#include "core/portable.hpp"

namespace anymul::gpu {

/// Gives the codes of `quantize` in eight plain instructions. A GPU's division branches, and its
/// rounding and conversion run at an eighth of the rate.
class Quantizer {
 public:
  explicit Quantizer(const Quantization& to)
      : boost_(to.scale < 0x1p-60F  ? 0x1p60F
               : to.scale > 0x1p60F ? 0x1p-60F
                                    : 1),
        scale_(to.scale * boost_),
        reciprocal_(1 / scale_),
        lowest_(static_cast<float>(to.min - to.zero_point) * scale_),
        highest_(static_cast<float>(to.max - to.zero_point) * scale_),
        offset_(to.zero_point - bit_cast<std::int32_t>(kRounder)) {}

  ANYMUL_HD std::int32_t operator()(float value) const {
    const float clamped = fminf(fmaxf(value * boost_, lowest_), highest_);
    // One correction makes this the correctly rounded quotient.
    const float estimate = rounded_product(clamped, reciprocal_);
    const float quotient = fmaf(fmaf(-estimate, scale_, clamped), reciprocal_, estimate);
    return bit_cast<std::int32_t>(quotient + kRounder) + offset_;
  }

 private:
  /// Its last place is worth one.
  static constexpr float kRounder = 0x1.8p23F;

  float boost_;  ///< keeps extreme scales away from overflow and underflow
  float scale_;
  float reciprocal_;
  float lowest_;
  float highest_;
  std::int32_t offset_;
};

}  // namespace anymul::gpu
