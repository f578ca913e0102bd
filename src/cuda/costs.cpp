#include "cuda/costs.hpp"

namespace anymul::gpu {
namespace {

/// Fitted on an H100 80GB HBM3.
constexpr GpuCosts kHopper;

// The other two were never measured. They are the H100's, with the rates of `mma.sync` scaled by
// the data sheets.

/// A100 and B200.
constexpr GpuCosts kDataCentre{.mma_int8_sums_per_cycle = 13,
                               .mma_f64_sums_per_cycle = 3,
                               .added_fma_sums_per_cycle = 0.9,
                               .truncated_sums_per_cycle = 0.35};
/// GeForce and workstation cards.
constexpr GpuCosts kGraphics{.mma_float_sums_per_cycle = 4,
                             .mma_int8_sums_per_cycle = 7,
                             .mma_f64_sums_per_cycle = 0.1,
                             .added_mma_sums_per_cycle = 0.5};

}  // namespace

const GpuCosts& costs_of(const DeviceInfo& device) {
  if (device.costs != nullptr) return *device.costs;
  if (device.compute_capability == 90) return kHopper;
  return device.compute_capability == 80 || device.compute_capability == 100 ? kDataCentre
                                                                             : kGraphics;
}

double moving_seconds(const DeviceInfo& device, double bytes) {
  return bytes / (device.bytes_per_second * costs_of(device).memory_efficiency);
}

}  // namespace anymul::gpu
