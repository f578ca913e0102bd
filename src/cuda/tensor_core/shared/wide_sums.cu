// Joins planes of int32 sums into int64, and applies the epilogue.
#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/shared/block.cuh"
#include "cuda/tensor_core/shared/passes.hpp"

namespace anymul::gpu {
namespace {

/// One thread for each run of four sums.
constexpr int kThreads = kBlockSums / 4;

__global__ void __launch_bounds__(kThreads, 8)
    finish_wide(const __grid_constant__ Work work, const __grid_constant__ WideSums wide) {
  const auto block = Block<std::int32_t>::numbered(work, static_cast<int>(blockIdx.x), nullptr);
  const unsigned row = threadIdx.x / (kBlockFilters / 4);
  // The swizzle is its own inverse.
  const int filter =
      block.first_filter + block.index(row, threadIdx.x * 4 % kBlockFilters) % kBlockFilters;
  const int pixel = block.first_pixel + row;
  take_turn_in_stream();
  if (pixel >= work.piece.pixels || filter >= work.filters) return;

  const Pixel place = work.piece.whole(block.group, pixel);
  Vector<std::int64_t, 4> sums{};
  if (wide.filter_constants != nullptr) {
    const std::int64_t* own = wide.filter_constants + place.group * round_up(work.filters, 2);
    for (int i = 0; i < 4; ++i) sums.values[i] = own[filter + i];
  }
  const FastDivisor& splits = work.tiling.splits;
#pragma unroll 4
  for (int index = 0; index < wide.planes * splits.value(); ++index) {
    const Vector<std::int32_t, 4> part = block.partial_sums(work, index)[threadIdx.x];
    const int shift = wide.shifts[splits.divide(index).quotient];
    for (int i = 0; i < 4; ++i) {
      sums.values[i] =
          static_cast<std::int64_t>(static_cast<std::uint64_t>(sums.values[i]) +
                                    (static_cast<std::uint64_t>(part.values[i]) << shift));
    }
  }

  const Epilogue& epilogue = work.epilogue;
  if (epilogue.is_plain() && epilogue.out_dtype == DType::i64 && work.passes.stores_vectors) {
    return store_vector(static_cast<std::int64_t*>(epilogue.out) +
                            offset_of(work.geometry, epilogue.out_strides, place) + filter,
                        sums);
  }
#pragma unroll 1
  for (int i = filter; i < min(filter + 4, work.filters); ++i) {
    finish(epilogue, work.geometry, place, i, sums.values[0]);
    // Indexing by `i` would move the sums out of their registers.
    for (int next = 1; next < 4; ++next) sums.values[next - 1] = sums.values[next];
  }
}

}  // namespace

void finish_wide_sums(const Work& work, const WideSums& sums, Stream stream) {
  launch(finish_wide, {"wide sums", stream, count_blocks(work), kThreads}, work, sums);
}

}  // namespace anymul::gpu
