// Replacing adjacent operands by one term's factors.
#pragma once

#include <cstdint>

#include "cpu/tiled/tile.hpp"
#include "multiplier/screen.hpp"

namespace anymul::cpu {

/// One operand's side of a `FloatTerm`.
struct FloatFactor {
  std::uint32_t mask = 0;  ///< as `FloatTerm::x_mask`
  const float* table = nullptr;
  int index_bits = 0;
  Screen screen;
};

struct LiftingKernels {
  /// `to[i] = table[from[i]]` from 256 entries: bytes where dot products take four, else int16.
  void (*bytes)(const void* table, const std::uint8_t* from, void* to, Index count);
  void (*to_f32)(const FloatFactor& factor, const float* from, void* to, Index count);
  void (*to_bf16)(const FloatFactor& factor, const float* from, void* to, Index count);
  /// How many normal numbers have a biased exponent below `exponent`.
  Index (*count_below)(int exponent, const float* from, Index count);
  /// Scales `parts` back and adds them to `sums`, which lie alike. Leaves NaN in the place of each
  /// suspect part instead, and tells whether there is one. Only if products `may_underflow` can a
  /// part of zero be suspect.
  bool (*add_trusted)(float* parts, const Sums& sums, Extent extent, bool may_underflow);
  double cycles_per_byte;
};

const LiftingKernels& lifting_kernels();

}  // namespace anymul::cpu
