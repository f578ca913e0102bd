// Has the copy engine gather a tile's chunks of x and w. One thread runs this.
#pragma once

#include "cuda/tensor_core/hopper/ring.cuh"
#include "cuda/tensor_core/shared/math.cuh"

namespace anymul::gpu::hopper {

/// The coordinates of a tile's first window in x's map, less the channel.
__device__ __forceinline__ int4 first_window(const Work& work, const Tile& tile) {
  const ActivationRows& x = work.x;
  // The last block of a cluster may lie past the end, and must still copy its share of w.
  const int pixel = min(tile.pixel, work.piece.pixels - 1);
  if (x.flat) return {0, pixel, 0, tile.group};
  const Piece::Position at = work.piece.position(pixel);
  return {0, at.column * x.columns.stride - x.columns.pad, at.row * x.rows.stride - x.rows.pad,
          tile.group * work.piece.images + at.image};
}

/// The blocks of a cluster need the same tile of w. Each copies a part of it to all.
template <MathKind kKind, int kFilters>
__device__ __forceinline__ void load_w(const Pipeline& pipeline, const Work& work, const Tile& tile,
                                       int rank, const Ring::Stage& stage,
                                       const ChunkPlace& place) {
  constexpr unsigned kElementBytes = element_bytes(kKind);
  const int cluster = work.tiling.cluster;
  int4 at{static_cast<int>(place.w_byte / kElementBytes), tile.filter, place.tap, tile.group};
  if (lifts_in_registers(kKind) || work.x.slides) {
#pragma unroll 1
    for (int chunk = 0; chunk < work.schedule.w_chunks; ++chunk) {
      copy_box(stage.w + chunk * kFilters * kChunkBytes, pipeline.w, at, stage.filled);
      if constexpr (lifts_in_registers(kKind)) {
        at.x += kChunkBytes / kElementBytes;
      } else {
        ++at.z;
      }
    }
  } else if (kElementBytes != 2 || work.w.channel == 0) {
    const int filter = rank * (kFilters / 2);
    at.y += filter;
    copy_box(stage.w + filter * kChunkBytes, pipeline.w, at, stage.filled, cluster);
  } else {
    const int channel = rank * (kSquare / 2);
#pragma unroll
    for (int filter = 0; filter < kFilters; filter += kSquare) {
      copy_box(stage.w + (filter + channel) * kChunkBytes, pipeline.w,
               {at.y + filter, at.x + channel, at.z, at.w}, stage.filled, cluster);
    }
  }
}

template <MathKind kKind, int kFilters>
__device__ __forceinline__ void load_tile(const Pipeline& pipeline, const Work& work,
                                          const Tile& tile, int rank, Ring& ring, bool& has_turn) {
  constexpr unsigned kElementBytes = element_bytes(kKind);
  int4 window = first_window(work, tile);
#pragma unroll 1
  for (int index = 0; index < phase_count<kKind>(work); ++index) {
    const Phase phase = work.schedule.phases[index];
    const Share share(work, phase, tile.split);
#pragma unroll 1
    for (int chunk = share.first; chunk < share.first + share.count; ++chunk) {
      const ChunkPlace place(work, phase, chunk);
      window.x = static_cast<int>(place.x_byte / kElementBytes);
      const Ring::Stage stage = ring.next_empty();
      // As late as can be: the kernel before may still run while the first copy is worked out.
      if (!has_turn) take_turn_in_stream();
      has_turn = true;
      arrive_expecting(stage.filled, pipeline.shared.copied_bytes);
      if (work.x.flat) {
        copy_box(stage.x, pipeline.x, window, stage.filled);
      } else {
        copy_windows(stage.x, pipeline.x, window, place.across, place.down, stage.filled);
      }
      load_w<kKind, kFilters>(pipeline, work, tile, rank, stage, place);
    }
  }
}

}  // namespace anymul::gpu::hopper
