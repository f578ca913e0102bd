#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include "anymul/export.hpp"

namespace anymul {

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  /// Reads "cpu", "cuda" or "cuda:1".
  ANYMUL_EXPORT static Device parse(std::string_view text);

  friend bool operator==(const Device&, const Device&) = default;
};

/// A `cudaStream_t`; null is the default stream. Work on the CPU ignores it.
struct Stream {
  void* handle = nullptr;
};

ANYMUL_EXPORT std::string to_string(Device device);

/// The hardware's own name, such as "NVIDIA H100 80GB HBM3".
ANYMUL_EXPORT std::string device_name(Device device);

/// 0 without a driver, a GPU, or CUDA in this build.
ANYMUL_EXPORT int cuda_device_count();

/// Waits for the work queued on `stream`.
ANYMUL_EXPORT void synchronize(Device device, Stream stream = {});

/// How many threads the CPU solvers use. The default is one per available core.
ANYMUL_EXPORT void set_num_threads(int count);
ANYMUL_EXPORT int num_threads();

}  // namespace anymul
