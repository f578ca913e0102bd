// The tiles of the `mma.sync` tier, as its kernels and its solver both see them.
#pragma once

#include <cstddef>

#include "anymul/device.hpp"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu::mma_tier {

inline constexpr int kThreads = 128;
inline constexpr int kTilePixels = 128;
inline constexpr int kStages = 3;
/// A warp spans this many filters, and a tile one or two warps.
inline constexpr int kWarpFilters = 64;

/// Where one pixel's window starts.
struct alignas(16) Corner {
  std::int64_t offset;
  int row;
  int column;
};

constexpr int stage_bytes(int filters) { return (kTilePixels + filters) * kChunkBytes; }

constexpr std::size_t shared_bytes(int filters) {
  return std::size_t{kStages} * stage_bytes(filters) + kTilePixels * sizeof(Corner);
}

/// Wide sums, or two sets of them, leave a warp registers for the narrow tile only.
constexpr bool has_wide_tile(MathKind kind) {
  return kind == MathKind::f16 || kind == MathKind::bf16 || kind == MathKind::tf32 ||
         kind == MathKind::int8;
}

template <MathKind kKind>
void run(const Work& work, Stream stream);

}  // namespace anymul::gpu::mma_tier
