#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/hopper/wgmma.cuh"
#include "cuda/tensor_core/shared/probe_kernels.hpp"

namespace anymul::gpu::hopper {
namespace {

constexpr int kChunks = 1024;
constexpr int kFilters = 256;
constexpr int kThreads = 2 * kWarpgroup;

template <MathKind kKind>
__global__ void __launch_bounds__(kThreads, 1) repeat_kernel(void* sink) {
  using Sum = typename Math<kKind>::Sum;
  constexpr int kWords = (kWarpgroupPixels + kFilters) * kChunkBytes / 4;
  __shared__ __align__(kStageAlignment) std::uint32_t stage[kWords];
  take_turn_in_stream();
  for (int word = threadIdx.x; word < kWords; word += kThreads) stage[word] = probe_operand(word);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();

  const std::uint32_t x = shared_address(stage);
  Sum sums[kFilters / 2] = {};
  pin(sums);
#pragma unroll 1
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    begin_products();
#pragma unroll
    for (int step = 0; step < kStepsPerChunk; ++step) {
      wgmma<kKind, false>(sums, SharedTile(x).step(step),
                          SharedTile(x + kWarpgroupPixels * kChunkBytes).step(step));
    }
    commit_products();
    wait_for_products<1>();
  }
  wait_for_products<0>();
  pin(sums);
  Sum total = 0;
  for (const Sum sum : sums) total += sum;
  if (total == 12345) *static_cast<Sum*>(sink) = total;
}

}  // namespace

double repeat_instruction(MathKind math, int processors, void* sink, Stream stream) {
  with_math(math, [&]<MathKind kKind>() {
    if constexpr (!lifts_in_registers(kKind) && kKind != MathKind::f64) {
      launch(repeat_kernel<kKind>, {"wgmma ceiling", stream, processors, kThreads}, sink);
    }
  });
  return static_cast<double>(processors) * kThreads * (kFilters / 2) * kChunks;
}

}  // namespace anymul::gpu::hopper
