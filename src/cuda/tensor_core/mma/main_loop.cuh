// The main loop for sm_80 and newer: one tile to a block of four warps.
#pragma once

#include <algorithm>
#include <iterator>
#include <type_traits>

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
template <MathKind kKind, int kTileHeight, int kFilters>
struct WarpTile {
  using Sum = typename Math<kKind>::Sum;
  using Loader = mma_tier::Loader<kKind, kTileHeight, kFilters>;
  static constexpr MathKind kMath = kKind;
  static constexpr int kXRows = x_rows(kKind, kTileHeight);
  /// Warps that lie side by side would each look up the same codes.
  static constexpr int kWidth = kKind == MathKind::looked_up_int8 ? kFilters : kWarpFilters;
  static constexpr int kAcross = kFilters / kWidth;
  static constexpr int kPixels = kTileHeight * kAcross / kWarps;
  static constexpr int kStrips = kPixels / kBlockPixels;
  static constexpr int kSums = kPixels * kWidth / kWarp;
  static constexpr int kInstructionsPerChunk = kStepsPerChunk * kSums / 4;
  using Sums = Sum[kSums];

  /// What one step of a chunk multiplies.
  struct Operands {
    Fragment x[kStrips];
    Fragment w[kWidth / 16];
  };

  int pixel = warp_index() / kAcross * kPixels;
  int filter = warp_index() % kAcross * kWidth;

  __device__ __forceinline__ Fragment load_x(std::uint32_t stage, int strip, int step) const {
    return load_fragment<kKind>(stage, pixel + strip * kBlockPixels, step);
  }

  /// `x_at(strip, step)` supplies the fragments of x.
  template <class Supply>
  __device__ __forceinline__ Operands load(std::uint32_t stage, int step, Supply x_at) const {
    Operands operands;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) operands.x[strip] = x_at(strip, step);
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
      operands.w[column / 16] = load_fragment<kKind, true>(stage, kXRows + filter + column, step);
    }
    return operands;
  }

  __device__ __forceinline__ Operands load(std::uint32_t stage, int step) const {
    return load(stage, step, [&](int strip, int) { return load_x(stage, strip, step); });
  }

  template <bool kUnsignedW>
  __device__ __forceinline__ void add_step(Sums& sums, const Operands& operands) const {
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
#pragma unroll
      for (int index = 0; index < 2 * kStrips; ++index) {
        const int strip = index / 2;
        const int half = index % 2;
        mma<Math<kKind>::kInstruction, kUnsignedW>(&sums[(strip * kWidth + column + half * 8) / 2],
                                                   operands.x[strip], operands.w[column / 16],
                                                   half);
      }
    }
  }

  /// Adds one chunk's products to `sums`. `meanwhile()` is other work to do between the
  /// instructions.
  template <bool kUnsignedW, class Supply, class Other>
  __device__ __forceinline__ void multiply(Sums& sums, std::uint32_t stage, Supply x_at,
                                           Other meanwhile) const {
#pragma unroll
    for (int step = 0; step < kStepsPerChunk; ++step) {
      const Operands operands = load(stage, step, x_at);
      if (step == 0) meanwhile();
      add_step<kUnsignedW>(sums, operands);
    }
  }
};

/// Adds the products of operands that need no lifting. They are loaded a step ahead, from one chunk
/// into the next too, so the instructions of the last step hide the barrier.
template <class Warp, class Probe>
__device__ __forceinline__ void multiply_plain(const Warp& warp, typename Warp::Sums& sums,
                                               typename Warp::Loader& loader, const Work& work,
                                               int split, Probe& probe) {
  constexpr int kLastStep = kStepsPerChunk - 1;
  std::uint32_t stage = loader.wait();
  probe.start();
  auto next = warp.load(stage, 0);
  const auto multiply = [&]<bool kUnsignedW>(std::bool_constant<kUnsignedW>, int chunks) {
#pragma unroll 1
    for (; chunks > 0; --chunks) {
#pragma unroll
      for (int step = 0; step < kStepsPerChunk; ++step) {
        const auto operands = next;
        if (step == kLastStep) {
          probe.stop(Warp::kInstructionsPerChunk);
          stage = loader.wait();
          probe.start();
        }
        next = warp.load(stage, (step + 1) % kStepsPerChunk);
        if (step < kLastStep) loader.load_ahead(step, kLastStep);
        warp.template add_step<kUnsignedW>(sums, operands);
      }
    }
  };
  for (int index = 0; index < phase_count<Warp::kMath>(work); ++index) {
    const Phase& phase = work.schedule.phases[index];
    const int chunks = Share(work, phase, split).count;
    if (Warp::kMath == MathKind::int8 && phase.w_is_unsigned) {
      multiply(std::true_type{}, chunks);
    } else {
      multiply(std::false_type{}, chunks);
    }
    end_phase<Warp::kMath>(sums, phase);
  }
  probe.stop(0);
}

