// What the solvers for accumulators share. They line up x and w, take the steps of each sum, and
// apply the epilogue in a pass of its own.
#pragma once

#include <cstddef>
#include <string>

#include "passes/line_up.hpp"
#include "stepwise/arithmetic.hpp"
#include "stepwise/sums.hpp"

namespace anymul::stepwise {

inline constexpr Features kSupported =
    kEveryProduct | kEpilogueSteps | Features{Feature::accumulator,        Feature::float_ports,
                                              Feature::quantized_operands, Feature::wide_codes,
                                              Feature::wide_sums,          Feature::ordered_sums,
                                              Feature::coded_floats,       Feature::group_scales};

/// Why no solver here runs `task`, or nothing.
std::string obstacle(const Task& task);

/// Without a source. That of w starts at its origin.
Lines x_lines(const Task& task);
Lines w_lines(const Task& task);
Source from_origin(const Task& task, const Source& w);

FinishSumsPass finishing(const Task& task, const RawSums& sums);
std::size_t bytes_of(const Task& task, const RawSums& sums);

/// How many lines a device wants side by side in a panel. 0 is all, padded to `multiple`.
struct PanelShape {
  std::int64_t x_block;
  std::int64_t w_block;
  std::int64_t multiple = 1;
};

/// The workspace holds x's panel and the raw sums, and the packed weights are w's panel.
class StepwiseKernel : public Kernel {
 public:
  StepwiseKernel(const Task& task, const PanelShape& shape, const Backend& backend);

  /// With the memory, and the time of the passes.
  static Candidate candidate(const Task& task, const PanelShape& shape, const DeviceInfo& device,
                             const Backend& backend);

  [[nodiscard]] std::string weight_format() const override;
  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override;
  void run(const Arguments& arguments) const override;

 protected:
  virtual void add_up(const SumsCall& call, Stream stream) const = 0;

 private:
  Task task_;
  const Backend& backend_;
  Arithmetic arithmetic_;
  SumsCall call_;
  LineUpPass x_;
  LineUpPass w_;
  FinishSumsPass finish_;
};

}  // namespace anymul::stepwise
