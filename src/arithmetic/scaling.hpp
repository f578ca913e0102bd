// How the values that share a scale choose it, and then become codes. For host and device.
#pragma once

#include <cmath>
#include <cstdint>

#include "arithmetic/element_format.hpp"
#include "arithmetic/quantizer.hpp"

namespace anymul {

enum class Per : std::uint8_t { none, tensor, row, group };

enum class ScaleRule : std::uint8_t {
  fit,  ///< the largest magnitude becomes the largest element
  // Powers of two, as in MX.
  floor,
  ceil,
  even,
  rceil,
  nvfp4,         ///< an e4m3, under the tensor's scale
  nvfp4_tensor,  ///< that scale
  // The scale is given, and is 1 without a format's own.
  fixed,
  fixed_unless_nan,     ///< so that elements with no NaN of their own cannot hide one
  fixed_unless_special  ///< infinities too
};

struct Scaling {
  Per per = Per::none;
  int group = 0;
  ScaleRule rule = ScaleRule::fit;

  [[nodiscard]] bool by_powers_of_two() const {
    return rule == ScaleRule::floor || rule == ScaleRule::ceil || rule == ScaleRule::even ||
           rule == ScaleRule::rceil;
  }

  friend bool operator==(const Scaling&, const Scaling&) = default;
};

/// The extremes of some values. As integers, floats compare faster and NaN cannot get lost.
struct ValueRange {
  std::int32_t highest = 0;           ///< the bits of the largest value, or of 0
  std::uint32_t lowest = kFloatSign;  ///< those of the most negative one

  ANYMUL_HD void add(const ValueRange& other) {
    highest = highest > other.highest ? highest : other.highest;
    lowest = lowest > other.lowest ? lowest : other.lowest;
  }
  ANYMUL_HD void add(float value) {
    add({bit_cast<std::int32_t>(value), bit_cast<std::uint32_t>(value)});
  }
  [[nodiscard]] ANYMUL_HD float above() const { return bit_cast<float>(highest); }
  [[nodiscard]] ANYMUL_HD float below() const { return bit_cast<float>(lowest & ~kFloatSign); }
  [[nodiscard]] ANYMUL_HD std::uint32_t largest_bits() const {
    const auto positive = static_cast<std::uint32_t>(highest);
    return positive > (lowest & ~kFloatSign) ? positive : lowest & ~kFloatSign;
  }
};

struct BlockScale {
  float scale = 1;
  std::int32_t zero_point = 0;
  float tensor_scale = 1;
};

/// A format's arithmetic, for a block of values at a time.
class BlockCoder {
 public:
  BlockCoder() = default;
  /// `codes` narrows the range of an integer element.
  BlockCoder(const ElementFormat& element, ScaleRule rule, const std::optional<Codes>& codes = {});

  [[nodiscard]] ANYMUL_HD bool looks_at_values() const { return rule_ != ScaleRule::fixed; }

  /// `given` has the scale of a fixed rule, or the tensor's scale.
  [[nodiscard]] ANYMUL_HD BlockScale scale_of(const ValueRange& range, BlockScale given) const {
    const std::uint32_t bits = range.largest_bits();
    const auto most = bit_cast<float>(bits);
    if (rule_ == ScaleRule::fixed) return given;
    if (bits >= kFloatInfinity + (rule_ == ScaleRule::fixed_unless_nan ? 1 : 0)) {
      return {not_a_number(), 0, given.tensor_scale};
    }
    switch (rule_) {
      case ScaleRule::fit:
        return element_.is_unsigned() ? unsigned_scale(range) : BlockScale{or_one(most / largest_)};
      case ScaleRule::floor:
      case ScaleRule::ceil:
      case ScaleRule::even:
      case ScaleRule::rceil:
        return {power_of_two(shared_exponent(bits))};
      case ScaleRule::nvfp4: {
        const float wanted = clamped(most / largest_ / given.tensor_scale, 0x1p-6F, kLargestE4m3);
        // To e4m3's three fraction bits. Within these limits it is a normal number.
        const auto exact = bit_cast<std::uint32_t>(wanted);
        return {bit_cast<float>((exact + 0x7ffff + (exact >> 20 & 1)) & 0xfff00000U), 0,
                given.tensor_scale};
      }
      case ScaleRule::nvfp4_tensor:
        return {or_one(most / (kLargestE4m3 * largest_))};
      default:
        return given;
    }
  }

  [[nodiscard]] bool makes_integers() const { return !element_.is_float(); }
  [[nodiscard]] ANYMUL_HD Quantizer quantizer(const BlockScale& by) const {
    return {{by.zero_point, least_code_, most_code_}, by.scale};
  }

