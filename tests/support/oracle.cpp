#include "support/oracle.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/layout.hpp"
#include "problem/details.hpp"
#include "support/quantize.hpp"

namespace anymul::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double random_code(Random& random, DType type, Values values) {
  const int bits = 8 * static_cast<int>(std::min<std::size_t>(size_of(type), 3));
  const std::int64_t low = type == DType::u8 || type == DType::u16 ? 0 : -(1 << (bits - 1));
  const std::int64_t high = low + (1 << bits) - 1;
  if (values == Values::extreme) return static_cast<double>(low < 0 ? low : high);
  return static_cast<double>(random.one_in(8) ? random.among<std::int64_t>({0, low, high})
                                              : random.between(low, high));
}

/// Some beyond the range, and some halfway between two codes.
double random_unquantized(Random& random, const Quantization& to) {
  const auto code = static_cast<double>(random.between(to.min - 3, to.max + 3) - to.zero_point);
  return to.scale * (code + (random.one_in(4) ? 0.5 : random.unit()));
}

double random_float(Random& random, DType type, Values values) {
  switch (values) {
    case Values::small_integers:
      return static_cast<double>(random.between(-3, 3));
    case Values::positive:
      return random.unit();
    case Values::wide_range: {
      const int reach = type == DType::f16 ? 5 : 40;
      return std::ldexp(random.normal(), static_cast<int>(random.between(-reach, reach)));
    }
    default:
      return random.one_in(16) ? 0 : random.normal();
  }
}

void scatter_special_values(HostBuffer& buffer, Random& random, bool approximate) {
  const DType type = buffer.spec().dtype;
  if (!is_float(type) || buffer.size() == 0) return;
  const double subnormal = type == DType::f16 ? 0x1p-20 : type == DType::f64 ? 1e-310 : 0x1p-130;
  // A fused exact product may overflow later than a rounded one, so only a multiplier gets these.
  const double huge = approximate && type != DType::f16 ? 1e30 : 1e3;
  for (std::int64_t left = random.between(0, 3); left > 0; --left) {
    buffer.set(random.bits() % buffer.size(),
               random.among({kInfinity, -kInfinity, kNan, -0.0, subnormal, huge, -1 / huge}));
  }
}

HostBuffer make_operand(const Case& test, const TensorSpec& spec, const std::vector<double>& given,
                        const std::optional<Quantization>& quantization, Random random) {
  HostBuffer buffer(spec);
  for (std::size_t i = 0; i < buffer.size(); ++i) {
    buffer.set(i, !given.empty()         ? given.at(i)
                  : quantization         ? random_unquantized(random, *quantization)
                  : is_float(spec.dtype) ? random_float(random, spec.dtype, test.values)
                                         : random_code(random, spec.dtype, test.values));
  }
  if (test.values == Values::special && given.empty()) {
    scatter_special_values(buffer, random,
                           test.options.multiplier.format() != OperandFormat::native);
  }
  return buffer;
}

/// Random values of about `size`.
HostBuffer make_input(const TensorSpec& spec, double size, Random& random) {
  HostBuffer buffer(spec);
  for (std::size_t i = 0; i < buffer.size(); ++i) {
    const double value = size * random.normal();
    buffer.set(i, is_float(spec.dtype) ? value : std::round(value));
  }
  return buffer;
}

std::optional<HostBuffer> make_input(const std::optional<TensorSpec>& spec, double float_size,
                                     double integer_size, Random& random) {
  if (!spec) return std::nullopt;
  return make_input(*spec, is_float(spec->dtype) ? float_size : integer_size, random);
}

OperandSet<HostBuffer> make_operands(const Case& test, const OperandSpecs& specs) {
  Random random(test.seed);
  return {
      make_operand(test, specs.x, test.x_values, test.options.quantize_x, Random(random.bits())),
      make_operand(test, specs.w, test.w_values, test.options.quantize_w, Random(random.bits())),
      make_input(specs.bias, 1, 1000, random),
      make_input(specs.scale, 1, 1, random),
      make_input(specs.residual, 1, 40, random),
      make_input(specs.w_zero_point, 1, 2, random)};
}

void make_positive(HostBuffer& buffer) {
  for (std::size_t i = 0; i < buffer.size(); ++i) buffer.set(i, std::abs(buffer.get(i)));
}

std::string index_text(const Shape& shape, std::size_t flat) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) {
    index[axis] = static_cast<std::int64_t>(flat % shape[axis]);
  }
  return to_string(index);
}

}  // namespace

DeviceOperands::DeviceOperands(const OperandSet<HostBuffer>& host, Device device) {
  const auto upload = [&](const HostBuffer& buffer) -> ConstTensorView {
    return buffers_.emplace_back(buffer, device).view();
  };
  views_ = {upload(host.x), upload(host.w)};
  for_each_optional(
      [&](std::string_view /*name*/, const auto& buffer, auto& view) {
        if (buffer) view = upload(*buffer);
      },
      host, views_);
}

Oracle::Oracle(const Case& test) : Oracle(test, problem_of(test, Device::cpu())) {}

Oracle::Oracle(const Case& test, const Problem& problem)
    : case_(test),
      problem_(problem),
      operands_(make_operands(test, problem.operands())),
      initial_(problem.output()) {
  if (test.options.beta != 0) {
    Random random(~test.seed);
    initial_ = make_input(problem.output(), 1, random);
  }
  expected_ = run_reference(false);
  const Task& task = problem.details().task;
  const bool exact_sums = task.has(Feature::exact_floats) ? test.values == Values::small_integers &&
                                                                task.precision() != Precision::fast
                                                          : task.geometry.depth() == 1;
  const bool exact = task.is_integer() || task.precision() == Precision::ordered ||
                     (exact_sums && task.epilogue.is_plain());
  if (!exact) magnitudes_ = run_reference(true);
}

