// The elements of a format: one description, and one coder for host and device.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "anymul/dtype.hpp"
#include "anymul/export.hpp"
#include "core/portable.hpp"

namespace anymul {

inline constexpr std::uint32_t kFloatSign = 0x80000000U;
inline constexpr std::uint32_t kFloatInfinity = 0x7f800000U;
inline constexpr int kFloatFractionBits = 23;
inline constexpr int kFloatBias = 127;

ANYMUL_HD std::uint32_t magnitude_bits(float value) {
  return bit_cast<std::uint32_t>(value) & ~kFloatSign;
}

ANYMUL_HD bool is_nan(float value) { return magnitude_bits(value) > kFloatInfinity; }

ANYMUL_HD float not_a_number() { return bit_cast<float>(0x7fc00000U); }

/// From 2^-127 to 2^127.
ANYMUL_HD float power_of_two(int exponent) {
  return bit_cast<float>(exponent == -kFloatBias ? 1U << (kFloatFractionBits - 1)
                                                 : static_cast<std::uint32_t>(exponent + kFloatBias)
                                                       << kFloatFractionBits);
}

struct ElementFormat {
  enum class Kind : std::uint8_t { none, signed_int, unsigned_int, floating };

  Kind kind = Kind::none;
  std::uint8_t bits = 0;
  /// After the leading one. For a signed integer, those of its largest value.
  std::uint8_t fraction_bits = 0;

  static constexpr ElementFormat floats(int exponent_bits, int fraction_bits) {
    return {Kind::floating, static_cast<std::uint8_t>(1 + exponent_bits + fraction_bits),
            static_cast<std::uint8_t>(fraction_bits)};
  }
  static constexpr ElementFormat integers(int bits, bool is_signed) {
    return {is_signed ? Kind::signed_int : Kind::unsigned_int, static_cast<std::uint8_t>(bits),
            static_cast<std::uint8_t>(bits - (is_signed ? 2 : 1))};
  }
  /// Of fp16, bf16 or fp32.
  static constexpr ElementFormat of(DType type) {
    return type == DType::f16 ? floats(5, 10) : floats(8, type == DType::bf16 ? 7 : 23);
  }
  /// Nothing if `name` is not even like an element's.
  static std::optional<ElementFormat> parse(std::string_view name);

  [[nodiscard]] ANYMUL_EXPORT std::string name() const;
  [[nodiscard]] ANYMUL_HD constexpr bool exists() const { return kind != Kind::none; }
  [[nodiscard]] ANYMUL_HD constexpr bool is_float() const { return kind == Kind::floating; }
  [[nodiscard]] ANYMUL_HD constexpr bool is_unsigned() const { return kind == Kind::unsigned_int; }
  [[nodiscard]] constexpr int exponent_bits() const { return bits - 1 - fraction_bits; }
  /// OCP's FP6 and FP4 have no special values, and its e4m3 has only NaN.
  [[nodiscard]] constexpr bool has_nan() const {
    return is_float() && *this != floats(2, 3) && *this != floats(3, 2) && *this != floats(2, 1);
  }
  [[nodiscard]] constexpr bool has_infinity() const { return has_nan() && *this != floats(4, 3); }
  [[nodiscard]] ANYMUL_EXPORT float largest() const;
  /// What codes are stored in.
  [[nodiscard]] ANYMUL_EXPORT DType code_dtype() const;
  /// The same, but the float type itself where there is one.
  [[nodiscard]] DType storage_dtype() const;

  friend bool operator==(const ElementFormat&, const ElementFormat&) = default;
};

/// Between fp32 and the bit patterns of a float format.
class FloatCoder {
 public:
  FloatCoder() = default;
  explicit FloatCoder(const ElementFormat& format);

  /// Rounds to nearest even and saturates. Keeps NaN and infinity where the format has them;
  /// elsewhere NaN becomes zero.
  [[nodiscard]] ANYMUL_HD std::uint32_t encode(float value) const {
    const std::uint32_t given = magnitude_bits(value);
    const std::uint32_t bits = given < largest_bits_ ? given : largest_bits_;
    const std::uint32_t normal =
        ((bits + below_half_ + (bits >> shift_ & odd_)) >> shift_) - rebias_;
    const std::uint32_t subnormal = bit_cast<std::uint32_t>(bit_cast<float>(bits) + rounder_) -
                                    bit_cast<std::uint32_t>(rounder_);
    std::uint32_t code = bits < least_normal_bits_ ? subnormal : normal;
    if (given >= kFloatInfinity) code = given == kFloatInfinity ? infinity_code_ : nan_code_;
    return bit_cast<std::int32_t>(value) < 0 ? code | sign_ : code;
  }

  [[nodiscard]] ANYMUL_HD float decode(std::uint32_t pattern) const {
    const std::uint32_t code = pattern & (sign_ - 1);
    float value = code < subnormal_codes_ ? static_cast<float>(static_cast<int>(code)) * step_
                                          : bit_cast<float>((code + rebias_) << shift_);
    if (code > largest_code_) {
      value = code == infinity_code_ ? bit_cast<float>(kFloatInfinity) : not_a_number();
    }
    return (pattern & sign_) != 0 ? -value : value;
  }

  [[nodiscard]] float largest() const { return bit_cast<float>(largest_bits_); }

 private:
  int shift_ = 0;  ///< the fraction bits that fp32 has more
  std::uint32_t below_half_ = 0;
  std::uint32_t odd_ = 0;
  std::uint32_t rebias_ = 0;
  std::uint32_t sign_ = 0;
  std::uint32_t largest_code_ = 0;
  std::uint32_t infinity_code_ = 0;  ///< or else the largest
  std::uint32_t nan_code_ = 0;
  std::uint32_t largest_bits_ = 0;
  // With fp32's own exponents, subnormals need no care, and these stay zero.
  std::uint32_t least_normal_bits_ = 0;
  std::uint32_t subnormal_codes_ = 0;
  float step_ = 0;     ///< the least subnormal
  float rounder_ = 0;  ///< its last place is worth one step
};

}  // namespace anymul
