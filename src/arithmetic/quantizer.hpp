// The one way in which a float becomes an integer code, on host and device.
#pragma once

#include <cmath>
#include <cstdint>

#include "anymul/options.hpp"
#include "core/portable.hpp"

namespace anymul {

/// A `Quantization` without its scale, which may change from call to call.
struct Codes {
  std::int32_t zero_point = 0;
  std::int32_t min = -128;
  std::int32_t max = 127;

  static Codes of(const Quantization& to) { return {to.zero_point, to.min, to.max}; }

  friend bool operator==(const Codes&, const Codes&) = default;
};

/// code = clamp(round_to_even(value / scale) + zero_point, min, max), and `min` for NaN.
///
/// It has no branch and no library call, so compilers vectorise loops over it. It rounds by an
/// addition, since a GPU's own rounding and conversion run at an eighth of the rate.
class Quantizer {
 public:
  ANYMUL_HD Quantizer() : Quantizer({}, 1) {}
  ANYMUL_HD Quantizer(const Codes& codes, float scale)
      : boost_(scale < 0x1p-60F  ? 0x1p60F
               : scale > 0x1p60F ? 0x1p-60F
                                 : 1),
        scale_(scale * boost_),
        reciprocal_(1 / scale_),
        lowest_(static_cast<float>(codes.min - codes.zero_point) * scale_),
        highest_(static_cast<float>(codes.max - codes.zero_point) * scale_),
        offset_(codes.zero_point - bit_cast<std::int32_t>(kRounder)) {}

  ANYMUL_HD std::int32_t operator()(float value) const { return code<kOnDevice>(value); }

  /// A GPU's division branches, so it multiplies by the reciprocal, and corrects the result once.
  template <bool kByReciprocal>
  [[nodiscard]] ANYMUL_HD std::int32_t code(float value) const {
    const float dividend = clamped(value * boost_, lowest_, highest_);
    float quotient = 0;
    if constexpr (kByReciprocal) {
      const float estimate = rounded_product(dividend, reciprocal_);
      quotient = fmaf(fmaf(-estimate, scale_, dividend), reciprocal_, estimate);
    } else {
      quotient = dividend / scale_;
    }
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

}  // namespace anymul
