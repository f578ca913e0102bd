#pragma once

#include <vector>

#include "tolerance.hpp"
#include "workloads/inputs.hpp"

namespace anymul::cli {

/// Checks an output at a few elements.
class SpotCheck {
 public:
  /// Against exact sums, which it works out product by product.
  SpotCheck(const std::vector<Summands>& samples, const Options& options);
  /// Against the reference solver, for sums that an accumulator has made.
  SpotCheck(const Workload& workload, const Inputs& inputs, const Options& options,
            const TensorSpec& out, int samples);

  /// Fills `out` with a value that no correct result has.
  static void poison(const TensorView& out);
  [[nodiscard]] Agreement compare(const ConstTensorView& out, const Tolerance& tolerance) const;

  /// Products per exact sum.
  [[nodiscard]] std::int64_t depth() const { return depth_; }

 private:
  struct Expected {
    std::int64_t offset;
    double value;
    double magnitude;
  };

  std::vector<Expected> expected_;
  std::int64_t depth_ = 0;
};

}  // namespace anymul::cli