  /// Under a scale that is NaN, every code is 0.
  template <int kCount>
  ANYMUL_HD void encode(const BlockScale& by, const float (&values)[kCount],
                        std::int32_t (&codes)[kCount]) const {
    if (is_nan(by.scale) || is_nan(by.tensor_scale)) {
      for (std::int32_t& code : codes) code = 0;
    } else if (!element_.is_float()) {
      const Quantizer code_of = quantizer(by);
      for (int i = 0; i < kCount; ++i) codes[i] = code_of(values[i]);
    } else {
      // NVFP4 is defined by its reciprocal, unless that overflows. A power of two has an exact one.
      const float reciprocal = 1 / by.tensor_scale / by.scale;
      const bool divides = rule_ == ScaleRule::fit ||
                           magnitude_bits(reciprocal) == kFloatInfinity ||
                           (rule_ != ScaleRule::nvfp4 && !is_power_of_two(by.scale));
      float elements[kCount];
      if (divides) {
        const float scale = rounded_product(by.scale, by.tensor_scale);
        for (int i = 0; i < kCount; ++i)
          elements[i] = values[i] == 0 ? values[i] : values[i] / scale;
      } else {
        for (int i = 0; i < kCount; ++i) elements[i] = rounded_product(values[i], reciprocal);
      }
      for (int i = 0; i < kCount; ++i)
        codes[i] = bit_cast<std::int32_t>(floats_.encode(elements[i]));
    }
  }

  [[nodiscard]] ANYMUL_HD float element(std::int32_t code, std::int32_t zero_point) const {
    return element_.is_float() ? floats_.decode(bit_cast<std::uint32_t>(code))
                               : static_cast<float>(code - zero_point);
  }
  [[nodiscard]] ANYMUL_HD float value(std::int32_t code, const BlockScale& by) const {
    return rounded_product(rounded_product(element(code, by.zero_point), by.scale),
                           by.tensor_scale);
  }

 private:
  static constexpr float kLargestE4m3 = 448;
  static constexpr std::uint32_t kFraction = (1U << kFloatFractionBits) - 1;

  static ANYMUL_HD float or_one(float scale) { return scale == 0 ? 1 : scale; }
  static ANYMUL_HD bool is_power_of_two(float scale) {
    return (bit_cast<std::uint32_t>(scale) & kFraction) == 0;
  }

  [[nodiscard]] ANYMUL_HD BlockScale unsigned_scale(const ValueRange& range) const {
    const float span = range.above() + range.below();
    // Halving is exact for numbers so large that their span overflows.
    const float scale = or_one(magnitude_bits(span) < kFloatInfinity
                                   ? span / largest_
                                   : (range.above() / 2 + range.below() / 2) / largest_ * 2);
    return {scale, Quantizer({0, 0, most_code_}, scale)(range.below())};
  }

  /// `bits` are those of the largest magnitude. A carry out of its fraction adds 1 to its exponent.
  [[nodiscard]] ANYMUL_HD int shared_exponent(std::uint32_t bits) const {
    const auto largest = bit_cast<std::uint32_t>(largest_);
    const std::uint32_t carry = rule_ == ScaleRule::ceil    ? kFraction
                                : rule_ == ScaleRule::rceil ? kFraction - (largest & kFraction)
                                : rule_ == ScaleRule::even
                                    ? (1U << (kFloatFractionBits - 1)) >> element_.fraction_bits
                                    : 0;
    const int exponent = static_cast<int>((bits + carry) >> kFloatFractionBits) -
                         static_cast<int>(largest >> kFloatFractionBits);
    return exponent < -kFloatBias ? -kFloatBias : exponent > kFloatBias ? kFloatBias : exponent;
  }

  ElementFormat element_;
  ScaleRule rule_ = ScaleRule::fixed;
  std::int32_t least_code_ = 0;
  std::int32_t most_code_ = 0;
  float largest_ = 0;
  FloatCoder floats_;
};

inline BlockCoder::BlockCoder(const ElementFormat& element, ScaleRule rule,
                              const std::optional<Codes>& codes)
    : element_(element), rule_(rule), largest_(element.largest()) {
  if (element.is_float()) {
    floats_ = FloatCoder(element);
    return;
  }
  most_code_ = codes ? codes->max : static_cast<std::int32_t>(largest_);
  least_code_ = codes ? codes->min : element.is_unsigned() ? 0 : -most_code_;
}

}  // namespace anymul
