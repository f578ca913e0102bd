// The tiles of the Hopper tier, as its kernels and its solver both see them.
#pragma once

#include <cuda.h>

#include <cstddef>

#include "anymul/device.hpp"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu::hopper {

inline constexpr int kWarpgroup = 128;
/// Each consuming warpgroup takes this many of a tile's pixels, and all of its filters.
inline constexpr int kWarpgroupPixels = 64;
inline constexpr int kMaxStages = 8;
inline constexpr int kSharedLimit = 227 * 1024;

/// The swizzle repeats after this many bytes, so stages start at multiples of it.
inline constexpr int kStageAlignment = 1024;
/// A transposed tile of w is a row of squares: this many 16-bit channels by as many filters.
inline constexpr int kSquare = 64;

/// The widest tile that leaves registers for x to pass through.
inline constexpr int kMaxFiltersBesideX = 128;
/// With these limits two stages of a sliding x fit.
inline constexpr int kMaxSlidingTaps = 3;
inline constexpr int kMaxChunkRows = 256;

/// The length of a row of x in a stage.
constexpr int staged_row_bytes(const Work& work) {
  return work.x.skewed ? kSkewedChunkBytes : work.schedule.x_chunk_bytes;
}

/// As many as there are registers for.
constexpr int max_consumers(int filters) { return filters == 256 ? 2 : 3; }

/// Lifting takes registers, and so does a second set of sums.
constexpr int max_filters(MathKind kind) {
  return lifts_floats(kind) ? 64 : lifts_in_registers(kind) ? kMaxFiltersBesideX : 256;
}

/// Shared memory holds the stages, a block of sums for each warp, any look-up tables, and two
/// barriers to a stage. Members that end in `_at` are offsets.
struct SharedLayout {
  int stages = 0;
  int stage_bytes = 0;
  int copied_bytes = 0;  ///< a stage without the gap that aligns w
  int w_at = 0;          ///< in a stage, after x
  int blocks_at = 0;
  int tables_at = 0;
  int barriers_at = 0;
  int bytes = 0;
};

struct Pipeline {
  CUtensorMap x;
  CUtensorMap w;
  SharedLayout shared;
};

template <MathKind kKind>
void run(const Pipeline& pipeline, const Work& work, int blocks, Stream stream);

}  // namespace anymul::gpu::hopper
