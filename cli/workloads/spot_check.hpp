#pragma once

#include <vector>

#include "tolerance.hpp"
#include "workloads/inputs.hpp"

namespace anymul::cli {

/// Checks an output at a few elements, whose sums it works out product by product.
class SpotCheck {
 public:
  SpotCheck(const std::vector<Summands>& samples, const Options& options);

  /// Fills `out` with a value that no correct result has.
  static void poison(const TensorView& out);
  [[nodiscard]] Agreement compare(const ConstTensorView& out, const Tolerance& tolerance) const;

  /// Products per sum.
  [[nodiscard]] std::int64_t depth() const { return depth_; }

 private:
  struct Expected {
    std::int64_t offset;
    double value;
    double magnitude;
  };

  std::vector<Expected> expected_;
  std::int64_t depth_;
};

}  // namespace anymul::cli
