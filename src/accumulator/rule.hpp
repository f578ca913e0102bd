// What an accumulator comes to for one problem, as plain data that a kernel can take by value.
#pragma once

#include <cstdint>

#include "accumulator/details.hpp"

namespace anymul {

struct StepRule {
  /// `exact` is for integers. Exact floats that need steps are `rounded`, to fp32.
  StepKind kind = StepKind::exact;
  std::int64_t chunk = 0;

  bool is_signed = false;
  int bits = 0;
  std::int64_t least = INT64_MIN;
  std::int64_t most = INT64_MAX;
  /// In the memory of whoever takes the steps.
  const std::uint16_t* adder = nullptr;

  Rounder sum;
  Rounder product;
  bool rounds_products = false;
  bool is_stochastic = false;
  bool draws_by_column = true;
  std::uint32_t seed = 0;

  BlockShape block;
  bool cuts_to_tf32 = false;
  // The block's figures as powers of two.
  double alignment = 0;
  double floor = 0;
  double least_x = 0;
  double least_w = 0;
  double least_sum = 0;

  Watch watch = Watch::nothing;
  double watched_largest = 0;  ///< of a float sum

  static StepRule for_integers(const Accumulator& accumulator, bool is_signed);
  static StepRule for_floats(const Accumulator& accumulator, const ElementFormat& x,
                             const ElementFormat& w);

  /// A bound on |sum| of `depth` integer products of at most `largest`, from a start of `from`.
  [[nodiscard]] double largest_sum(std::int64_t depth, double largest, double from,
                                   bool may_be_negative) const;
};

}  // namespace anymul
