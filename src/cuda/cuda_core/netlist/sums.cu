#include "cuda/cuda_core/netlist/sums.hpp"

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"

namespace anymul::gpu {
namespace {

constexpr int kThreads = 128;

__device__ std::int64_t thread_index() { return std::int64_t{blockIdx.x} * kThreads + threadIdx.x; }

__global__ void __launch_bounds__(kThreads) slice_lines(const netlist::Sliced side) {
  take_turn_in_stream();
  if (thread_index() < side.all_lines() * side.runs()) side.slice(thread_index());
}

template <class Sum>
__global__ void __launch_bounds__(kThreads)
    add_planes(const netlist::SlicedCall call, const SumBatch batch) {
  take_turn_in_stream();
  const std::int64_t own = thread_index();
  if (own >= batch.count) return;
  Sum sum(call, batch.first + own);
#pragma unroll 1
  for (int run = 0; run < call.x.runs(); ++run) {
    sum.add(call, run, batch.products + batch.count * run * call.outputs + own, batch.count);
  }
  sum.store(call, batch.first + own);
}

}  // namespace

void run_slicing(const netlist::Sliced& side, Stream stream) {
  const auto blocks = ceil_div<std::int64_t>(side.all_lines() * side.runs(), kThreads);
  launch(slice_lines, {"slicing operands", stream, blocks, kThreads}, side);
}

void run_sliced_sums(const netlist::SlicedCall& call, const SumBatch& batch, Stream stream) {
  const Launch how{"adding a netlist's products", stream,
                   ceil_div<std::int64_t>(batch.count, kThreads), kThreads};
  launch(call.x.format == OperandFormat::floating ? add_planes<netlist::FloatSum>
                                                  : add_planes<netlist::IntegerSum>,
         how, call, batch);
}

}  // namespace anymul::gpu
