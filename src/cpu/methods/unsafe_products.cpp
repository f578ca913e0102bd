#include "cpu/methods/unsafe_products.hpp"

#include <algorithm>

namespace anymul::cpu {
namespace {

constexpr int kExponentBias = 127;
/// Trained networks have whole filters of weights that have decayed nearly this far.
constexpr int kLowestWExponent = -56;
/// Leaves room below overflow for the terms of a sum.
constexpr int kHighestExponent = 50;
constexpr Index kBatch = 128;

}  // namespace

/// One tap of one channel, for up to `kBatch` of a tile's filters.
struct UnsafeProducts::Element {
  const float* x;  ///< of the window at position 0
  const float* w;
  Index filters;
  float* sums;
};

UnsafeProducts::UnsafeProducts(const Task& task, InputStride input_stride)
    : geometry_(task.geometry),
      w_reader_(task.datapath.w, DType::f32),
      input_per_filter_(input_stride.has_value()),
      function_(task),
      kernel_(function_.kernel(DType::f32)),
      lifting_(lifting_kernels()),
      // The last bit of a term must be a normal number.
      x_bounds_{task.multiplier().x_bits() + task.multiplier().w_bits() - 1 - kLowestWExponent,
                kExponentBias + kHighestExponent},
      w_bounds_{kExponentBias + kLowestWExponent, kExponentBias + kHighestExponent} {}

void UnsafeProducts::add(const Step& step, const std::uint32_t* unsafe_weights) const {
  const Patch& patch = step.patch;
  const FilterStrides& strides = geometry_.w;
  const auto* x = reinterpret_cast<const float*>(patch.data);
  const bool any_x = lifting_.count_unsafe(x_bounds_, x, patch.positions() * patch.pitch) > 0;

  for (Index filter = 0; filter < step.tile.filters.count; filter += kBatch) {
    const Index filters = std::min(kBatch, step.tile.filters.count - filter);
    const bool any_w =
        std::count(unsafe_weights + filter, unsafe_weights + filter + filters, 0U) != filters;
    if (!any_x && !any_w) continue;
    const Index first = strides.origin + geometry_.offset(strides.group, step.tile.group) +
                        (step.tile.filters.first + filter) * strides.filter +
                        patch.channels.first * strides.channel;
    float w[kBatch] = {};
    for (Index tap = 0; tap < geometry_.taps(); ++tap) {
      const Index row = tap / patch.columns.taps;
      const Index column = tap % patch.columns.taps;
      for (Index channel = 0; channel < patch.channels.count; ++channel) {
        w_reader_.read(
            step.w, first + row * strides.row + column * strides.column + channel * strides.channel,
            {0, strides.filter}, {1, filters}, w, filters);
        const Element element{x + patch.tap_position(row, column) * patch.pitch +
                                  (input_per_filter_ ? filter : channel),
                              w, filters, static_cast<float*>(step.sums.data) + filter};
        if (any_x) add_for_x(step, element);
        if (any_w) add_for_w(step, element);
      }
    }
  }
}

void UnsafeProducts::add_for_x(const Step& step, const Element& element) const {
  float x[kBatch] = {};
  float products[kBatch];
  for (Index pixel = 0; pixel < step.tile.pixels(); ++pixel) {
    const float* inputs = element.x + step.patch.windows[pixel] * step.patch.pitch;
    if (input_per_filter_) {
      if (lifting_.count_unsafe(x_bounds_, inputs, element.filters) == 0) continue;
      std::copy_n(inputs, element.filters, x);
    } else {
      if (!x_bounds_.exclude(*inputs)) continue;
      std::fill_n(x, element.filters, *inputs);
    }
    kernel_.multiply_each(function_.core(), x, element.w, products, element.filters);
    float* sums = element.sums + pixel * step.sums.strides.row;
    for (Index i = 0; i < element.filters; ++i) {
      if (!input_per_filter_ || x_bounds_.exclude(x[i])) sums[i] += products[i];
    }
  }
}

void UnsafeProducts::add_for_w(const Step& step, const Element& element) const {
  if (lifting_.count_unsafe(w_bounds_, element.w, element.filters) == 0) return;
  float x[kBatch] = {};
  float w[kBatch];
  float products[kBatch];
  for (Index first = 0; first < step.tile.pixels(); first += kBatch) {
    const Index pixels = std::min(kBatch, step.tile.pixels() - first);
    bool have_x = false;
    for (Index filter = 0; filter < element.filters; ++filter) {
      if (!w_bounds_.exclude(element.w[filter])) continue;
      if (!have_x || input_per_filter_) {
        const float* inputs = element.x + (input_per_filter_ ? filter : 0);
        for (Index i = 0; i < pixels; ++i)
          x[i] = inputs[step.patch.windows[first + i] * step.patch.pitch];
        have_x = true;
      }
      std::ranges::fill(w, element.w[filter]);
      kernel_.multiply_each(function_.core(), x, w, products, pixels);
      float* sums = element.sums + first * step.sums.strides.row + filter;
      for (Index i = 0; i < pixels; ++i) {
        if (!x_bounds_.exclude(x[i])) sums[i * step.sums.strides.row] += products[i];
      }
    }
  }
}

}  // namespace anymul::cpu
