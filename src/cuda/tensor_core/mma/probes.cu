#include "cuda/tensor_core/mma/main_loop.cuh"
#include "cuda/tensor_core/shared/probe_kernels.hpp"

namespace anymul::gpu::mma_tier {
namespace {

constexpr int kChunks = 1024;
constexpr int kChains = 8;

template <MathKind kKind>
__global__ void __launch_bounds__(kThreads) repeat_kernel(void* sink) {
  using Sum = typename Math<kKind>::Sum;
  take_turn_in_stream();
  Fragment x;
  Fragment w;
  for (int word = 0; word < 4; ++word) {
    x.words[word] = probe_operand(8 * threadIdx.x + word);
    w.words[word] = probe_operand(8 * threadIdx.x + word + 4);
  }
  Sum sums[4 * kChains] = {};
  for (int step = 0; step < kChunks * kStepsPerChunk; ++step) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain)
      mma<kKind, false>(&sums[4 * chain], x, w, chain % 2);
  }
  for (const Sum sum : sums) {
    if (sum == 12345) *static_cast<Sum*>(sink) = sum;
  }
}

class ClockProbe {
 public:
  __device__ __forceinline__ void start() { started_ = clock64(); }
  __device__ __forceinline__ void stop(int instructions) {
    cycles_ += clock64() - started_;
    instructions_ += instructions;
    ++readings_;
  }

  [[nodiscard]] __device__ WarpCycles record() const {
    ClockProbe empty;
#pragma unroll
    for (int trial = 0; trial < 16; ++trial) {
      empty.start();
      empty.stop(0);
    }
    const double reading = static_cast<double>(empty.cycles_) / empty.readings_;
    int processor = 0;
    asm("mov.u32 %0, %%smid;" : "=r"(processor));
    return {static_cast<int>(blockIdx.x),
            warp_index(),
            processor,
            instructions_,
            (static_cast<double>(cycles_) - reading * readings_) / instructions_,
            reading};
  }

 private:
  std::int64_t started_ = 0;
  std::int64_t cycles_ = 0;
  int instructions_ = 0;
  int readings_ = 0;
};

template <MathKind kKind>
__global__ void __launch_bounds__(kThreads, 2)
    instrumented_kernel(const __grid_constant__ Work work, WarpCycles* records) {
  ClockProbe probe;
  compute_tile<kKind, kTilePixels, kWarpFilters>(work, probe);
  const WarpCycles record = probe.record();
  if (lane_index() == 0) records[record.block * (kThreads / kWarp) + record.warp] = record;
}

}  // namespace

double repeat_instruction(MathKind math, int processors, void* sink, Stream stream) {
  const int blocks = 4 * processors;
  with_math(math, [&]<MathKind kKind>() {
    if constexpr (!lifts_in_registers(kKind)) {
      launch(repeat_kernel<kKind>, {"mma ceiling", stream, blocks, kThreads}, sink);
    }
  });
  return static_cast<double>(blocks) * kThreads * 4 * kChains * kChunks;
}

void run_instrumented(MathKind math, const Work& work, WarpCycles* records) {
  const std::size_t bytes = shared_bytes(math, kTilePixels, kWarpFilters);
  with_math(math, [&]<MathKind kKind>() {
    if constexpr (!lifts_in_registers(kKind)) {
      launch(instrumented_kernel<kKind>,
             {"instrumented GEMM", {}, work.tiling.count, kThreads, bytes, bytes}, work, records);
    }
  });
}

}  // namespace anymul::gpu::mma_tier
