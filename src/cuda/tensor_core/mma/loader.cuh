// Gathers chunks of x and w into a ring of shared-memory stages with `cp.async`.
#pragma once

#include <cstdint>

#include "cuda/common/ptx.cuh"
#include "cuda/tensor_core/mma/shape.hpp"
#include "cuda/tensor_core/shared/block.cuh"
#include "cuda/tensor_core/shared/math.cuh"

namespace anymul::gpu::mma_tier {

/// `copy_async`, with no branch around it.
__device__ __forceinline__ void copy_if(bool wanted, std::uint32_t to, const void* from,
                                        int bytes) {
  asm volatile(
      "{\n"
      ".reg .pred wanted;\n"
      "setp.ne.u32 wanted, %3, 0;\n"
      "@wanted cp.async.cg.shared.global [%0], [%1], 16, %2;\n"
      "}" ::"r"(to),
      "l"(from), "r"(bytes), "r"(wanted ? 1 : 0));
}

/// Copies a whole vector if it `exists`, and else writes zeros. That takes fewer instructions than
/// a copy of any length.
__device__ __forceinline__ void copy_or_clear(std::uint32_t to, const void* from, bool exists) {
  asm volatile(
      "{\n"
      ".reg .pred absent;\n"
      "setp.eq.u32 absent, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, absent;\n"
      "}" ::"r"(to),
      "l"(from), "r"(exists ? 1 : 0));
}

/// The rows of w are whole vectors. Those of x in int8 are read to the end of one.
template <MathKind kKind, int kPixels, int kFilters>
class Loader {
 public:
  __device__ __forceinline__ Loader(const Work& work, const Tile& tile, std::byte* shared)
      : work_(work),
        split_(tile.split),
        stages_(shared_address(shared)),
        directions_(*reinterpret_cast<Directions*>(shared + kStages * kStageBytes)),
        filters_left_(work.filters - tile.filter - first_row()),
        weights_(work.w.data + tile.group * work.w.group +
                 (tile.filter + first_row()) * work.w.filter + vector() * kVectorBytes) {
    // The lanes that copy the same rows of x take turns to look after one.
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int pass = turn * kXVectors + vector() % kXVectors;
      const int pixel = vector() / kXVectors * kXRows + pass * kRowsPerPass + first_row();
      directions_.windows[turn][threadIdx.x] =
          find_window(tile, tile.pixel + pixel, corners_[turn]);
    }
    write_orders(0);
    // Each thread reads the windows and orders of others.
    __syncthreads();
    take_turn_in_stream();
#pragma unroll 1
    while (ordered_ < kStages - 1) load_ahead();
  }

  /// Waits for the next stage and gives its address: x's tile, then w's. `load_ahead` must follow.
  __device__ __forceinline__ std::uint32_t wait() {
    if (ordered_ % kOrdersPerBatch == kOrdersPerBatch / 2)
      write_orders(ordered_ + kOrdersPerBatch / 2);
    // The oldest stage has arrived, for every thread, and all are done with the one before it.
    wait_for_copies<kStages - 2>();
    __syncthreads();
    return stages_ + after(stage_) * kStageBytes;
  }

  /// Refills the stage before, in `parts` calls. They have no branch, so that they can run between
  /// matrix instructions.
  __device__ __forceinline__ void load_ahead(int part = 0, int parts = 1) {
    constexpr int kPasses = (kXRows + kFilters) / kRowsPerPass;
    if (part == 0) order_ = directions_.orders[ordered_++ % (2 * kOrdersPerBatch)];
    const int first = kPasses * part / parts * kRowsPerPass;
    const int end = kPasses * (part + 1) / parts * kRowsPerPass;
    const std::uint32_t to = stages_ + stage_ * kStageBytes + swizzled(first_row(), vector());
    load_x(to, first, end);
    load_w(to + kXRows * kChunkBytes, first - kXRows, end - kXRows);
    if (part < parts - 1) return;
    commit_copies();
    stage_ = after(stage_);
  }

  __device__ __forceinline__ std::uint32_t next() {
    const std::uint32_t stage = wait();
    load_ahead();
    return stage;
  }

  /// Afterwards the stages are free for other uses.
  __device__ __forceinline__ void finish() const {
    wait_for_copies<0>();
    __syncthreads();
  }

 private:
  static constexpr int kStageBytes = stage_bytes(kKind, kPixels, kFilters);
  static constexpr int kVectors = kChunkBytes / kVectorBytes;
  static constexpr int kXRows = x_rows(kKind, kPixels);
  static constexpr int kXVectors = kVectors * kXRows / kPixels;
  static constexpr int kRowsPerPass = kThreads / kVectors;
  static constexpr int kXPasses = kXRows / kRowsPerPass;
  static constexpr int kTurns = ceil_div(kXPasses, kXVectors);
  static_assert(kTurns <= kMostTurns);

  /// Of a pixel's window.
  struct Corner {
    int row = 0;
    int column = 0;
  };

  static __device__ __forceinline__ int first_row() { return threadIdx.x / kVectors; }
  static __device__ __forceinline__ int vector() { return threadIdx.x % kVectors; }
  static __device__ __forceinline__ int after(int stage) {
    return stage == kStages - 1 ? 0 : stage + 1;
  }

