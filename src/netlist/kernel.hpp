// What the solvers for netlists share. They line up x and w and apply the epilogue as those for
// accumulators do.
#pragma once

#include <cstddef>
#include <string>

#include "netlist/slices.hpp"
#include "stepwise/kernel.hpp"

namespace anymul::netlist {

inline constexpr Features kSupported = kEpilogueSteps | Features{Feature::netlist,
                                                                 Feature::approximate_floats,
                                                                 Feature::approximate_integers,
                                                                 Feature::quantized_operands,
                                                                 Feature::wide_codes,
                                                                 Feature::wide_sums,
                                                                 Feature::ordered_sums};

/// Why no solver here runs `task`, or nothing.
std::string obstacle(const Task& task);

/// Without addresses.
SlicedCall call_of(const Task& task);

/// The workspace ends with the planes of x and w, and then the device's own scratch memory.
class SlicedKernel : public stepwise::StepwiseKernel {
 public:
  SlicedKernel(const Task& task, const Backend& backend);

  /// With the memory but for the scratch, and the time of the passes.
  static Candidate candidate(const Task& task, const DeviceInfo& device, const Backend& backend);

 protected:
  /// Slices x and w, and writes every sum.
  virtual void add_slices(const SlicedCall& call, std::byte* scratch, Stream stream) const = 0;

 private:
  void add_up(const stepwise::SumsCall& lined_up, Stream stream) const final;

  SlicedCall sliced_;
};

}  // namespace anymul::netlist
