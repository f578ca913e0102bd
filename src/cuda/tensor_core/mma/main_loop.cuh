// The main loop for sm_80 and newer: one tile to a block of four warps.
#pragma once

#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/mma/loader.cuh"
#include "cuda/tensor_core/shared/epilogue.cuh"
#include "cuda/tensor_core/shared/mma.cuh"

namespace anymul::gpu::mma_tier {

/// What ordinary kernels measure: nothing.
struct NoProbe {
  __device__ __forceinline__ void start() {}
  __device__ __forceinline__ void stop(int /*instructions*/) {}
};

/// One warp's share of a tile.
template <MathKind kKind, int kFilters>
struct WarpTile {
  using Sum = typename Math<kKind>::Sum;
  /// Warps that lie side by side would each look up the same codes.
  static constexpr int kWidth = kKind == MathKind::looked_up_int8 ? kFilters : kWarpFilters;
  static constexpr int kAcross = kFilters / kWidth;
  static constexpr int kPixels = kTilePixels * kAcross / (kThreads / kWarp);
  static constexpr int kStrips = kPixels / kBlockPixels;
  static constexpr int kSums = kPixels * kWidth / kWarp;
  static constexpr int kInstructionsPerChunk = kStepsPerChunk * kSums / 4;

  int pixel = warp_index() / kAcross * kPixels;
  int filter = warp_index() % kAcross * kWidth;

  __device__ __forceinline__ Fragment load_x(std::uint32_t stage, int strip, int step) const {
    return load_fragment<kKind>(stage, pixel + strip * kBlockPixels, step);
  }