  /// Gives its offset. Pixels past the end repeat the last one, and their sums are never stored.
  __device__ __forceinline__ std::int64_t find_window(const Tile& tile, int pixel,
                                                      Corner& corner) const {
    const ActivationRows& x = work_.x;
    pixel = min(pixel, work_.piece.pixels - 1);
    if (x.flat) return tile.group * x.group + pixel * x.column;
    const Piece::Position at = work_.piece.position(pixel);
    corner = {at.row * x.rows.stride - x.rows.pad, at.column * x.columns.stride - x.columns.pad};
    return tile.group * x.group + at.image * x.image + corner.row * x.row +
           corner.column * x.column;
  }

  /// Orders past the last stage copy nothing.
  __device__ __forceinline__ void write_orders(int first) const {
    if (threadIdx.x >= kOrdersPerBatch) return;
    const Schedule& schedule = work_.schedule;
    int index = first + static_cast<int>(threadIdx.x);
    Order& order = directions_.orders[index % (2 * kOrdersPerBatch)];
    order = {.x_bytes = -1};
#pragma unroll 1
    for (int number = 0; number < schedule.phase_count && index >= 0; ++number) {
      const Phase& phase = schedule.phases[number];
      const Share share(work_, phase, split_);
      if (index < share.count * schedule.w_chunks) {
        const int w_chunk = index % schedule.w_chunks;
        const ChunkPlace place(work_, phase, share.first + index / schedule.w_chunks);
        const int w_byte = place.w_byte + w_chunk * kChunkBytes;
        order = {place.down * work_.x.row + place.across * work_.x.column + place.x_byte,
                 place.down,
                 place.across,
                 place.tap * work_.w.tap + w_byte,
                 w_chunk == 0 ? work_.x.bytes - place.x_byte : -1,
                 work_.w.bytes - w_byte};
      }
      index -= share.count * schedule.w_chunks;
    }
  }

  /// Those of the rows from `first` to `end` that x has.
  __device__ __forceinline__ void load_x(std::uint32_t to, int first, int end) const {
    const ActivationRows& x = work_.x;
    const int byte = vector() % kXVectors * kVectorBytes;
    const int bytes = min(max(order_.x_bytes - byte, 0), kVectorBytes);
    const bool wanted = !lifts_in_registers(kKind) || order_.x_bytes >= 0;
    const std::byte* const tap = x.data + order_.x_offset + byte;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int top = turn * kXVectors * kRowsPerPass;
      if (top >= end || min(top + kXVectors * kRowsPerPass, kXRows) <= first) continue;
      const unsigned inside = lanes_inside(corners_[turn]) & (bytes > 0 ? ~0U : 0);
      // A copy waits for the loads before it, so those come together.
      const auto windows = reinterpret_cast<const Vector<std::int64_t, kXVectors>&>(
          directions_.windows[turn][threadIdx.x / kXVectors * kXVectors]);
#pragma unroll
      for (int at = 0; at < kXVectors; ++at) {
        const int row = top + at * kRowsPerPass;
        if (row < first || row >= min(end, kXRows)) continue;
        const bool exists = (inside >> at & 1) != 0;
        const std::byte* const from = tap + windows.values[at];
        if constexpr (kKind == MathKind::int8) {
          // Whatever follows a row meets zeros in w.
          copy_or_clear(to + row * kChunkBytes, from, exists);
        } else {
          copy_if(wanted, to + row * kChunkBytes, from, exists ? bytes : 0);
        }
      }
    }
  }

  /// A bit for each lane that copies this one's rows: whether its window has no padding at the tap.
  __device__ __forceinline__ unsigned lanes_inside(const Corner& corner) const {
    const auto is_within = [](int position, const Walk& walk) {
      return static_cast<unsigned>(position) < static_cast<unsigned>(walk.extent);
    };
    const bool has_row = is_within(corner.row + order_.down, work_.x.rows);
    const bool has_column = is_within(corner.column + order_.across, work_.x.columns);
    return __ballot_sync(kWholeWarp, has_row && has_column) >> lane_index() / kXVectors * kXVectors;
  }

  __device__ __forceinline__ void load_w(std::uint32_t to, int first, int end) const {
    const std::byte* from = weights_ + order_.w_offset;
    const int rows = vector() * kVectorBytes < order_.w_bytes ? filters_left_ : 0;
#pragma unroll
    for (int row = 0; row < kFilters; row += kRowsPerPass, from += kRowsPerPass * work_.w.filter) {
      if (row >= first && row < end) copy_or_clear(to + row * kChunkBytes, from, row < rows);
    }
  }

  const Work& work_;
  int split_;
  std::uint32_t stages_;
  Directions& directions_;
  int filters_left_;
  const std::byte* weights_;
  Corner corners_[kTurns];
  Order order_;
  unsigned ordered_ = 0;  ///< how many stages have been started
  int stage_ = 0;         ///< the one to fill next
};

}  // namespace anymul::gpu::mma_tier
