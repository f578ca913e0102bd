#include "cuda/context.hpp"

#include <cuda.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "cuda/runtime.hpp"

namespace anymul::gpu {
namespace {

constexpr int kOldestMajor = 8;

/// Why each GPU cannot be used, or nothing.
struct Census {
  std::vector<std::string> obstacles;
  std::string obstacle_to_all;
};

std::string obstacle_of(cudaError_t status) {
  if (status != cudaErrorInsufficientDriver) return cudaGetErrorString(status);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "there is no NVIDIA driver";
  return fmt::format(
      "the NVIDIA driver is for CUDA {0}.{1}, and anymul was built with CUDA {2}. Update the "
      "driver, or build anymul with CUDA {0}",
      driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
}

std::string obstacle_of_gpu(int index) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index), "finding GPUs");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index), "finding GPUs");
  if (major >= kOldestMajor) return {};
  return fmt::format("the GPU is sm_{}{}, and the solvers need sm_{}0 or newer", major, minor,
                     kOldestMajor);
}

Census take_census() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  cudaGetLastError();
  if (status != cudaSuccess) return {{}, obstacle_of(status)};
  Census census;
  for (int index = 0; index < count; ++index) census.obstacles.push_back(obstacle_of_gpu(index));
  if (count > 0 && std::ranges::count(census.obstacles, "") == 0) return {{}, census.obstacles[0]};
  return census;
}

const Census& census() {
  static const auto& result = *new Census(take_census());  // tensors may outlive the statics
  return result;
}

#define ANYMUL_DRIVER_FUNCTION(member, name) \
  decltype(name)* member = reinterpret_cast<decltype(name)*>(driver_function(#name))

struct Driver {
  ANYMUL_DRIVER_FUNCTION(get_current, cuCtxGetCurrent);
  ANYMUL_DRIVER_FUNCTION(set_current, cuCtxSetCurrent);
  ANYMUL_DRIVER_FUNCTION(get_id, cuCtxGetId);
  ANYMUL_DRIVER_FUNCTION(inspect_address, cuPointerGetAttribute);
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

}  // namespace

int device_count() { return static_cast<int>(census().obstacles.size()); }

void check_device(int index) {
  const auto& [obstacles, obstacle_to_all] = census();
  const bool exists = index >= 0 && index < device_count();
  if (const std::string& obstacle = exists ? obstacles[index] : obstacle_to_all;
      !obstacle.empty()) {
    fail("device cuda:{} is not available: {}", index, obstacle);
  }
  if (!exists) {
    fail("device cuda:{} is not available: the number of GPUs is {}", index, device_count());
  }
}

Backend::Previous enter_device(int index) {
  check_device(index);
  CUcontext context = nullptr;
  driver().get_current(&context);
  int current = 0;
  check(cudaGetDevice(&current), "asking for the current device");
  if (context != nullptr && current == index) return {};
  check(cudaSetDevice(index), "selecting the device");
  // A thread with no context would have been given this one by its own first call.
  return {current != index, context};
}

void leave_device(const Backend::Previous& previous) noexcept {
  if (previous.changed) driver().set_current(static_cast<CUcontext>(previous.context));
}

std::uint64_t context_id() {
  unsigned long long id = 0;
  if (driver().get_id(nullptr, &id) != CUDA_SUCCESS) {
    fail<DeviceError>("the current CUDA context is not valid");
  }
  return id;
}

void free_in_context(void* memory, std::uint64_t context) noexcept {
  CUcontext owner = nullptr;
  unsigned long long id = 0;
  const auto address = reinterpret_cast<CUdeviceptr>(memory);
  if (driver().inspect_address(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, address) != CUDA_SUCCESS ||
      driver().get_id(owner, &id) != CUDA_SUCCESS || id != context) {
    return;
  }
  CUcontext previous = nullptr;
  driver().get_current(&previous);
  driver().set_current(owner);
  if (const OutsideCapture outside; cudaFree(memory) != cudaSuccess) cudaGetLastError();
  driver().set_current(previous);
}

cudaStream_t setup_stream() {
  static std::mutex mutex;
  static auto& streams = *new std::map<std::uint64_t, cudaStream_t>;
  const std::scoped_lock lock(mutex);
  cudaStream_t& stream = streams[context_id()];
  if (stream == nullptr) {
    const OutsideCapture outside;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  }
  return stream;
}

}  // namespace anymul::gpu