std::vector<double> Oracle::run_reference(bool magnitudes) const {
  Options options = case_.options;
  DType type = problem_.output().dtype;
  if (type != DType::i32 && type != DType::i64) {
    type = case_.x_type == DType::f64 && !options.quantize_x ? DType::f64 : DType::f32;
  }
  options.out_dtype = type;
  options.quantize_out.reset();
  HostBuffer result(TensorSpec::dense(type, problem_.output().shape));
  for (std::size_t i = 0; i < result.size() && options.beta != 0; ++i) {
    result.set(i, magnitudes ? std::abs(initial_.get(i)) : initial_.get(i));
  }
  OperandSet<HostBuffer> inputs = operands_;
  if (magnitudes) {
    options.alpha = std::abs(options.alpha);
    options.beta = std::abs(options.beta);
    options.activation = Activation::none;
    make_positive(inputs.x);
    make_positive(inputs.w);
    for_each_optional(
        [](std::string_view /*name*/, auto& buffer) {
          if (buffer) make_positive(*buffer);
        },
        inputs);
  }

  const DeviceOperands operands(inputs, Device::cpu());
  const DeviceBuffer out(result, Device::cpu());
  const CallOptions call{.algorithm = "reference"};
  if (case_.is_matmul) {
    matmul(operands.views(), out.view(), options, call);
  } else {
    conv2d(operands.views(), out.view(), case_.window, options, call);
  }
  out.read(result);
  std::vector<double> values(result.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = result.get(i);
  return values;
}

/// An output may be off by absolute + of_magnitude * its magnitude + of_value * |its value|.
struct Oracle::Tolerance {
  double absolute = 0;
  double of_magnitude = 0;
  double of_value = 0;
};

Oracle::Tolerance Oracle::tolerance(std::string_view solver) const {
  const Task& task = problem_.details().task;
  const DType type = task.datapath.x.dtype;
  const bool doubles = type == DType::f64 && !task.is_integer();
  Tolerance result;
  if (task.has(Feature::smooth_activation)) {
    result.absolute = result.of_value = doubles ? 1e-14 : 1e-6;
  }

  const bool winograd = solver.starts_with("winograd");
  const bool tf32 = type == DType::f32 &&
                    (task.precision() == Precision::tf32 || task.precision() == Precision::fast);
  const auto depth = static_cast<double>(task.geometry.depth());
  if (winograd) {
    // Its error in one output follows the largest values nearby, not that output's own products.
    double largest = 9 * depth;
    if (!magnitudes_.empty()) largest = *std::ranges::max_element(magnitudes_);
    const double growth = solver == "winograd" ? 256 : 32;
    const double narrow = type == DType::bf16 ? 0x1p-6 : type == DType::f16 || tf32 ? 0x1p-8 : 0;
    result.absolute += largest * (growth * (doubles ? 0x1p-53 : 0x1p-24) + narrow);
  }
  if (magnitudes_.empty()) return result;

  // (n + 8) u, and the reference's own roundings: two, or as many again where it too sums in fp64.
  const double roundings =
      (doubles ? 2 * depth + 8 : depth + 10) + (task.epilogue.is_plain() ? 0 : 8);
  constexpr double kSteepestActivation = 1.13;
  result.of_magnitude = (roundings * (doubles ? 0x1p-53 : 0x1p-24) + (tf32 ? 0x1p-9 : 0)) *
                        (task.has(Feature::smooth_activation) ? kSteepestActivation : 1);
  result.absolute += roundings * (doubles ? 0x1p-1074 : 0x1p-149);
  return result;
}

double Oracle::as_stored(double value) const {
  if (const auto& to = case_.options.quantize_out) return quantize(static_cast<float>(value), *to);
  const DType type = problem_.output().dtype;
  if (!is_float(type)) return value;
  alignas(8) std::byte cell[8];
  store_as(cell, type, 0, value);
  return load_as<double>(cell, type, 0);
}

std::string Oracle::judge(const HostBuffer& output, std::string_view solver) const {
  if (!output.guards_are_intact()) return "it wrote outside the output";
  const Tolerance limits = tolerance(solver);
  std::size_t wrong = 0;
  std::string first;
  for (std::size_t i = 0; i < expected_.size(); ++i) {
    const double got = output.get(i);
    const double expected = expected_[i];
    if (got == expected && !case_.options.quantize_out) continue;
    double slack = 0;
    if (std::isfinite(expected)) {
      slack = limits.absolute + limits.of_value * std::abs(expected);
      if (!magnitudes_.empty() && std::isfinite(magnitudes_[i])) {
        slack += limits.of_magnitude * magnitudes_[i];
      }
    }
    if (as_stored(expected - slack) <= got && got <= as_stored(expected + slack)) continue;
    if (std::isnan(got) && std::isnan(as_stored(expected))) continue;
    if (wrong++ == 0) {
      first = fmt::format("at {}: got {:.9g}, expected {:.9g} within {:.3g}",
                          index_text(output.spec().shape, i), got, as_stored(expected), slack);
    }
  }
  if (wrong == 0) return {};
  return fmt::format("{} of {} outputs are wrong, the first {}", wrong, expected_.size(), first);
}

}  // namespace anymul::test
