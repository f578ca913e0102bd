// The kernel that holds one netlist's gates. It is written as PTX, which the driver compiles.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>

#include "anymul/device.hpp"
#include "multiplier/circuits/netlist.hpp"
#include "netlist/slices.hpp"

namespace anymul::gpu {

/// Adjacent sums, and the planes of all their products as [run][output][sum].
struct SumBatch {
  std::int64_t first = 0;
  std::int64_t count = 0;
  Plane* products = nullptr;
};

std::string gates_ptx(const Netlist& netlist);

class GateKernel {
 public:
  /// Compiles it for the current context, unless that has been done.
  explicit GateKernel(const Netlist& netlist);

  void run(const netlist::SlicedCall& call, const SumBatch& batch, Stream stream) const;

 private:
  CUfunction function_;
};

}  // namespace anymul::gpu
