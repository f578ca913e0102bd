// The tiles of the `mma.sync` tier, as its kernels and its solver both see them.
#pragma once

#include <cstddef>

#include "anymul/device.hpp"
#include "core/device_info.hpp"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu::mma_tier {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kTilePixels = 128;
inline constexpr int kStages = 3;
/// A warp spans this many filters, and a tile one or two warps.
inline constexpr int kWarpFilters = 64;

/// What one stage copies, from the corner of a window and from the start of a filter.
struct alignas(16) Order {
  std::int64_t x_offset;
  int down;
  int across;
  std::int64_t w_offset;
  int x_bytes;  ///< that are left of the row; negative if the stage takes no x
  int w_bytes;
};

/// Orders are worked out a batch at a time, while the batch before is in use.
inline constexpr int kOrdersPerBatch = 16;

/// A chunk of codes that are looked up is at most half as long, so two pixels share a row.
constexpr int x_rows(MathKind kind, int pixels) {
  return kind == MathKind::looked_up_int8 ? pixels / 2 : pixels;
}

constexpr int stage_bytes(MathKind kind, int pixels, int filters) {
  return (x_rows(kind, pixels) + filters) * kChunkBytes;
}

/// The most windows that one thread looks after.
inline constexpr int kMostTurns = 2;

/// Follows the stages in shared memory, and is followed by any look-up tables.
struct Directions {
  std::int64_t windows[kMostTurns][kThreads];  ///< the offset of each one's corner
  Order orders[2 * kOrdersPerBatch];
};

constexpr int tables_at(MathKind kind, int pixels, int filters) {
  return kStages * stage_bytes(kind, pixels, filters) + static_cast<int>(sizeof(Directions));
}

constexpr std::size_t shared_bytes(MathKind kind, int pixels, int filters,
                                   int phases = kMostPhases) {
  return tables_at(kind, pixels, filters) +
         (kind == MathKind::looked_up_int8 ? phases * kLookUpTableBytes : 0);
}

struct TileSize {
  int pixels;
  int filters;
};

/// With several heights, more problems fill whole waves of blocks.
inline constexpr TileSize kTiles[] = {{128, 64}, {128, 128}, {96, 128}, {192, 64}};

constexpr bool has_tile(MathKind kind, TileSize tile) {
  using enum MathKind;
  // A warp that looks up spans the tile, and takes whole strips of pixels.
  if (kind == looked_up_int8) return tile.pixels % (kWarps * kBlockPixels) == 0;
  if (kind == int8) return true;
  // Wide sums, or two sets of them, leave a warp registers for the first tile only.
  return tile.pixels == kTilePixels &&
         (tile.filters == kWarpFilters || kind == f16 || kind == bf16 || kind == tf32);
}

template <MathKind kKind>
void run(const Work& work, const DeviceInfo& device, Stream stream);

}  // namespace anymul::gpu::mma_tier
