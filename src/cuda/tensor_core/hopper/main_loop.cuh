// The main loop for Hopper. Blocks are persistent: one thread copies, and runs ahead into the next
// tile while up to three warpgroups multiply and store.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/hopper/loader.cuh"
#include "cuda/tensor_core/hopper/multiply.cuh"
#include "cuda/tensor_core/shared/epilogue.cuh"

namespace anymul::gpu::hopper {

template <MathKind kKind, int kFilters>
__device__ __forceinline__ void compute_tile(const Work& work, const Tile& tile, Ring& ring,
                                             const SharedLayout& layout, std::byte* shared) {
  using Sum = typename Math<kKind>::Sum;
  const Schedule& schedule = work.schedule;
  const int warp = warp_index();
  const Tile corner{tile.group, tile.split, tile.pixel + warp * kBlockPixels, tile.filter};
  const Strip strip(work, corner.group, corner.pixel);
  if constexpr (is_integer(kKind)) fetch_residual(work, strip, corner.filter);
  Sum sums[kFilters / 2] = {};
#pragma unroll 1
  for (int index = 0; index < phase_count<kKind>(work); ++index) {
    const Phase& phase = schedule.phases[index];
    const int chunks = Share(work, phase, tile.split).count;
    const auto multiply = [&]<bool kOtherW>(std::bool_constant<kOtherW>) {
      if constexpr (lifts_floats(kKind)) {
        if (kKind == MathKind::split_tf32 && work.x.skewed) {
          multiply_floats<kKind>(sums, ring, chunks, schedule, SkewedReader<kKind>(work, tile));
        } else {
          multiply_floats<kKind>(sums, ring, chunks, schedule, AlignedReader<kKind>());
        }
      } else if constexpr (kKind == MathKind::looked_up_int8) {
        multiply_looked_up<kOtherW>(
            sums, ring, chunks, schedule,
            shared_address(shared) + layout.tables_at + index * kLookUpTableBytes);
      } else {
        if constexpr (kFilters <= kMaxFiltersBesideX && (is_integer(kKind) || !kOtherW)) {
          const auto through = [&](const auto& reader) {
            multiply_read<kKind, kOtherW>(sums, ring, chunks, work, reader);
          };
          if (work.x.skewed) return through(SkewedReader<kKind>(work, tile));
          if (work.x.slides) return through(SlidingReader(work, tile));
        }
        multiply_shared<kKind, kOtherW>(sums, ring, chunks);
      }
    };
    constexpr bool kMayTranspose = kKind == MathKind::f16 || kKind == MathKind::bf16;
    const bool other_w =
        is_integer(kKind) ? phase.w_is_unsigned : kMayTranspose && work.w.channel != 0;
    if (chunks > 0) other_w ? multiply(std::true_type{}) : multiply(std::false_type{});
    end_phase<kKind>(sums, phase);
  }
  store_sums<kKind, kFilters / kBlockFilters>(
      work, corner, strip, sums,
      reinterpret_cast<Sum*>(shared + layout.blocks_at) + warp * kBlockSums);
}

template <MathKind kKind, int kFilters>
__global__ void __launch_bounds__((max_consumers(kFilters) + 1) * kWarpgroup, 1)
    hopper_kernel(const __grid_constant__ Pipeline pipeline, const __grid_constant__ Work work) {
  extern __shared__ __align__(kStageAlignment) std::byte shared[];
  const Tiling& tiling = work.tiling;
  const SharedLayout& layout = pipeline.shared;
  const int consumer_warps = tiling.pixels / kBlockPixels;
  const bool loads = warp_index() == consumer_warps;
  const bool clustered = tiling.cluster > 1;
  const int rank = clustered ? blockIdx.x % 2 : 0;
  const int first = clustered ? blockIdx.x / 2 : blockIdx.x;
  const int stride = clustered ? gridDim.x / 2 : gridDim.x;

  Ring ring(layout, shared_address(shared), tiling.cluster);
  if (loads && elect_one()) {
    prefetch_map(pipeline.x);
    prefetch_map(pipeline.w);
    ring.init(consumer_warps * tiling.cluster);
  }
  if constexpr (kKind == MathKind::looked_up_int8) {
    copy_look_up_tables(work, shared + layout.tables_at);
  }

  // Nobody may use a barrier or a table, in either block, before it is set up.
  if (clustered) {
    synchronize_cluster();
  } else {
    __syncthreads();
  }

  // The warpgroups share 512 registers a lane: 56 + 2 * 224, or 56 + 3 * 152.
  if (warp_index() >= consumer_warps) {
    shrink_registers<56>();
    if (loads && elect_one()) {
      bool has_turn = false;
      for (int index = first; index < tiling.count; index += stride) {
        load_tile<kKind, kFilters>(pipeline, work, tiling.tile(index, rank), rank, ring, has_turn);
      }
      // The other block must not arrive at barriers that have gone.
      for (int stage = 0; clustered && stage < layout.stages; ++stage) ring.next_empty();
    }
  } else {
    grow_registers<max_consumers(kFilters) == 2 ? 224 : 152>();
    take_turn_in_stream();
    for (int index = first; index < tiling.count; index += stride) {
      compute_tile<kKind, kFilters>(work, tiling.tile(index, rank), ring, layout, shared);
    }
  }
}

template <MathKind kKind>
void run(const Pipeline& pipeline, const Work& work, int blocks, Stream stream) {
  const Tiling& tiling = work.tiling;
  auto* kernel = hopper_kernel<kKind, 64>;
  if (tiling.filters == 128) kernel = hopper_kernel<kKind, std::min(128, max_filters(kKind))>;
  if (tiling.filters == 256) kernel = hopper_kernel<kKind, max_filters(kKind)>;
  const int threads = (tiling.pixels / kWarpgroupPixels + 1) * kWarpgroup;
  launch(kernel,
         {"hopper", stream, blocks, threads, static_cast<std::size_t>(pipeline.shared.bytes),
          kSharedLimit, tiling.cluster},
         pipeline, work);
}

}  // namespace anymul::gpu::hopper
