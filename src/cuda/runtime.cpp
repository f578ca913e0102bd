#include "cuda/runtime.hpp"

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/fail.hpp"
#include "cuda/backend.hpp"
#include "cuda/context.hpp"

namespace anymul::gpu {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  if (status == cudaErrorMemoryAllocation) fail<OutOfMemory>("{}: out of GPU memory", what);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    fail<DeviceError>(
        "{}: this build of anymul has no code that this GPU and its driver can run ({}). Build it "
        "again on this machine",
        what, cudaGetErrorName(status));
  }
  fail<DeviceError>("{}: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status));
}

bool prepare_kernel(const void* kernel, std::size_t shared_limit, std::string_view name) {
  struct Known {
    std::optional<std::uint64_t> context;
    std::size_t shared_limit = 0;
    bool may_overlap = false;
  };
  thread_local std::unordered_map<const void*, Known> kernels;
  Known& known = kernels[kernel];
  const std::uint64_t context = context_id();
  if (known.context == context && known.shared_limit >= shared_limit) return known.may_overlap;
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, kernel), name);
  if (shared_limit > static_cast<std::size_t>(compiled.maxDynamicSharedSizeBytes)) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_limit)),
          name);
  }
  known = {context, shared_limit, compiled.ptxVersion >= 90};
  return known.may_overlap;
}

void* driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), name);
#endif
  if (function == nullptr) fail<DeviceError>("the NVIDIA driver lacks {}", name);
  return function;
}

std::shared_ptr<const void> upload(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  static std::mutex mutex;
  static auto& uploads =
      *new std::map<std::pair<std::uint64_t, std::string>, std::weak_ptr<const void>>;
  std::pair key(context_id(),
                std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  const std::scoped_lock lock(mutex);
  if (const auto found = uploads.find(key); found != uploads.end()) {
    if (auto shared = found->second.lock()) return shared;
  }
  std::erase_if(uploads, [](const auto& entry) { return entry.second.expired(); });

  const std::shared_ptr<void> memory(
      backend().allocate(bytes.size()),
      [context = key.first](void* address) { backend().deallocate(address, context); });
  if (memory == nullptr) check(cudaErrorMemoryAllocation, "uploading a multiplier");
  backend().complete({setup_stream()}, [&](Stream stream) {
    backend().copy_bytes(bytes.data(), memory.get(), bytes.size(), stream);
  });
  uploads.insert_or_assign(std::move(key), memory);
  return memory;
}

}  // namespace anymul::gpu
