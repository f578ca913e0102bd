// Gathers chunks of x and w into a ring of shared-memory stages with `cp.async`.
#pragma once

#include <cstdint>

#include "cuda/common/ptx.cuh"
#include "cuda/tensor_core/mma/shape.hpp"
#include "cuda/tensor_core/shared/math.cuh"

namespace anymul::gpu::mma_tier {

/// Starts to copy 16 bytes into shared memory, or to write zeros there unless they `exist`.
__device__ __forceinline__ void copy_or_clear(std::uint32_t to, const void* from, bool exist) {
  asm volatile(
      "{\n"
      ".reg .pred absent;\n"
      "setp.eq.u32 absent, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, absent;\n"
      "}" ::"r"(to),
      "l"(from), "r"(exist ? 1 : 0));
}

template <MathKind kKind, int kFilters>
class Loader {
 public:
  __device__ __forceinline__ Loader(const Work& work, const Tile& tile, std::byte* shared)
      : work_(work),
        split_(tile.split),
        stages_(shared_address(shared)),
        corners_(reinterpret_cast<Corner*>(shared + kStages * kStageBytes)),
        filters_left_(work.filters - tile.filter - first_row()),
        weights_(work.w.data + tile.group * work.w.group +
                 (tile.filter + first_row()) * work.w.filter),
        share_(work, work.schedule.phases[0], tile.split) {
    static_assert(kThreads == kTilePixels);
    corners_[threadIdx.x] = corner(tile, tile.pixel + static_cast<int>(threadIdx.x));
    // Each thread copies the rows of several pixels.
    __syncthreads();
    take_turn_in_stream();
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) load(stage);
  }

  /// Waits for the next stage and gives its address: x's tile, then w's. Frees the stage before.
  __device__ __forceinline__ std::uint32_t next() {
    // The oldest stage has arrived, for every thread, and all are done with the one before it.
    wait_for_copies<kStages - 2>();
    __syncthreads();
    const int stage = stage_;
    load(stage == 0 ? kStages - 1 : stage - 1);
    stage_ = stage == kStages - 1 ? 0 : stage + 1;
    return stages_ + stage * kStageBytes;
  }

 private:
  static constexpr int kStageBytes = stage_bytes(kKind, kFilters);
  static constexpr int kVectors = kChunkBytes / kVectorBytes;
  static constexpr int kXRows = x_rows(kKind);
  static constexpr int kXVectors = kVectors * kXRows / kTilePixels;
  static constexpr int kRowsPerPass = kThreads / kVectors;

  static __device__ __forceinline__ int first_row() { return threadIdx.x / kVectors; }
  static __device__ __forceinline__ int vector() { return threadIdx.x % kVectors; }

  /// Pixels past the end repeat the last one. Their sums are never stored.
  __device__ __forceinline__ Corner corner(const Tile& tile, int pixel) const {
    const ActivationRows& x = work_.x;
    pixel = min(pixel, work_.piece.pixels - 1);
    if (x.flat) return {tile.group * x.group + pixel * x.column, 0, 0};
    const Piece::Position at = work_.piece.position(pixel);
    const int row = at.row * x.rows.stride - x.rows.pad;
    const int column = at.column * x.columns.stride - x.columns.pad;
    return {tile.group * x.group + at.image * x.image + row * x.row + column * x.column, row,
            column};
  }

  __device__ __forceinline__ void load(int stage) {
    const Schedule& schedule = work_.schedule;
    while (share_.count == 0 && phase_ + 1 < schedule.phase_count) {
      share_ = Share(work_, schedule.phases[++phase_], split_);
    }
    if (share_.count > 0) {
      const Phase& phase = schedule.phases[phase_];
      const std::uint32_t to = stages_ + stage * kStageBytes + swizzled(first_row(), vector());
      if (term_ == 0) {
        const ChunkPlace place(work_, phase, share_.first);
        load_x(to, place);
        w_tap_ = place.tap;
        w_byte_ = place.w_byte;
      }
      load_w(to + kXRows * kChunkBytes);
      w_byte_ += kChunkBytes;
      if (++term_ == schedule.w_chunks) {
        term_ = 0;
        ++share_.first;
        --share_.count;
      }
    }
    commit_copies();
  }

  __device__ __forceinline__ void load_x(std::uint32_t to, const ChunkPlace& place) const {
    const ActivationRows& x = work_.x;
    const int byte = place.x_byte + vector() % kXVectors * kVectorBytes;
    const Corner* const corners = corners_ + first_row() + vector() / kXVectors * kXRows;
    const std::byte* const tap = x.data + place.down * x.row + place.across * x.column + byte;
    const auto is_inside = [&](const Corner& corner) {
      return static_cast<unsigned>(corner.row + place.down) <
                 static_cast<unsigned>(x.rows.extent) &&
             static_cast<unsigned>(corner.column + place.across) <
                 static_cast<unsigned>(x.columns.extent);
    };
    // A copy whose length is not known takes several times the instructions.
    if (x.bytes % kVectorBytes == 0) {
#pragma unroll
      for (int row = 0; row < kXRows; row += kRowsPerPass) {
        const Corner corner = corners[row];
        copy_or_clear(to + row * kChunkBytes, tap + corner.offset,
                      byte < x.bytes && is_inside(corner));
      }
      return;
    }
#pragma unroll 1
    for (int row = 0; row < kXRows; row += kRowsPerPass) {
      const Corner corner = corners[row];
      copy_async(to + row * kChunkBytes, tap + corner.offset,
                 is_inside(corner) ? min(max(x.bytes - byte, 0), kVectorBytes) : 0);
    }
  }

  __device__ __forceinline__ void load_w(std::uint32_t to) const {
    const WeightRows& w = work_.w;
    const int byte = w_byte_ + vector() * kVectorBytes;
    const std::byte* from = weights_ + w_tap_ * w.tap + byte;
    const std::int64_t step = kRowsPerPass * w.filter;
    if (w.bytes % kVectorBytes == 0) {
      const int rows = byte < w.bytes ? filters_left_ : 0;
#pragma unroll
      for (int row = 0; row < kFilters; row += kRowsPerPass, from += step) {
        copy_or_clear(to + row * kChunkBytes, from, row < rows);
      }
      return;
    }
#pragma unroll 1
    for (int row = 0; row < kFilters; row += kRowsPerPass, from += step) {
      copy_async(to + row * kChunkBytes, from,
                 row < filters_left_ ? min(max(w.bytes - byte, 0), kVectorBytes) : 0);
    }
  }

  const Work& work_;
  int split_;
  std::uint32_t stages_;
  Corner* corners_;
  int filters_left_;
  const std::byte* weights_;
  Share share_;  ///< what is left of it
  int phase_ = 0;
  int term_ = 0;
  int w_tap_ = 0;
  int w_byte_ = 0;
  int stage_ = 0;
};

}  // namespace anymul::gpu::mma_tier
