#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/shared/epilogue.cuh"
#include "cuda/tensor_core/shared/passes.hpp"

namespace anymul::gpu {
namespace {

/// One thread for each run of four sums, so that all of a block's loads are in flight at once.
constexpr int kThreads = kBlockSums / 4;

/// The epilogue fits 80 registers, or 128 with integers, fp64 or repair, so that many blocks can
/// wait for memory at once.
template <MathKind kKind>
__global__ void __launch_bounds__(kThreads, kKind == MathKind::f16 ? 6 : 4)
    finish_kernel(const __grid_constant__ Work work) {
  using Sum = typename Math<kKind>::Sum;
  using Addend = std::conditional_t<std::is_integral_v<Sum>, std::uint32_t, Sum>;
  __shared__ Vector<Sum, 4> sums[kThreads];

  const auto block = Block<Sum>::numbered(work, static_cast<int>(blockIdx.x), sums[0].values);
  take_turn_in_stream();

  Vector<Sum, 4> total = block.partial_sums(work, 0)[threadIdx.x];
#pragma unroll 4
  for (int split = 1; split < work.tiling.splits.value(); ++split) {
    const Vector<Sum, 4> part = block.partial_sums(work, split)[threadIdx.x];
    for (int i = 0; i < 4; ++i) {
      total.values[i] = static_cast<Sum>(static_cast<Addend>(total.values[i]) + part.values[i]);
    }
  }
  sums[threadIdx.x] = total;

  bool suspect = false;
  if constexpr (may_need_repair(kKind))
    suspect = any_suspect<approximates_floats(kKind)>(total.values);
  // Also the barrier after which the first warp may read all the sums.
  suspect = __syncthreads_or(suspect);
  if (warp_index() == 0) {
    Strip strip(work, block.group, block.first_pixel);
    strip.read_terms(work, block.group, block.first_pixel);
    finish_block<kKind>(work, block, strip, suspect);
  }
}

}  // namespace

void finish_partial_sums(MathKind math, const Work& work, Stream stream) {
  auto* kernel = finish_kernel<MathKind::f16>;
  if (math == MathKind::f64) kernel = finish_kernel<MathKind::f64>;
  if (is_integer(math)) kernel = finish_kernel<MathKind::int8>;
  if (math == MathKind::split_tf32) kernel = finish_kernel<MathKind::split_tf32>;
  if (approximates_floats(math)) kernel = finish_kernel<MathKind::masked_tf32>;
  launch(kernel, {"split-K sum", stream, count_blocks(work), kThreads}, work);
}

}  // namespace anymul::gpu
