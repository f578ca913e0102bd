// `mma.sync` on 16 pixels, 8 filters and 32 bytes of depth, and the loads of its operands.
#pragma once

#include <cstdint>

#include "cuda/common/ptx.cuh"
#include "cuda/tensor_core/shared/math.cuh"

namespace anymul::gpu {

/// Step `step` of the 16 rows from `first_row` on, of the swizzled tile at `tile`.
template <MathKind kKind, bool kIsW = false>
__device__ __forceinline__ Fragment load_fragment(std::uint32_t tile, int first_row, int step) {
  const int lane = lane_index();
  tile += first_row * kChunkBytes;
  Fragment fragment;
  std::uint32_t(&words)[4] = fragment.words;
  if constexpr (kKind == MathKind::f64) {
    // Any order of the depth will do if both operands share it. This one has no bank conflicts.
    const std::uint32_t at = tile + swizzled(lane / 4, step + (lane & 2) * 2) + lane % 2 * 8;
    for (int half = 0; half < 2; ++half) {
      asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                   : "=r"(words[half]), "=r"(words[half + 2])
                   : "r"(at + half * 8 * kChunkBytes)
                   : "memory");
    }
  } else if constexpr (kIsW) {
    // An instruction takes both halves of eight filters from neighbouring registers.
    std::uint32_t pairs[4];
    load_matrices(pairs, tile + swizzled(lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
    fragment = {pairs[0], pairs[2], pairs[1], pairs[3]};
  } else {
    load_matrices(words, tile + swizzled(lane % 16, 2 * step + lane / 16));
  }
  if constexpr (kKind == MathKind::tf32) {
    for (std::uint32_t& word : words)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  }
  return fragment;
}

#define ANYMUL_MMA(shape_and_types, sum)                                                \
  asm volatile("mma.sync.aligned." shape_and_types                                      \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
               : "+" sum(sums[0]), "+" sum(sums[1]), "+" sum(sums[2]), "+" sum(sums[3]) \
               : "r"(x.words[0]), "r"(x.words[1]), "r"(x.words[2]), "r"(x.words[3]),    \
                 "r"(w.words[half]), "r"(w.words[half + 2]))

/// Adds the products of `x` with the first or the second eight filters of `w` to four sums.
template <MathKind kInstruction, bool kUnsignedW, class Sum>
__device__ __forceinline__ void mma(Sum* sums, const Fragment& x, const Fragment& w, int half) {
  if constexpr (kInstruction == MathKind::f16) {
    ANYMUL_MMA("m16n8k16.row.col.f32.f16.f16.f32", "f");
  } else if constexpr (kInstruction == MathKind::bf16) {
    ANYMUL_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f");
  } else if constexpr (kInstruction == MathKind::tf32) {
    ANYMUL_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "f");
  } else if constexpr (kInstruction == MathKind::int8 && kUnsignedW) {
    ANYMUL_MMA("m16n8k32.row.col.s32.s8.u8.s32", "r");
  } else if constexpr (kInstruction == MathKind::int8) {
    ANYMUL_MMA("m16n8k32.row.col.s32.s8.s8.s32", "r");
  } else {
    const auto value = [](const Fragment& from, int rows) {
      return __hiloint2double(static_cast<int>(from.words[rows + 2]),
                              static_cast<int>(from.words[rows]));
    };
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(value(x, 0)), "d"(value(x, 1)), "d"(value(w, half)));
#else
    for (int rows = 0; rows < 2; ++rows) {
      asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+d"(sums[2 * rows]), "+d"(sums[2 * rows + 1])
                   : "d"(value(x, rows)), "d"(value(w, half)));
    }
#endif
  }
}

#undef ANYMUL_MMA

}  // namespace anymul::gpu
