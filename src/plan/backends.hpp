#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "solver/backend.hpp"

namespace anymul {

/// Throws if this build has no such backend. Says nothing of whether the device exists.
const Backend& backend_of(Device device);

/// Throws if there is no such device.
DeviceInfo describe(Device device);

/// Makes a device current, and then puts back what the caller had.
class DeviceScope {
 public:
  explicit DeviceScope(Device device)
      : device_(device), backend_(backend_of(device)), previous_(backend_.enter(device.index)) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { backend_.leave(previous_); }

  const Backend& operator*() const { return backend_; }
  const Backend* operator->() const { return &backend_; }
  [[nodiscard]] Device device() const { return device_; }

  /// Memory from outside the pool, which any stream may use.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const;
  /// Throws unless the device can use `address` for a tensor like `spec`.
  void check_memory(const void* address, const TensorSpec& spec, Stream stream,
                    std::string_view operation, std::string_view name) const;

 private:
  Device device_;
  const Backend& backend_;
  Backend::Previous previous_;
};

}  // namespace anymul
