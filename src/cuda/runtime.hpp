// What CUDA solvers need of the runtime. The plan has made their device current.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "anymul/device.hpp"

namespace anymul::gpu {

/// Throws `OutOfMemory` or `DeviceError`, which names `what`, unless `status` is success.
void check(cudaError_t status, std::string_view what);

inline void check_launch(std::string_view kernel) { check(cudaGetLastError(), kernel); }

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

/// Lets `kernel` ask for this much shared memory. Returns whether its start may overlap the kernel
/// before it. Asking the runtime at each launch would take a small layer as long as the launch.
bool prepare_kernel(const void* kernel, std::size_t shared_limit, std::string_view name);

/// A function of the driver, in its CUDA 12 form. Nothing links the driver, which may be missing.
void* driver_function(const char* name);

/// Constant bytes on the current device, complete on return, and shared between equal contents.
/// Safe while a stream is being captured. Null for no bytes.
std::shared_ptr<const void> upload(std::span<const std::byte> bytes);

}  // namespace anymul::gpu