  /// Adds one chunk's products to `sums`. `x_at(strip, step)` supplies the fragments of x.
  template <bool kUnsignedW, class Supply>
  __device__ __forceinline__ void multiply(Sum (&sums)[kSums], std::uint32_t stage,
                                           Supply x_at) const {
#pragma unroll
    for (int step = 0; step < kStepsPerChunk; ++step) {
      Fragment x[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) x[strip] = x_at(strip, step);
#pragma unroll
      for (int column = 0; column < kWidth; column += 16) {
        const Fragment w = load_fragment<kKind, true>(stage, x_rows(kKind) + filter + column, step);
#pragma unroll
        for (int index = 0; index < 2 * kStrips; ++index) {
          const int strip = index / 2;
          const int half = index % 2;
          mma<Math<kKind>::kInstruction, kUnsignedW>(
              &sums[(strip * kWidth + column + half * 8) / 2], x[strip], w, half);
        }
      }
    }
  }
};

/// Adds the products of one chunk of x, which stays in registers while its chunks of w pass.
template <MathKind kKind, int kFilters, int kCount>
__device__ __forceinline__ void multiply_lifted(const WarpTile<kKind, kFilters>& warp,
                                                float (&sums)[kCount],
                                                Loader<kKind, kFilters>& loader,
                                                const Schedule& schedule) {
  constexpr int kStrips = WarpTile<kKind, kFilters>::kStrips;
  std::uint32_t stage = loader.next();
  Fragment x[kStrips][kStepsPerChunk];
#pragma unroll
  for (int at = 0; at < kStrips * kStepsPerChunk; ++at) {
    x[at / kStepsPerChunk][at % kStepsPerChunk] =
        warp.load_x(stage, at / kStepsPerChunk, at % kStepsPerChunk);
  }
  float chunk_sums[kCount] = {};
  const auto multiply = [&](auto lift) {
    warp.template multiply<false>(chunk_sums, stage,
                                  [&](int strip, int step) { return lift(x[strip][step]); });
  };
  if constexpr (kKind == MathKind::split_tf32) {
#pragma unroll 1
    for (int term = 0; term < 3; ++term) {
      if (term == 1) stage = loader.next();
      multiply(
          [&](const Fragment& raw) { return term == 1 ? raw.low_halves() : raw.high_halves(); });
    }
  } else {
#pragma unroll 1
    for (int term = 0; term < schedule.w_chunks; ++term) {
      if (term > 0) stage = loader.next();
      multiply([mask = schedule.masks[term]](const Fragment& raw) { return raw.masked(mask); });
    }
  }
#pragma unroll
  for (int at = 0; at < kCount; ++at) sums[at] += chunk_sums[at];
}

/// The same for a chunk of codes, whose factors are in `table`.
template <bool kUnsignedW, MathKind kKind, int kFilters, int kCount>
__device__ __forceinline__ void multiply_looked_up(const WarpTile<kKind, kFilters>& warp,
                                                   std::int32_t (&sums)[kCount],
                                                   Loader<kKind, kFilters>& loader,
                                                   const Schedule& schedule, std::uint32_t table) {
  constexpr int kStrips = WarpTile<kKind, kFilters>::kStrips;
  std::uint32_t stage = loader.next();
  Fragment codes[kStrips];
  Fragment later[kStrips];
#pragma unroll
  for (int strip = 0; strip < kStrips; ++strip) {
    const int row = warp.pixel % x_rows(kKind) + strip * kBlockPixels;
    const int step = warp.pixel / x_rows(kKind) * 2;
    codes[strip] = load_fragment<kKind>(stage, row, step);
    later[strip] = load_fragment<kKind>(stage, row, step + 1);
  }
#pragma unroll 1
  for (int part = 0; part < schedule.w_chunks; ++part) {
    if (part > 0) stage = loader.next();
    warp.template multiply<kUnsignedW>(
        sums, stage, [&](int strip, int step) { return codes[strip].looked_up(table, step); });
    for (int strip = 0; strip < kStrips; ++strip) codes[strip] = later[strip];
  }
}

template <MathKind kKind, int kFilters, class Probe>
__device__ __forceinline__ void compute_tile(const Work& work, Probe& probe) {
  using Warp = WarpTile<kKind, kFilters>;
  using Sum = typename Warp::Sum;
  extern __shared__ __align__(128) std::byte shared[];

  const Tile tile = work.tiling.tile(static_cast<int>(blockIdx.x), 0);
  const Schedule& schedule = work.schedule;
  std::byte* const tables = shared + tables_at(kKind, kFilters);
  // The loader's barrier comes before their first use.
  if constexpr (kKind == MathKind::looked_up_int8) copy_look_up_tables(work, tables);
  Loader<kKind, kFilters> loader(work, tile, shared);
  const Warp warp;
  Sum sums[Warp::kSums] = {};

  for (int index = 0; index < phase_count<kKind>(work); ++index) {
    const Phase& phase = schedule.phases[index];
    for (int chunks = Share(work, phase, tile.split).count; chunks > 0; --chunks) {
      if constexpr (lifts_floats(kKind)) {
        multiply_lifted(warp, sums, loader, schedule);
      } else if constexpr (kKind == MathKind::looked_up_int8) {
        const std::uint32_t table = shared_address(tables) + index * kLookUpTableBytes;
        phase.w_is_unsigned ? multiply_looked_up<true>(warp, sums, loader, schedule, table)
                            : multiply_looked_up<false>(warp, sums, loader, schedule, table);
      } else {
        const std::uint32_t stage = loader.next();
        const auto x_at = [&](int strip, int step) { return warp.load_x(stage, strip, step); };
        probe.start();
        if (kKind == MathKind::int8 && phase.w_is_unsigned) {
          warp.template multiply<true>(sums, stage, x_at);
        } else {
          warp.template multiply<false>(sums, stage, x_at);
        }
        probe.stop(Warp::kInstructionsPerChunk);
      }
    }
    end_phase<kKind>(sums, phase);
  }

  // The stages are free now, and become the warps' blocks.
  __syncthreads();
  const Tile corner{tile.group, tile.split, tile.pixel + warp.pixel, tile.filter + warp.filter};
  store_sums<kKind, Warp::kWidth / kBlockFilters>(
      work, corner, Strip(work, corner.group, corner.pixel), sums,
      reinterpret_cast<Sum*>(shared) + warp_index() * kBlockSums);
}

/// Two blocks share a multiprocessor, so that one multiplies while the other starts or stores.
template <MathKind kKind, int kFilters>
__global__ void __launch_bounds__(kThreads, 2) mma_kernel(const __grid_constant__ Work work) {
  NoProbe probe;
  compute_tile<kKind, kFilters>(work, probe);
}

template <MathKind kKind>
void run(const Work& work, Stream stream) {
  auto* kernel = mma_kernel<kKind, kWarpFilters>;
  if constexpr (has_wide_tile(kKind)) {
    if (work.tiling.filters > kWarpFilters) kernel = mma_kernel<kKind, 2 * kWarpFilters>;
  }
  const int filters = work.tiling.filters;
  launch(kernel,
         {"mma", stream, work.tiling.count, kThreads,
          shared_bytes(kKind, filters, work.schedule.phase_count), shared_bytes(kKind, filters)},
         work);
}

}  // namespace anymul::gpu::mma_tier
