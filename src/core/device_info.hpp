#pragma once

#include <cstddef>
#include <string>

#include "anymul/device.hpp"

namespace anymul {

struct GpuCosts;

/// All that the planner knows of a device, so that it can be tested without one.
struct DeviceInfo {
  Device device;
  std::string name;
  int processors = 1;  ///< a GPU's multiprocessors, or the CPU threads in use
  double clock_hz = 0;
  double bytes_per_second = 0;
  std::size_t cache_bytes = 0;  ///< L2

  int compute_capability = 0;       ///< 90 for an H100; 0 on the CPU
  std::size_t shared_bytes = 0;     ///< the most that one block can ask for
  const GpuCosts* costs = nullptr;  ///< in place of its family's, while those are being fitted
};

}  // namespace anymul
