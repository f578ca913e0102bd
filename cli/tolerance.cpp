#include "tolerance.hpp"

#include <algorithm>
#include <cmath>

#include "measure/sum_bound.hpp"
#include "problem/details.hpp"

namespace anymul::cli {
namespace {

double unit_roundoff(DType type) {
  switch (type) {
    case DType::f16:
      return 0x1p-11;
    case DType::bf16:
      return 0x1p-8;
    case DType::f32:
      return 0x1p-24;
    case DType::f64:
      return 0x1p-53;
    default:
      return 0;
  }
}

}  // namespace

bool Tolerance::admits(double result, double expected, double magnitude) const {
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(result) : result == expected;
  if (same_bits) return result == expected && std::signbit(result) == std::signbit(expected);
  return std::abs(result - expected) <=
         of_magnitude * magnitude + of_result * std::abs(expected) + absolute;
}

Tolerance tolerance_for(std::int64_t depth, DType operands, DType out, Precision precision,
                        Activation activation, std::string_view algorithm, double extra_roundoffs) {
  constexpr double kTf32Product = 0x1p-9;
  constexpr double kWinogradGrowth = 1024;
  constexpr double kSteepestActivation = 1.13;

  Tolerance tolerance;
  if (!is_float(out)) return tolerance;
  const double unit = unit_roundoff(operands == DType::f64 ? DType::f64 : DType::f32);
  tolerance.of_magnitude = (is_float(operands) ? static_cast<double>(depth + 8) : 8) * unit;
  tolerance.of_magnitude += extra_roundoffs * unit;
  if (is_winograd(algorithm)) tolerance.of_magnitude += kWinogradGrowth * unit;
  if (precision == Precision::tf32 || precision == Precision::fast) {
    tolerance.of_magnitude += operands == DType::f32 ? kTf32Product : 0;
  }
  tolerance.of_result = unit_roundoff(out);
  tolerance.absolute = out == DType::f16 ? 0x1p-25 : out == DType::f64 ? 0x1p-1022 : 0x1p-126;
  if (activation > Activation::relu) {
    tolerance.of_magnitude *= kSteepestActivation;
    tolerance.of_result += 16 * unit;
    tolerance.absolute += 16 * unit;
  }
  return tolerance;
}

Tolerance tolerance_for(const Problem& problem, std::string_view algorithm, Device device) {
  const Task& task = problem.details().task;
  const Geometry& geometry = task.geometry;
  if (task.has(Feature::accumulator)) {
    const Activation activation = task.datapath.options.activation;
    if (activation <= Activation::relu) return {.same_bits = true};
    Tolerance tolerance = tolerance_for(0, DType::f32, problem.output().dtype, Precision::strict,
                                        activation, algorithm);
    tolerance.of_magnitude = 0;
    return tolerance;
  }
  const auto for_sums = [&](std::int64_t depth, DType operands, Precision precision) {
    return tolerance_for(depth, operands, problem.output().dtype, precision,
                         task.datapath.options.activation, algorithm,
                         measure::extra_roundoffs(problem, algorithm, device));
  };
  if (!task.encodings)
    return for_sums(geometry.depth(), problem.operands().x.dtype, task.precision());
  if (!task.is_integer()) return for_sums(geometry.depth(), DType::f32, task.precision());
  // The sum of a group of integers is exact, and only the groups add as floats.
  const std::int64_t group = std::min(task.x_groups.channels, task.w_groups.channels);
  const std::int64_t groups =
      task.has(Feature::group_scales) ? geometry.taps() * ceil_div(geometry.channels, group) : 0;
  return for_sums(groups, DType::f32, Precision::strict);
}

void Agreement::add(double result, double expected, bool admitted) {
  ++checked_;
  wrong_ += admitted ? 0 : 1;
  if (!std::isfinite(result - expected)) return;
  error_squares_ += (result - expected) * (result - expected);
  squares_ += expected * expected;
}

double Agreement::relative_error() const {
  return error_squares_ == 0 ? 0 : std::sqrt(error_squares_ / squares_);
}

}  // namespace anymul::cli
