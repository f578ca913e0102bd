// The error bounds of docs/numerics.md, for checking results.
#pragma once

#include <cstdint>
#include <string_view>

#include "anymul/problem.hpp"

namespace anymul::cli {

struct Tolerance {
  double of_magnitude = 0;  ///< times the sum of the magnitudes of what was added
  double of_result = 0;
  double absolute = 0;
  bool same_bits = false;  ///< down to the sign of a zero

  /// For comparing two results that were both rounded.
  [[nodiscard]] Tolerance doubled() const {
    return {2 * of_magnitude, 2 * of_result, 2 * absolute, same_bits};
  }
  /// NaN agrees with NaN, and an infinity with itself.
  [[nodiscard]] bool admits(double result, double expected, double magnitude) const;
};

/// For sums of `depth` products of `operands`, stored as `out` after `activation`. The device may
/// add `extra_roundoffs` to the bound.
Tolerance tolerance_for(std::int64_t depth, DType operands, DType out, Precision precision,
                        Activation activation, std::string_view algorithm,
                        double extra_roundoffs = 0);

/// For what `algorithm` makes of `problem` on `device`. An accumulator leaves no room at all, but
/// for the roundings of a smooth activation.
Tolerance tolerance_for(const Problem& problem, std::string_view algorithm, Device device);

inline bool is_winograd(std::string_view algorithm) { return algorithm.starts_with("winograd"); }

/// Gathers how far results are from what was expected.
class Agreement {
 public:
  void add(double result, double expected, bool admitted);

  [[nodiscard]] std::int64_t checked() const { return checked_; }
  [[nodiscard]] std::int64_t wrong() const { return wrong_; }
  /// In norm, over the finite values.
  [[nodiscard]] double relative_error() const;

 private:
  std::int64_t checked_ = 0;
  std::int64_t wrong_ = 0;
  double error_squares_ = 0;
  double squares_ = 0;
};

}  // namespace anymul::cli
