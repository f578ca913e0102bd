#include "measure/random.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <vector>

#include "core/element.hpp"

namespace anymul::measure {
namespace {

constexpr std::int64_t kPatternLength = 65521;

std::int64_t spanned_elements(const TensorSpec& spec) {
  if (spec.elements() == 0) return 0;
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    last += (spec.shape[axis] - 1) * spec.strides[axis];
  }
  return last + 1;
}

void take_softmax(std::span<double> values) {
  const double largest = std::ranges::max(values);
  double sum = 0;
  for (double& value : values) {
    value = std::exp(value - largest);
    sum += value;
  }
  for (double& value : values) value /= sum;
}

}  // namespace

Distribution distribution_for(const Multiplier& multiplier, DType dtype, Role role, Codes codes) {
  if (is_float(dtype)) return {};
  const OperandFormat format = multiplier.format();
  const bool type_is_signed = dtype != DType::u8 && dtype != DType::u16;
  const bool is_signed = type_is_signed && format != OperandFormat::unsigned_int;

  int magnitude_bits = static_cast<int>(8 * size_of(dtype)) - (type_is_signed ? 1 : 0);
  if (format != OperandFormat::native) {
    const int bits = role == Role::x ? multiplier.x_bits() : multiplier.w_bits();
    magnitude_bits = std::min(magnitude_bits, bits - (format == OperandFormat::signed_int ? 1 : 0));
  }
  const double high = std::ldexp(1, magnitude_bits) - 1;
  const double low = !is_signed ? 0 : format == OperandFormat::sign_magnitude ? -high : -high - 1;

  const double step = (high - low + 1) / 256;
  if (codes == Codes::uniform) return {low, high, 0, 0};
  if (role == Role::x) return {0, high, 0, 50 * step};
  return {low, high, (low + high + 1) / 2, 30 * step};
}

Tensor random_pattern(DType dtype, const Distribution& distribution, std::uint32_t seed) {
  const auto [low, high, mean, deviation, softmax_length] = distribution;
  const bool whole = !is_float(dtype);
  std::mt19937_64 engine(seed);
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform(low, whole ? high + 1 : high);

  std::vector<double> values(kPatternLength);
  for (double& value : values) {
    value = deviation == 0 ? uniform(engine) : mean + deviation * normal(engine);
    if (whole) value = deviation == 0 ? std::floor(value) : std::round(value);
    if (softmax_length == 0) value = std::clamp(value, low, high);
  }
  for (std::span rest(values); softmax_length != 0 && !rest.empty();) {
    const std::size_t length = std::min<std::size_t>(softmax_length, rest.size());
    take_softmax(rest.first(length));
    rest = rest.subspan(length);
  }

  Tensor pattern(TensorSpec::dense(dtype, {kPatternLength}));
  for (std::int64_t i = 0; i < kPatternLength; ++i) store_as(pattern.data, dtype, i, values[i]);
  return pattern;
}

void fill(const TensorView& to, const ConstTensorView& pattern) {
  const DType dtype = to.spec.dtype;
  const auto part = [&](std::int64_t start, std::int64_t count) {
    return TensorView(static_cast<std::byte*>(to.data) + start * size_of(dtype),
                      TensorSpec::dense(dtype, {count}, to.spec.device));
  };
  const std::int64_t total = spanned_elements(to.spec);
  std::int64_t done = std::min(total, pattern.spec.elements());
  copy({pattern.data, TensorSpec::dense(dtype, {done})}, part(0, done));
  for (; done < total; done *= 2) {
    const std::int64_t count = std::min(done, total - done);
    copy(part(0, count), part(done, count));
  }
  synchronize(to.spec.device);
}

Tensor random_tensor(const TensorSpec& spec, const Distribution& distribution, std::uint32_t seed) {
  Tensor tensor(spec);
  fill(tensor, random_pattern(spec.dtype, distribution, seed));
  return tensor;
}

}  // namespace anymul::measure
