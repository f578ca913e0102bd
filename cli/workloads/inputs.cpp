#include "workloads/inputs.hpp"

#include <cstring>
#include <numeric>
#include <random>

#include "core/element.hpp"

namespace anymul::cli {
namespace {

constexpr int kWinogradSide = 6;
constexpr int kWinogradStep = 4;
/// B transposed, of Lavin and Gray's F(4x4,3x3).
constexpr double kInputTransform[kWinogradSide][kWinogradSide] = {
    {4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
    {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};

/// Beyond the range of a GPU's fast loops, though its sums are finite.
constexpr measure::Distribution kHuge{.low = -0x1p72, .high = 0x1p72, .deviation = 0x1p70};

measure::Distribution distribution_of(const Variant& variant, measure::Role role) {
  if (role == measure::Role::x && is_float(variant.dtype)) {
    if (variant.floats == Floats::softmax) return measure::kSharpSoftmax;
    if (variant.floats == Floats::huge) return kHuge;
  }
  return measure::distribution_for(variant.options.multiplier, variant.dtype, role, variant.codes);
}

std::vector<Shape> sample_indices(const Shape& shape, int count) {
  std::vector<Shape> indices;
  for (unsigned corner = 0; corner < 1U << shape.size(); ++corner) {
    Shape& index = indices.emplace_back();
    for (const std::int64_t size : shape) {
      index.push_back((corner >> index.size() & 1) != 0 ? size - 1 : 0);
    }
  }
  std::mt19937_64 engine(3);
  for (int i = 0; i < count; ++i) {
    Shape& index = indices.emplace_back();
    for (const std::int64_t size : shape)
      index.push_back(static_cast<std::int64_t>(engine() % size));
  }
  return indices;
}

std::int64_t offset_in(const TensorSpec& spec, const Shape& index) {
  return std::inner_product(index.begin(), index.end(), spec.strides.begin(), std::int64_t{0});
}

/// With the axes (image, group, channel, row, column).
Tensor padded_by_groups(const Tensor& x, const Window& window) {
  const Padding& pad = window.padding;
  const Shape& shape = x.spec.shape;
  const Shape sizes{shape[0], window.groups, shape[1] / window.groups,
                    pad.top + shape[2] + pad.bottom, pad.left + shape[3] + pad.right};
  Tensor padded(TensorSpec::dense(x.spec.dtype, sizes));
  const auto size = static_cast<std::int64_t>(size_of(x.spec.dtype));
  std::memset(padded.data, 0, padded.spec.elements() * size);
  const Shape& strides = padded.spec.strides;
  copy(x, {static_cast<std::byte*>(padded.data) + (pad.top * strides[3] + pad.left) * size,
           {x.spec.dtype, shape, {strides[0], strides[2], strides[3], strides[4]}}});
  return padded;
}

}  // namespace

std::vector<std::int64_t> sample_offsets(const TensorSpec& out, int count) {
  std::vector<std::int64_t> offsets;
  for (const Shape& index : sample_indices(out.shape, count))
    offsets.push_back(offset_in(out, index));
  return offsets;
}

PlacedTensor::PlacedTensor(const TensorSpec& description, int offset_bytes)
    : memory_(TensorSpec::dense(description.dtype, {description.elements() + offset_bytes},
                                description.device)) {
  static_cast<TensorView&>(*this) = {static_cast<std::byte*>(memory_.data) + offset_bytes,
                                     description};
}

RandomOperand::RandomOperand(const TensorSpec& description, const Variant& variant,
                             measure::Role role)
    : PlacedTensor(description, variant.offset_bytes),
      role_(role),
      distribution_(distribution_of(variant, role)) {
  const Tensor pattern =
      measure::random_pattern(spec.dtype, distribution_, static_cast<std::uint32_t>(role));
  measure::fill(*this, pattern);
  pattern_.resize(pattern.spec.elements());
  for (std::int64_t i = 0; i < std::ssize(pattern_); ++i) {
    pattern_[i] = load_as<double>(pattern.data, spec.dtype, i);
  }
}

double RandomOperand::at(std::initializer_list<std::int64_t> index) const {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const std::int64_t position = index.begin()[axis];
    if (position < 0 || position >= spec.shape[axis]) return 0;
    offset += position * spec.strides[axis];
  }
  return pattern_[offset % pattern_.size()];
}

Tensor RandomOperand::on_host() const {
  TensorSpec description = spec;
  description.device = Device::cpu();
  return measure::random_tensor(description, distribution_, static_cast<std::uint32_t>(role_));
}

bool RandomOperand::suits(const TensorSpec& description, const Variant& variant) const {
  return spec.dtype == description.dtype && spec.strides == description.strides &&
         distribution_ == distribution_of(variant, role_);
}

Inputs::Inputs(const Workload& workload, const Variant& variant)
    : workload_(&workload),
      x_format_(variant.options.x_format),
      w_format_(variant.options.w_format),
      x_(variant.specs(workload).x, variant, measure::Role::x),
      w_(variant.specs(workload).w, variant, measure::Role::w) {
  if (w_format_) w_codes_.emplace(w_, *w_format_, workload.w_summed());
  synchronize(variant.device);
  if (const auto bias = variant.specs(workload).bias)
    bias_.emplace(*bias, variant, measure::Role::w);
}

bool Inputs::suit(const Variant& variant) const {
  const OperandSpecs specs = variant.specs(*workload_);
  return x_.suits(specs.x, variant) && w_.suits(specs.w, variant) &&
         x_format_ == variant.options.x_format && w_format_ == variant.options.w_format;
}

OperandSet<Tensor> Inputs::on_host() const {
  return {x_.on_host(), w_.on_host(), bias_ ? std::optional(bias_->on_host()) : std::nullopt};
}

const std::vector<Summands>& Inputs::samples(const TensorSpec& out, int count) {
  if (samples_.empty()) {
    const Formatted factors = formatted();
    for (const Shape& index : sample_indices(out.shape, count)) {
      samples_.push_back(summands_at(factors, out, index));
    }
  }
  return samples_;
}

Inputs::Formatted Inputs::formatted() const {
  Formatted factors;
  if (x_format_ && workload_->operation == Operation::gemm) {
    factors.x.emplace(x_.on_host(), *x_format_, Axes{1});
  } else if (x_format_) {
    factors.x.emplace(padded_by_groups(x_.on_host(), workload_->window), *x_format_,
                      Axes{2, 1, 3, 4});
  }
  if (w_format_) factors.w.emplace(w_.on_host(), *w_format_, workload_->w_summed());
  return factors;
}

Summands Inputs::summands_at(const Formatted& factors, const TensorSpec& out,
                             const Shape& index) const {
  Summands summands{offset_in(out, index)};
  const auto add = [&](const Factor& x, const Factor& w) {
    summands.x.push_back(x);
    summands.w.push_back(w);
  };
  const auto w_at = [&](std::initializer_list<std::int64_t> at) {
    return factors.w ? factors.w->at(at) : Factor{w_.at(at)};
  };
  if (bias_) summands.bias = bias_->at({index[1]});
  const Window& window = workload_->window;
  const Shape& filters = workload_->w;

  switch (workload_->operation) {
    case Operation::project:
      add({x_.at({index[0]})}, {kProjectA});
      add({w_.at({index[0]})}, {kProjectB});
      break;
    case Operation::gemm:
      for (std::int64_t k = 0; k < filters[0]; ++k) {
        add(factors.x ? factors.x->at({index[0], k}) : Factor{x_.at({index[0], k})},
            w_at({k, index[1]}));
      }
      break;
    case Operation::conv: {
      const std::int64_t group = index[1] / (filters[0] / window.groups);
      // Rows and columns count from the corner of the padding.
      const auto x_at = [&](std::int64_t c, std::int64_t row, std::int64_t column) {
        if (factors.x) return factors.x->at({index[0], group, c, row, column});
        return Factor{x_.at({index[0], group * filters[1] + c, row - window.padding.top,
                             column - window.padding.left})};
      };
      for (std::int64_t c = 0; c < filters[1]; ++c) {
        for (std::int64_t r = 0; r < filters[2]; ++r) {
          for (std::int64_t s = 0; s < filters[3]; ++s) {
            add(x_at(c, index[2] * window.stride[0] + r * window.dilation[0],
                     index[3] * window.stride[1] + s * window.dilation[1]),
                w_at({index[1], c, r, s}));
          }
        }
      }
      break;
    }
    case Operation::transform: {
      const Padding& pad = window.padding;
      const std::int64_t down = ceil_div(workload_->x[2] + pad.top + pad.bottom - 2, kWinogradStep);
      const std::int64_t across =
          ceil_div(workload_->x[3] + pad.left + pad.right - 2, kWinogradStep);
      const std::int64_t tile = index[1];
      const std::int64_t top = tile / across % down * kWinogradStep - pad.top;
      const std::int64_t left = tile % across * kWinogradStep - pad.left;
      for (int r = 0; r < kWinogradSide; ++r) {
        for (int s = 0; s < kWinogradSide; ++s) {
          add({x_.at({tile / across / down, index[2], top + r, left + s})},
              {kInputTransform[index[0] / kWinogradSide][r] *
               kInputTransform[index[0] % kWinogradSide][s]});
        }
      }
      break;
    }
  }
  return summands;
}

}  // namespace anymul::cli
