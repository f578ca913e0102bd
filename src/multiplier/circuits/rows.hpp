// Checks on a row of a multiplier that is too wide for a table: one x with every w. Products are
// doubles, which hold them exactly. The loops are inline, so that they are compiled for their
// caller's instruction set.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace anymul {

/// A row's length is a multiple of this.
inline constexpr std::size_t kRowLanes = 64;

struct RowOperands {
  std::vector<double> values;
  std::vector<double> reciprocals;  ///< of their magnitudes, and 0 for 0
};

/// Totals of the error e.
struct RowErrors {
  double sum = 0;
  double magnitudes = 0;
  double squares = 0;
  double wrong = 0;
  double relative_to_w = 0;  ///< of |e / w|
  double worst = 0;
};

inline RowErrors row_errors(const RowOperands& operands, double x, const double* products) {
  // Each lane has totals of its own, since a compiler may not reorder one sum.
  constexpr std::size_t kLanes = 32;
  double sum[kLanes] = {};
  double magnitudes[kLanes] = {};
  double squares[kLanes] = {};
  double wrong[kLanes] = {};
  double relative[kLanes] = {};
  double worst[kLanes] = {};
  for (std::size_t first = 0; first < operands.values.size(); first += kLanes) {
    const double* w = operands.values.data() + first;
    const double* reciprocals = operands.reciprocals.data() + first;
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const double error = products[first + lane] - x * w[lane];
      const double magnitude = std::fabs(error);
      sum[lane] += error;
      magnitudes[lane] += magnitude;
      squares[lane] += error * error;
      wrong[lane] += magnitude < 1 ? magnitude : 1;
      relative[lane] += magnitude * reciprocals[lane];
      worst[lane] = magnitude > worst[lane] ? magnitude : worst[lane];
    }
  }
  RowErrors totals;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    totals.sum += sum[lane];
    totals.magnitudes += magnitudes[lane];
    totals.squares += squares[lane];
    totals.wrong += wrong[lane];
    totals.relative_to_w += relative[lane];
    totals.worst = std::max(totals.worst, worst[lane]);
  }
  return totals;
}

/// A term in one row.
struct RowTerm {
  double scaled_x;
  const std::int32_t* w;
};

/// Exact, if the magnitudes of the terms and a product add up to less than 2^53.
inline bool is_sum_of(std::span<const RowTerm> terms, std::span<const double> products) {
  double worst[kRowLanes] = {};
  for (std::size_t first = 0; first < products.size(); first += kRowLanes) {
    double rest[kRowLanes];
    for (std::size_t lane = 0; lane < kRowLanes; ++lane) rest[lane] = products[first + lane];
    for (const RowTerm& term : terms) {
      // Left rolled, GCC joins the loops of two terms into one that it cannot vectorise.
#pragma GCC unroll kRowLanes
      for (std::size_t lane = 0; lane < kRowLanes; ++lane) {
        rest[lane] -= term.scaled_x * term.w[first + lane];
      }
    }
    for (std::size_t lane = 0; lane < kRowLanes; ++lane) worst[lane] += std::fabs(rest[lane]);
  }
  return std::ranges::max(worst) == 0;
}

}  // namespace anymul
