// What each `MathKind` means to a main loop, in either tier.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu {

template <MathKind kKind>
struct Math {
  using Sum = std::conditional_t<is_integer(kKind), std::int32_t,
                                 std::conditional_t<kKind == MathKind::f64, double, float>>;

  static constexpr bool kMasked = kKind == MathKind::masked_bf16 || kKind == MathKind::masked_tf32;

  static constexpr MathKind kInstruction = is_integer(kKind)                ? MathKind::int8
                                           : kKind == MathKind::masked_bf16 ? MathKind::bf16
                                           : lifts_floats(kKind)            ? MathKind::tf32
                                                                            : kKind;
};

/// 16 rows by 32 bytes: rows 0 to 7 and 8 to 15 of the first half, then of the second.
struct Fragment {
  std::uint32_t words[4];

  template <class Change>
  [[nodiscard]] __device__ __forceinline__ Fragment map(Change change) const {
    return {change(words[0]), change(words[1]), change(words[2]), change(words[3])};
  }

  [[nodiscard]] __device__ __forceinline__ Fragment masked(std::uint32_t mask) const {
    return map([mask](std::uint32_t word) { return word & mask; });
  }

  // Split precision adds high x low, low x high and high x high, in this order.

  [[nodiscard]] __device__ __forceinline__ Fragment high_halves() const {
    return map([](std::uint32_t word) {
      return __float_as_uint(tf32_high_half(__fmul_rn(__uint_as_float(word), kSplitScale)));
    });
  }

  /// These carry any NaN.
  [[nodiscard]] __device__ __forceinline__ Fragment low_halves() const {
    return map([](std::uint32_t word) {
      const float scaled = __fmul_rn(__uint_as_float(word), kSplitScale);
      return __float_as_uint(scaled - tf32_high_half(scaled));
    });
  }
};

/// Only integers have more than one.
template <MathKind kKind>
__device__ __forceinline__ int phase_count(const Work& work) {
  return is_integer(kKind) ? work.schedule.phase_count : 1;
}

/// Moves the sums to the scale of the next phase, or of the result. Integers wrap.
template <MathKind kKind, class Sum, int kCount>
__device__ __forceinline__ void end_phase(Sum (&sums)[kCount], const Phase& phase) {
  const int shift = phase.shift;
  if (is_integer(kKind) && shift == 0) return;
#pragma unroll
  for (Sum& sum : sums) {
    if constexpr (is_integer(kKind)) {
      sum = static_cast<Sum>(static_cast<std::uint32_t>(sum) << shift);
    } else if constexpr (kKind == MathKind::split_tf32) {
      sum *= 1 / (kSplitScale * kSplitScale);
    }
  }
}

/// Where 16-byte vector `vector` of a tile's row `row` lies: the 128-byte swizzle of both tiers.
__device__ __forceinline__ std::uint32_t swizzled(unsigned row, unsigned vector) {
  return row * kChunkBytes + (vector ^ (row % 8)) * kVectorBytes;
}

}  // namespace anymul::gpu
