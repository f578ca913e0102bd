// One product in each operand format, for host and device.
//
// `core` is a function object from `visit_core`, so that a loop pays for the choice of core once.
#pragma once

#include <cmath>
#include <cstdint>

#include "anymul/multiplier.hpp"
#include "core/portable.hpp"
#include "multiplier/core.hpp"

namespace anymul {

/// The code that a core of `bits` bits takes `raw` for: masked, and with its sign restored.
ANYMUL_HD std::int32_t masked_code(OperandFormat format, int bits, std::int32_t raw) {
  if (format == OperandFormat::native) return raw;
  const auto pattern = static_cast<std::uint32_t>(raw);
  const std::uint32_t mask = (1U << bits) - 1;
  if (format == OperandFormat::signed_int) {
    return static_cast<std::int32_t>(pattern << (32 - bits)) >> (32 - bits);
  }
  if (format == OperandFormat::sign_magnitude && raw < 0) {
    return -static_cast<std::int32_t>((0 - pattern) & mask);
  }
  return static_cast<std::int32_t>(pattern & mask);
}

/// x and w are masked codes.
template <class CoreFunction>
ANYMUL_HD std::int64_t integer_product(const Core& shape, const CoreFunction& core, std::int32_t x,
                                       std::int32_t w) {
  if (shape.format == OperandFormat::sign_magnitude) {
    const auto magnitude = static_cast<std::int64_t>(core(
        static_cast<std::uint32_t>(x < 0 ? -x : x), static_cast<std::uint32_t>(w < 0 ? -w : w)));
    return (x < 0) != (w < 0) ? -magnitude : magnitude;
  }
  return static_cast<std::int64_t>(
      core(static_cast<std::uint32_t>(x) & ((1U << shape.x_bits) - 1),
           static_cast<std::uint32_t>(w) & ((1U << shape.w_bits) - 1)));
}

ANYMUL_HD int biased_exponent(float value) {
  return static_cast<int>((bit_cast<std::uint32_t>(value) >> 23) & 0xff);
}

/// The top `frac` bits of a normal number's significand, the leading one among them.
ANYMUL_HD std::uint32_t significand(float value, int frac) {
  return ((bit_cast<std::uint32_t>(value) << 8) | 0x80000000U) >> (32 - frac);
}

ANYMUL_HD float flush_subnormal(float value) {
  return biased_exponent(value) == 0 ? copysignf(0, value) : value;
}

/// `magnitude * 2^exponent` rounded to the nearest fp32; zero if that is below 2^-126.
template <class Magnitude>
ANYMUL_HD float scale_and_round(Magnitude magnitude, int exponent) {
  const auto rounded = static_cast<float>(magnitude);
  const int biased = biased_exponent(rounded) + exponent;
  if (magnitude == 0 || biased <= 0) return 0;
  if (biased >= 0xff) return bit_cast<float>(0x7f800000U);
  return bit_cast<float>((bit_cast<std::uint32_t>(rounded) & 0x7fffffU) |
                         (static_cast<std::uint32_t>(biased) << 23));
}

/// `shape` gives `x_bits` and `w_bits`.
template <class Shape, class CoreFunction>
ANYMUL_HD float float_product(const Shape& shape, const CoreFunction& core, float x, float w) {
  const int x_exponent = biased_exponent(x);
  const int w_exponent = biased_exponent(w);
  if (x_exponent == 0 || w_exponent == 0 || x_exponent == 0xff || w_exponent == 0xff) {
    return rounded_product(flush_subnormal(x), flush_subnormal(w));
  }
  const float magnitude =
      scale_and_round(core(significand(x, shape.x_bits), significand(w, shape.w_bits)),
                      x_exponent + w_exponent - 2 * 126 - shape.x_bits - shape.w_bits);
  const std::uint32_t sign =
      (bit_cast<std::uint32_t>(x) ^ bit_cast<std::uint32_t>(w)) & 0x80000000U;
  return bit_cast<float>(bit_cast<std::uint32_t>(magnitude) | sign);
}

}  // namespace anymul