/// Adds the products of one chunk of x, which stays in registers while its chunks of w pass.
template <class Warp>
__device__ __forceinline__ void multiply_lifted(const Warp& warp, typename Warp::Sums& sums,
                                                typename Warp::Loader& loader,
                                                const Schedule& schedule) {
  constexpr int kStrips = Warp::kStrips;
  std::uint32_t stage = loader.next();
  Fragment x[kStrips][kStepsPerChunk];
#pragma unroll
  for (int at = 0; at < kStrips * kStepsPerChunk; ++at) {
    x[at / kStepsPerChunk][at % kStepsPerChunk] =
        warp.load_x(stage, at / kStepsPerChunk, at % kStepsPerChunk);
  }
  float chunk_sums[Warp::kSums] = {};
  const auto multiply = [&](auto lift) {
    warp.template multiply<false>(
        chunk_sums, stage, [&](int strip, int step) { return lift(x[strip][step]); }, [] {});
  };
  if constexpr (Warp::kMath == MathKind::split_tf32) {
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
  for (int at = 0; at < Warp::kSums; ++at) sums[at] += chunk_sums[at];
}

/// The same for a chunk of codes, whose factors are in `table`.
template <bool kUnsignedW, class Warp>
__device__ __forceinline__ void multiply_looked_up(const Warp& warp, typename Warp::Sums& sums,
                                                   typename Warp::Loader& loader,
                                                   const Schedule& schedule, std::uint32_t table) {
  constexpr int kStrips = Warp::kStrips;
  std::uint32_t stage = loader.wait();
  Fragment codes[kStrips];
  Fragment later[kStrips];
#pragma unroll
  for (int strip = 0; strip < kStrips; ++strip) {
    const int row = warp.pixel % Warp::kXRows + strip * kBlockPixels;
    const int step = warp.pixel / Warp::kXRows * 2;
    codes[strip] = load_fragment<Warp::kMath>(stage, row, step);
    later[strip] = load_fragment<Warp::kMath>(stage, row, step + 1);
  }
#pragma unroll 1
  for (int part = 0; part < schedule.w_chunks; ++part) {
    if (part > 0) stage = loader.wait();
    warp.template multiply<kUnsignedW>(
        sums, stage, [&](int strip, int step) { return codes[strip].looked_up(table, step); },
        [&] { loader.load_ahead(); });
    for (int strip = 0; strip < kStrips; ++strip) codes[strip] = later[strip];
  }
}

template <MathKind kKind, int kPixels, int kFilters, class Probe>
__device__ __forceinline__ void compute_tile(const Work& work, Probe& probe) {
  using Warp = WarpTile<kKind, kPixels, kFilters>;
  using Sum = typename Warp::Sum;
  extern __shared__ __align__(128) std::byte shared[];

  const Tile tile = work.tiling.tile(static_cast<int>(blockIdx.x), 0);
  const Schedule& schedule = work.schedule;
  std::byte* const tables = shared + tables_at(kKind, kPixels, kFilters);
  // The loader's barrier comes before their first use.
  if constexpr (kKind == MathKind::looked_up_int8) copy_look_up_tables(work, tables);
  typename Warp::Loader loader(work, tile, shared);
  const Warp warp;
  Sum sums[Warp::kSums] = {};

  if constexpr (lifts_in_registers(kKind)) {
    for (int index = 0; index < phase_count<kKind>(work); ++index) {
      const Phase& phase = schedule.phases[index];
      for (int chunks = Share(work, phase, tile.split).count; chunks > 0; --chunks) {
        if constexpr (lifts_floats(kKind)) {
          multiply_lifted(warp, sums, loader, schedule);
        } else {
          const std::uint32_t table = shared_address(tables) + index * kLookUpTableBytes;
          phase.w_is_unsigned ? multiply_looked_up<true>(warp, sums, loader, schedule, table)
                              : multiply_looked_up<false>(warp, sums, loader, schedule, table);
        }
      }
      end_phase<kKind>(sums, phase);
    }
  } else {
    multiply_plain(warp, sums, loader, work, tile.split, probe);
  }

  loader.finish();  // The stages become the warps' blocks.
  const Tile corner{tile.group, tile.split, tile.pixel + warp.pixel, tile.filter + warp.filter};
  store_sums<kKind, Warp::kWidth / kBlockFilters>(
      work, corner, Strip(work, corner.group, corner.pixel), sums,
      reinterpret_cast<Sum*>(shared) + warp_index() * kBlockSums);
}

/// Two blocks share a multiprocessor, so that one multiplies while the other starts or stores.
template <MathKind kKind, int kPixels, int kFilters>
__global__ void __launch_bounds__(kThreads, 2) mma_kernel(const __grid_constant__ Work work) {
  NoProbe probe;
  compute_tile<kKind, kPixels, kFilters>(work, probe);
}

template <MathKind kKind, std::size_t kIndex = 0>
auto kernel_for(const Tiling& tiling) {
  constexpr TileSize kTile = kTiles[kIndex];
  void (*kernel)(Work) = nullptr;
  if constexpr (kIndex + 1 < std::size(kTiles)) kernel = kernel_for<kKind, kIndex + 1>(tiling);
  if constexpr (has_tile(kKind, kTile)) {
    if (tiling.pixels == kTile.pixels && tiling.filters == kTile.filters)
      kernel = mma_kernel<kKind, kTile.pixels, kTile.filters>;
  }
  return kernel;
}

template <MathKind kKind>
void run(const Work& work, const DeviceInfo& device, Stream stream) {
  const Tiling& tiling = work.tiling;
  std::size_t bytes = shared_bytes(kKind, tiling.pixels, tiling.filters, work.schedule.phase_count);
  // Blocks that start beside the kernel before would pair up, and leave other multiprocessors idle.
  if (tiling.count <= device.processors) bytes = std::max(bytes, device.shared_bytes / 2 + 1);
  launch(kernel_for<kKind>(tiling),
         {"mma", stream, tiling.count, kThreads, bytes, device.shared_bytes}, work);
}

}  // namespace anymul::gpu::mma_tier
