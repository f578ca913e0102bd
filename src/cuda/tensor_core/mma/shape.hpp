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

/// A chunk of codes that are looked up is at most half as long, so two pixels share a row.
constexpr int x_rows(MathKind kind) {
  return kind == MathKind::looked_up_int8 ? kTilePixels / 2 : kTilePixels;
}

constexpr int stage_bytes(MathKind kind, int filters) {
  return (x_rows(kind) + filters) * kChunkBytes;
}

/// Shared memory holds the stages, the corners, and from here on any look-up tables.
constexpr int tables_at(MathKind kind, int filters) {
  return kStages * stage_bytes(kind, filters) + kTilePixels * static_cast<int>(sizeof(Corner));
}

constexpr std::size_t shared_bytes(MathKind kind, int filters, int phases = kMostPhases) {
  return tables_at(kind, filters) +
         (kind == MathKind::looked_up_int8 ? phases * kLookUpTableBytes : 0);
}

/// Wide sums, or two sets of them, leave a warp registers for the narrow tile only.
constexpr bool has_wide_tile(MathKind kind) {
  return kind == MathKind::f16 || kind == MathKind::bf16 || kind == MathKind::tf32 ||
         is_integer(kind);
}

template <MathKind kKind>
void run(const Work& work, Stream stream);

}  // namespace anymul::gpu::mma_tier
