// How fast solvers keep a float multiplier's products right over the whole range of fp32.
//
// They scale both operands up, so that no factor is subnormal, and scale the sums back. That leaves
// two differences from the definition. Products below 2^-126 are not flushed to zero, which only a
// tiny sum can show. And overflow, infinities and NaN may give the wrong kind of non-finite sum.
// Such sums are suspect, and are computed again product by product.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <optional>

#include "multiplier/product.hpp"

namespace anymul {

/// Exponents of the scales. A factor may be this much smaller than its operand.
inline constexpr int kXBoost = 12;
inline constexpr int kWBoost = 24;

/// Above this, the products that should have been flushed to zero vanish in the rounding.
inline constexpr float kSmallestTrustedSum = 0x1p-90F;

/// What an operand goes through before it is lifted.
struct Screen {
  /// No product of two operands with this biased exponent overflows.
  static constexpr int kGreatestExponent = 127 + 62;
  static constexpr std::uint32_t kInfinity = 0x7f800000;

  std::uint32_t kept = ~0U;  ///< of the bit pattern
  std::uint32_t addend = 0;  ///< to what is kept

  [[nodiscard]] constexpr Screen boosted(int exponent) const {
    return {kept, addend + (static_cast<std::uint32_t>(exponent) << 23)};
  }

  /// A larger operand becomes infinite, which makes its sums suspect.
  ANYMUL_HD std::uint32_t operator()(float value) const {
    const int exponent = biased_exponent(value);
    if (exponent == 0) return 0;
    return exponent > kGreatestExponent ? kInfinity
                                        : (bit_cast<std::uint32_t>(value) & kept) + addend;
  }
};

/// A logarithmic multiplier adds its operands' bit patterns. Those are what the screens give.
struct Logarithms {
  Screen x;
  Screen w;

  /// Of Mitchell's multiplier and of L-Mul with carry, in the float format.
  static std::optional<Logarithms> of(const Core& core) {
    const bool is_lmul = core.kind == CoreKind::lmul && core.parameters[0] != 0;
    if (core.format != OperandFormat::floating || (!is_lmul && core.kind != CoreKind::mitchell)) {
      return std::nullopt;
    }
    const int dropped = core.x_bits < FLT_MANT_DIG ? FLT_MANT_DIG - core.x_bits : 0;
    const auto offset = static_cast<std::uint32_t>(is_lmul ? core.parameters[1] : 0);
    return Logarithms{{~0U << dropped}, {~0U << dropped, offset << dropped}};
  }
};

}  // namespace anymul
