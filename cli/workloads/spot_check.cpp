#include "workloads/spot_check.hpp"

#include <cmath>
#include <cstring>

#include "arithmetic/epilogue.hpp"
#include "multiplier/model.hpp"
#include "multiplier/ports.hpp"
#include "multiplier/product.hpp"
#include "workloads/sampled_reference.hpp"

namespace anymul::cli {
namespace {

/// One copy of this many elements is quicker than one for each sample.
constexpr std::int64_t kSmallOutput = 1 << 20;

double product_of(const Multiplier& multiplier, double x, double w) {
  if (multiplier.format() == OperandFormat::native) return x * w;
  const Core& shape = multiplier.model().core();
  if (shape.format == OperandFormat::float_ports) {
    const PortFormats ports = PortFormats::of(shape);
    return multiplier.model()
        .port_products()[FloatCoder(ports.x).encode(static_cast<float>(x)) * kByteCodes +
                         FloatCoder(ports.w).encode(static_cast<float>(w))];
  }
  return visit_core(shape, [&](const auto& core) -> double {
    if (shape.format == OperandFormat::floating) {
      return float_product(shape, core, static_cast<float>(x), static_cast<float>(w));
    }
    return static_cast<double>(
        integer_product(shape, core, static_cast<std::int32_t>(x), static_cast<std::int32_t>(w)));
  });
}

/// Zero points are taken out with exact products.
double real_product(const Multiplier& multiplier, const Factor& x, const Factor& w) {
  return x.scale * w.scale *
         (product_of(multiplier, x.element, w.element) - x.zero_point * w.element -
          w.zero_point * x.element + x.zero_point * w.zero_point);
}

Tensor fetch(const ConstTensorView& from, std::int64_t first, std::int64_t count) {
  const DType dtype = from.spec.dtype;
  Tensor part(TensorSpec::dense(dtype, {count}));
  copy({static_cast<const std::byte*>(from.data) + first * size_of(dtype),
        TensorSpec::dense(dtype, {count}, from.spec.device)},
       part);
  synchronize(from.spec.device);
  return part;
}

}  // namespace

SpotCheck::SpotCheck(const std::vector<Summands>& samples, const Options& options)
    : depth_(std::ssize(samples.front().x)) {
  for (const Summands& sample : samples) {
    long double sum = sample.bias;
    double magnitude = std::abs(sample.bias);
    for (std::int64_t i = 0; i < depth_; ++i) {
      const double product = real_product(options.multiplier, sample.x[i], sample.w[i]);
      sum += product;
      magnitude += std::abs(product);
    }
    expected_.push_back(
        {sample.offset, activate(options.activation, static_cast<double>(sum)), magnitude});
  }
}

SpotCheck::SpotCheck(const Workload& workload, const Inputs& inputs, const Options& options,
                     const TensorSpec& out, int samples) {
  const std::vector<std::int64_t> offsets = sample_offsets(out, samples);
  const Tensor reference =
      reference_at(offsets, out, inputs.on_host(), describer_of(workload), options);
  for (const std::int64_t offset : offsets) {
    expected_.push_back({offset, load_as<double>(reference.data, out.dtype, offset), 0});
  }
}

void SpotCheck::poison(const TensorView& out) {
  const Tensor pattern(TensorSpec::dense(out.spec.dtype, {1 << 14}));
  const int byte = is_float(out.spec.dtype) ? 0xff : 0x80;
  std::memset(pattern.data, byte, pattern.spec.elements() * size_of(out.spec.dtype));
  measure::fill(out, pattern);
}

Agreement SpotCheck::compare(const ConstTensorView& out, const Tolerance& tolerance) const {
  const bool whole = out.spec.elements() <= kSmallOutput;
  const Tensor all = whole ? fetch(out, 0, out.spec.elements()) : Tensor();
  Agreement agreement;
  for (const Expected& expected : expected_) {
    const double result =
        whole ? load_as<double>(all.data, out.spec.dtype, expected.offset)
              : load_as<double>(fetch(out, expected.offset, 1).data, out.spec.dtype, 0);
    agreement.add(result, expected.value,
                  tolerance.admits(result, expected.value, expected.magnitude));
  }
  return agreement;
}

}  // namespace anymul::cli
