// The kernels before and after a netlist's gates.
#pragma once

#include "cuda/cuda_core/netlist/gates.hpp"

namespace anymul::gpu {

void run_slicing(const netlist::Sliced& side, Stream stream);
void run_sliced_sums(const netlist::SlicedCall& call, const SumBatch& batch, Stream stream);

}  // namespace anymul::gpu
