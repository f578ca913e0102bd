// Measurements of the tensor cores themselves, for `anymul bench`.
#pragma once

#include <cstdint>
#include <vector>

#include "anymul/device.hpp"
#include "anymul/dtype.hpp"
#include "cuda/tensor_core/shared/probe_kernels.hpp"

namespace anymul::gpu {

/// Products per second of the device's fastest matrix instruction, with nothing to load or store.
/// fp32 means TF32, and any integer type int8.
double tensor_ceiling(Device device, DType type);

/// Runs the `mma.sync` tier's GEMM with a clock around each chunk's instructions. Types as above.
std::vector<WarpCycles> measure_cycles(Device device, DType type, std::int64_t rows,
                                       std::int64_t columns, std::int64_t depth);

}  // namespace anymul::gpu
