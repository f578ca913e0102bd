// What each `MathKind` means to a main loop, in either tier.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/common/ptx.cuh"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu {

template <MathKind kKind>
struct Math {
  using Sum = std::conditional_t<is_integer(kKind), std::int32_t,
                                 std::conditional_t<kKind == MathKind::f64, double, float>>;

  static constexpr MathKind kInstruction =
      is_integer(kKind)                                                 ? MathKind::int8
      : kKind == MathKind::masked_bf16 || kKind == MathKind::added_bf16 ? MathKind::bf16
      : may_need_repair(kKind)                                          ? MathKind::tf32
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

  /// Each code becomes a whole register: its four factors in `table`. Step s takes byte s of each
  /// word of codes, and w is packed in the same order.
  [[nodiscard]] __device__ __forceinline__ Fragment looked_up(std::uint32_t table, int step) const {
    return map([=](std::uint32_t word) {
      return load_shared(__dp4a(word, std::uint32_t{kTermsPerLookUp} << 8 * step, table));
    });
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

/// The tile of a block that takes only one, worked out anew: a full loop has no registers to keep
/// it.
__device__ __forceinline__ Tile tile_again(const Work& work) {
  int index = static_cast<int>(blockIdx.x);
  asm volatile("" : "+r"(index));
  return work.tiling.tile(index, 0);
}

/// By all threads of the block.
__device__ __forceinline__ void copy_look_up_tables(const Work& work, std::byte* to) {
  const int count = work.schedule.phase_count * (kLookUpTableBytes / kVectorBytes);
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    reinterpret_cast<uint4*>(to)[at] = reinterpret_cast<const uint4*>(work.look_up_tables)[at];
  }
}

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
    } else if constexpr (approximates_floats(kKind)) {
      constexpr int kBoost = adds_patterns(kKind) || kKind == MathKind::truncated_f32
                                 ? kPatternBoost
                                 : kXBoost + kWBoost;
      // A sum that underflows is +0, as one of flushed products is.
      sum = __fadd_rn(__fmul_rn(sum, 1.0F / (std::uint64_t{1} << kBoost)), 0);
    }
  }
}

/// Where 16-byte vector `vector` of a tile's row `row` lies: the 128-byte swizzle of both tiers.
__device__ __forceinline__ std::uint32_t swizzled(unsigned row, unsigned vector) {
  return row * kChunkBytes + (vector ^ (row % 8)) * kVectorBytes;
}

}  // namespace anymul::gpu
