// Bit slicing, for host and device. A plane is a word that holds the same bit of 32 numbers.
#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace anymul {

using Plane = std::uint32_t;
inline constexpr int kPlaneLanes = 32;

namespace detail {

template <int kShift, int kWords>
ANYMUL_HD void exchange_blocks(Plane (&rows)[kPlaneLanes][kWords]) {
  constexpr Plane kLowBlocks = ~Plane{0} / ((Plane{1} << kShift) + 1);
  for (int pair = 0; pair < kPlaneLanes / 2; ++pair) {
    const int row = pair / kShift * 2 * kShift + pair % kShift;
    for (int word = 0; word < kWords; ++word) {
      const Plane changed = ((rows[row][word] >> kShift) ^ rows[row + kShift][word]) & kLowBlocks;
      rows[row][word] ^= changed << kShift;
      rows[row + kShift][word] ^= changed;
    }
  }
  if constexpr (kShift > 1) exchange_blocks<kShift / 2>(rows);
}

}  // namespace detail

/// Turns 32 numbers into their planes, or back, in each column of `rows`.
template <int kWords>
ANYMUL_HD void transpose_bits(Plane (&rows)[kPlaneLanes][kWords]) {
  detail::exchange_blocks<kPlaneLanes / 2>(rows);
}

}  // namespace anymul
