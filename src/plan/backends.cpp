#include "plan/backends.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "cpu/backend.hpp"

#ifdef ANYMUL_CUDA
#include "cuda/backend.hpp"
#endif

namespace anymul {
namespace {

#ifdef ANYMUL_CUDA_OBSTACLE
constexpr std::string_view kWhyNoCuda = ", since " ANYMUL_CUDA_OBSTACLE;
#else
constexpr std::string_view kWhyNoCuda;
#endif

const Backend* cuda_backend() {
#ifdef ANYMUL_CUDA
  return &gpu::backend();
#else
  return nullptr;
#endif
}

}  // namespace

const Backend& backend_of(Device device) {
  if (device.kind == Device::Kind::cpu) return cpu::backend();
  if (cuda_backend() == nullptr) {
    fail("device {} is not available: anymul was built without CUDA{}", to_string(device),
         kWhyNoCuda);
  }
  return *cuda_backend();
}

DeviceInfo describe(Device device) { return backend_of(device).describe(device.index); }

std::string device_name(Device device) { return describe(device).name; }

int cuda_device_count() { return cuda_backend() == nullptr ? 0 : cuda_backend()->device_count(); }

void synchronize(Device device, Stream stream) { DeviceScope(device)->synchronize(stream); }

std::shared_ptr<std::byte> DeviceScope::allocate(std::size_t bytes) const {
  if (bytes == 0) return nullptr;
  auto* memory = static_cast<std::byte*>(backend_.allocate(bytes));
  if (memory == nullptr) {
    fail<OutOfMemory>("out of memory: cannot allocate {} bytes on {}", bytes, to_string(device_));
  }
  return {memory, [&backend = backend_, context = backend_.context()](std::byte* address) {
            backend.deallocate(address, context);
          }};
}

void DeviceScope::check_memory(const void* address, const TensorSpec& spec, Stream stream,
                               std::string_view operation, std::string_view name) const {
  check_address(address, spec, operation, name);
  if (extent_of(spec).size() == 0) return;
  const std::string_view obstacle = backend_.obstacle(address, device_.index, stream);
  if (!obstacle.empty()) {
    fail("{}: {} is said to be on device {}, but {}", operation, name, to_string(device_),
         obstacle);
  }
}

}  // namespace anymul
