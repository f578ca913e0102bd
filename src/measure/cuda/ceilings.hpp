// A GPU's measured limits, from kernels that do one thing as fast as it can.
#pragma once

#include "anymul/device.hpp"
#include "anymul/dtype.hpp"

namespace anymul::gpu {

/// Bytes per second read from the device's memory.
double bandwidth_ceiling(Device device);

/// Products per second without tensor cores: in fp64 for `DType::f64`, otherwise in fp32.
double core_ceiling(Device device, DType type);

}  // namespace anymul::gpu
