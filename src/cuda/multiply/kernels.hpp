// The kernels of `multiply`. Their tensors have one shape, and are not empty.
#pragma once

#include <cstdint>

#include "anymul/tensor.hpp"
#include "core/device_info.hpp"
#include "multiplier/limits.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

class GateKernel;

/// Any arithmetic but a netlist, and any strides. `core` has its data on the device.
void multiply_elements(const Task& task, const Core& core, const ConstTensorView& x,
                       const ConstTensorView& w, const TensorView& out, Stream stream);

/// A netlist, and any strides.
void multiply_by_gates(const Task& task, const GateKernel& gates, const ConstTensorView& x,
                       const ConstTensorView& w, const TensorView& out, Stream stream);

/// The four-byte result of every pair of bytes, in two bytes each, so that all fit shared memory.
struct PairTable {
  /// With rows of 256, a w that is the same in all lanes would put them all on one bank.
  static constexpr int kPitch = kByteCodes + 2;
  static constexpr int kEntries = kByteCodes * kPitch;

  /// The result's bits are `entries[x * kPitch + w] * step + base`.
  const std::uint16_t* entries = nullptr;
  std::uint32_t step = 1;
  std::uint32_t base = 0;
};

/// Takes four neighbours at a time, and returns false if the layouts do not allow that.
bool multiply_quads(const PairTable& table, const ConstTensorView& x, const ConstTensorView& w,
                    const TensorView& out, const DeviceInfo& device, Stream stream);

}  // namespace anymul::gpu
