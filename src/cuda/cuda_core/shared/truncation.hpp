// The part of a product that the truncated core drops, as a dot product of twelve bytes.
//
// The bits a_i * b_j with i + j < 12 form a triangle. One rectangle (i < 5, j < 8), the seven rows
// i >= 5 and the four columns j >= 8 cover it, and each is a product of two bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "core/portable.hpp"
#include "multiplier/core.hpp"

namespace anymul::gpu {

inline constexpr int kDroppedColumns = 12;

using DroppedFactors = std::array<std::uint8_t, kDroppedColumns>;

ANYMUL_HD DroppedFactors dropped_x_factors(std::uint32_t a) {
  DroppedFactors factors{};
  factors[0] = a & 31U;
  for (int i = 5; i < 12; ++i) factors[i - 4] = ((a >> i) & 1U) << 5;
  for (int j = 8; j < 12; ++j) factors[j] = (a << (j - 7)) & 31U;
  return factors;
}

ANYMUL_HD DroppedFactors dropped_w_factors(std::uint32_t b) {
  DroppedFactors factors{};
  factors[0] = b & 255U;
  for (int i = 5; i < 12; ++i) factors[i - 4] = (b << (i - 5)) & 127U;
  for (int j = 8; j < 12; ++j) factors[j] = ((b >> j) & 1U) << 7;
  return factors;
}

/// A truncated float multiplier that drops at most `kDroppedColumns` of fp32's own columns.
struct ShortCut {
  int frac;
  int cut;

  static std::optional<ShortCut> of(const Core& core) {
    if (core.kind != CoreKind::trunc || core.format != OperandFormat::floating) return {};
    // Beyond 24 bits a significand has only zeros, and so have the columns that they fill.
    const int frac = std::min(core.x_bits, 24);
    const int cut = std::max(0, core.parameters[0] - 2 * (core.x_bits - frac));
    if (cut > kDroppedColumns) return {};
    return ShortCut{frac, cut};
  }
};

}  // namespace anymul::gpu
