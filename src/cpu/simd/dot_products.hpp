// The register-blocked matrix product under the exact, lifted and Winograd solvers.
#pragma once

#include <cstdint>

#include "cpu/tiled/tile.hpp"

namespace anymul::cpu {

/// How many pixels a kernel multiplies at once. Windows and sums are padded to a multiple of it.
inline constexpr Index kDotPixels = 6;

/// sums[pixel][filter] += (the window's words) . (the filter's words). Sizes are in words.
struct DotProducts {
  const void* x = nullptr;
  const std::int32_t* windows = nullptr;  ///< in positions of `pitch` words
  Index pitch = 0;
  Index pixels = 0;
  Runs runs;
  const void* w = nullptr;  ///< panels, one after another
  Index filters = 0;
  void* sums = nullptr;
  Index sums_pitch = 0;
  int shift = 0;           ///< integer dot products are shifted left by this, and wrap
  bool overwrite = false;  ///< the sums start from zero
  /// The weights that the next call starts with, which are fetched ahead.
  const void* next_w = nullptr;
};

struct DotKernel {
  void (*run)(const DotProducts& call) = nullptr;
  DType word = DType::f32;
  Index word_channels = 1;
  Index lanes = 1;
  Index panel_filters = 1;
  double cycles_per_product = 0;
};

struct FloatKernels {
  DotKernel f32;
  /// Filter i reads the word of x that lies i words further on.
  DotKernel f32_by_lane;
  /// Null unless the processor multiplies bf16 faster than fp32.
  DotKernel bf16;
};

struct DotKernels {
  FloatKernels products;
  DotKernel f64;
  DotKernel f64_by_lane;
  /// These take Mitchell's product of two words in place of the exact one.
  FloatKernels logarithms;
  DotKernel f64_logarithms;
  /// Words hold two int16, or else four bytes of which x's are signed if and only if w's are not.
  DotKernel signed_w;
  DotKernel unsigned_w;
};

DotKernels dot_kernels();

}  // namespace anymul::cpu
