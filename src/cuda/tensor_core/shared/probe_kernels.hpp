// Kernels that measure the tensor cores. They take the kinds of math that lift nothing.
#pragma once

#include <cstdint>

#include "anymul/device.hpp"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu {

struct WarpCycles {
  int block = 0;
  int warp = 0;
  int processor = 0;
  int instructions = 0;
  /// With the loads of its fragments, and less the cost of reading the clock.
  double cycles_per_instruction = 0;
  double clock_cycles = 0;  ///< that cost
};

/// Finite in every type, and busy enough to draw the power that real operands do.
ANYMUL_HD std::uint32_t probe_operand(std::uint32_t index) {
  return ((index + 1) * 0x9e3779b9U & 0x83ff83ffU) | 0x38003800U;
}

// `repeat_instruction` returns how many sums it adds a chunk to. `sink` is all but never written.

namespace mma_tier {
double repeat_instruction(MathKind math, int processors, void* sink, Stream stream);
/// `records` has room for every warp.
void run_instrumented(MathKind math, const Work& work, WarpCycles* records);
}  // namespace mma_tier

namespace hopper {
double repeat_instruction(MathKind math, int processors, void* sink, Stream stream);
}  // namespace hopper

}  // namespace anymul::gpu
