#include "verify.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "anymul/error.hpp"
#include "arithmetic/epilogue.hpp"
#include "arithmetic/format.hpp"
#include "measure/sum_bound.hpp"
#include "problem/details.hpp"

namespace anymul::cli {
namespace {

template <class Value = double>
std::vector<Value> values_of(const Tensor& tensor) {
  const Tensor dense(TensorSpec::dense(tensor.spec.dtype, tensor.spec.shape));
  copy(tensor, dense);
  std::vector<Value> values(dense.spec.elements());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = load_as<Value>(dense.data, dense.spec.dtype, i);
  }
  return values;
}

Tensor magnitudes_of(const Tensor& tensor, DType type) {
  Tensor magnitudes(TensorSpec::dense(type, tensor.spec.shape));
  const std::vector<double> values = values_of(tensor);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    store_as(magnitudes.data, type, i, std::abs(values[i]));
  }
  return magnitudes;
}

/// Tensor cores align a subnormal operand as if it were the least normal number of its type.
void raise_subnormals(const Tensor& magnitudes, DType type) {
  const double least = type == DType::f16 ? 0x1p-14 : type == DType::f64 ? 0 : 0x1p-126;
  const std::vector<double> values = values_of(magnitudes);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0 && values[i] < least)
      store_as(magnitudes.data, magnitudes.spec.dtype, i, least);
  }
}

/// Turns codes into their values. Those in files have no scales.
void decode(Tensor& operand, const std::optional<Format>& format) {
  if (!format || is_float(operand.spec.dtype)) return;
  const Tensor values(TensorSpec::dense(DType::f32, operand.spec.shape));
  dequantize({operand}, *format, {-1}, values);
  operand = values;
}

/// What the error bounds are relative to: the same operation on the magnitudes of all inputs.
std::vector<double> sums_of_magnitudes(Arrays arrays, const Describe& describe,
                                       const Options& options, std::string_view algorithm) {
  decode(arrays.operands.x, options.x_format);
  decode(arrays.operands.w, options.w_format);
  const DType type = options.x_format || options.w_format ? DType::f32 : DType::f64;
  const Arrays magnitudes =
      arrays.map([&](const Tensor& tensor) { return magnitudes_of(tensor, type); });
  if (measure::uses_tensor_cores(algorithm) &&
      options.multiplier.format() == OperandFormat::native) {
    const auto stored = [](const Tensor& operand, const std::optional<Format>& format) {
      return format ? format->details().element.storage_dtype() : operand.spec.dtype;
    };
    raise_subnormals(magnitudes.operands.x, stored(arrays.operands.x, options.x_format));
    raise_subnormals(magnitudes.operands.w, stored(arrays.operands.w, options.w_format));
  }
  const Options exact{.alpha = std::abs(options.alpha),
                      .beta = std::abs(options.beta),
                      .x_format = options.x_format,
                      .w_format = options.w_format};
  return values_of(magnitudes.run(Plan(magnitudes.problem(describe, exact))));
}

/// In int64, as a double would drop the low bits of a wide sum.
Agreement compare_integers(const Tensor& result, const Tensor& reference) {
  const auto results = values_of<std::int64_t>(result);
  const auto expected = values_of<std::int64_t>(reference);
  Agreement agreement;
  for (std::size_t i = 0; i < results.size(); ++i) {
    agreement.add(static_cast<double>(results[i]), static_cast<double>(expected[i]),
                  results[i] == expected[i]);
  }
  return agreement;
}

}  // namespace

Agreement verify(const Arrays& arrays, const Describe& describe, const Options& options,
                 std::string_view algorithm, const Tensor& result, Device device) {
  const Problem problem = arrays.problem(describe, options);
  const Tensor reference = arrays.run(Plan(problem, {.algorithm = "reference"}));
  if (!is_float(result.spec.dtype)) return compare_integers(result, reference);
  const std::vector<double> results = values_of(result);
  const std::vector<double> expected = values_of(reference);
  if (results.empty()) return {};

  const Tolerance tolerance = tolerance_for(problem, algorithm, device).doubled();

  // Integer sums are exact, so only their epilogue may differ, by a few roundings of the result.
  // An accumulator's sums are as certain.
  const Task& task = problem.details().task;
  std::vector<double> magnitudes(results.size());
  if (!task.is_integer() && !task.has(Feature::accumulator)) {
    magnitudes = sums_of_magnitudes(arrays, describe, options, algorithm);
  } else {
    std::transform(expected.begin(), expected.end(), magnitudes.begin(),
                   [](double value) { return std::abs(value); });
  }
  // Winograd spreads the error of a large value over its neighbours.
  if (is_winograd(algorithm)) {
    std::fill(magnitudes.begin(), magnitudes.end(),
              double{*std::max_element(magnitudes.begin(), magnitudes.end())});
  }

  Agreement agreement;
  for (std::size_t i = 0; i < results.size(); ++i) {
    agreement.add(results[i], expected[i],
                  tolerance.admits(results[i], expected[i], magnitudes[i]));
  }
  return agreement;
}

Agreement verify_projection(const Tensor& x, const Tensor& y, double a, double b,
                            Activation activation, const Tensor& result) {
  const DType dtype = result.spec.dtype;
  const Tolerance tolerance =
      tolerance_for(2, dtype, dtype, Precision::strict, activation, "").doubled();
  const std::vector<double> xs = values_of(x);
  const std::vector<double> ys = values_of(y);
  const Tensor rounded(TensorSpec::dense(dtype, {1}));
  const std::vector<double> results = values_of(result);
  Agreement agreement;
  for (std::size_t i = 0; i < results.size(); ++i) {
    store_as(rounded.data, dtype, 0, activate(activation, a * xs[i] + b * ys[i]));
    const auto expected = load_as<double>(rounded.data, dtype, 0);
    agreement.add(
        results[i], expected,
        tolerance.admits(results[i], expected, std::abs(a * xs[i]) + std::abs(b * ys[i])));
  }
  return agreement;
}

void report(const Agreement& agreement) {
  if (agreement.wrong() != 0) {
    throw Error(
        fmt::format("{} of {} outputs differ from the reference by more than the error bound",
                    agreement.wrong(), agreement.checked()));
  }
  const double error = agreement.relative_error();
  fmt::print("verified: all {} outputs {}\n", agreement.checked(),
             error == 0 ? "equal the reference"
                        : fmt::format("are within the error bound; relative error {:.1e}", error));
}

}  // namespace anymul::cli
