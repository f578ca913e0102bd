// What these main loops share. Each brings a warp that multiplies one stage.
#pragma once

#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/mma/loader.cuh"
#include "cuda/tensor_core/products/kernels.hpp"
#include "cuda/tensor_core/shared/epilogue.cuh"

namespace anymul::gpu::products {

using mma_tier::kThreads;
using mma_tier::kTilePixels;
using Words = Vector<std::uint32_t, 4>;

inline constexpr int kSums = kTilePixels * kTileFilters / kThreads;
inline constexpr int kVectors = kChunkBytes / kVectorBytes;

__device__ __forceinline__ Words load_words(std::uint32_t stage, int row, int vector) {
  Words words;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.values[0]), "=r"(words.values[1]), "=r"(words.values[2]),
                 "=r"(words.values[3])
               : "r"(stage + swizzled(row, vector)));
  return words;
}

/// One warp's share of a tile, whose sums lie as those of the matrix instructions do.
template <int kWidth>
struct WarpTile {
  static constexpr int kFilters = kWidth;
  static constexpr int kRows = kSums / (kWidth / 4);  ///< of a lane, eight pixels apart

  int pixel = warp_index() / (kTileFilters / kWidth) * kRows * 8;
  int filter = warp_index() % (kTileFilters / kWidth) * kWidth;

  /// The first of the two sums that a lane has in a row and a run of eight filters.
  static constexpr int pair_at(int row, int run) {
    return row / 2 * kWidth / 2 + 4 * run + row % 2 * 2;
  }

  __device__ __forceinline__ void load_x(std::uint32_t stage, int vector, Words (&x)[kRows]) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      x[row] = load_words(stage, pixel + 8 * row + lane_index() / 4, vector);
    }
  }
};

/// The truncating loop gives up a second set of sums, to make room for a third block.
constexpr bool has_short_sums(MathKind kind) { return kind == MathKind::truncated_f32; }

/// Several blocks share a multiprocessor, so that some multiply while another starts or stores.
template <MathKind kKind, class Warp>
__global__ void __launch_bounds__(kThreads, has_short_sums(kKind) ? 3 : 2)
    tile_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(128) std::byte shared[];
  const Tile tile = work.tiling.tile(static_cast<int>(blockIdx.x), 0);
  const Phase& phase = work.schedule.phases[0];
  mma_tier::Loader<kKind, kTilePixels, kTileFilters> loader(work, tile, shared);
  const Warp warp(work);
  float sums[kSums] = {};
  for (int chunks = Share(work, phase, tile.split).count; chunks > 0; --chunks) {
    if constexpr (!has_short_sums(kKind)) {
      // Tensor cores truncate as they accumulate, and short runs keep any long sum accurate.
      float chunk_sums[kSums] = {};
      warp.multiply(chunk_sums, loader.next());
#pragma unroll
      for (int at = 0; at < kSums; ++at) sums[at] += chunk_sums[at];
    } else {
      warp.multiply(sums, loader.next());
    }
  }
  end_phase<kKind>(sums, phase);

  loader.finish();  // The stages become the warps' blocks.
  const Tile again = tile_again(work);
  const Tile corner{again.group, again.split, again.pixel + warp.pixel, again.filter + warp.filter};
  store_sums<kKind, Warp::kFilters / kBlockFilters>(
      work, corner, Strip(work, corner.group, corner.pixel), sums,
      reinterpret_cast<float*>(shared) + warp_index() * kBlockSums);
}

template <MathKind kKind, class Warp>
void run_tiles(std::string_view name, const Work& work, Stream stream) {
  constexpr std::size_t kBytes = mma_tier::shared_bytes(kKind, kTilePixels, kTileFilters);
  launch(tile_kernel<kKind, Warp>, {name, stream, work.tiling.count, kThreads, kBytes, kBytes},
         work);
}

}  // namespace anymul::gpu::products
