// What happens to a finished sum. `finish` is the definition; faster forms must give its result.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "anymul/options.hpp"
#include "arithmetic/operand.hpp"
#include "core/element.hpp"
#include "core/geometry.hpp"

namespace anymul {

template <class Real>
ANYMUL_HD Real activate(Activation activation, Real value) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return value < 0 ? Real{0} : value;
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-value));
    case Activation::tanh:
      return std::tanh(value);
    case Activation::gelu:
      return Real{0.5} * value * std::erfc(-value * static_cast<Real>(0.70710678118654752440));
    case Activation::silu:
      return value / (1 + std::exp(-value));
  }
  return value;
}

/// An optional input of the epilogue. A task has `present`; a call adds `data`.
template <class Strides>
struct EpilogueInput {
  bool present = false;
  DType dtype = DType::f32;
  Strides strides;
  const void* data = nullptr;
};

using ChannelInput = EpilogueInput<ChannelStrides>;
using ImageInput = EpilogueInput<ImageStrides>;

struct Epilogue {
  DType out_dtype = DType::f32;
  ImageStrides out_strides;
  void* out = nullptr;

  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  ChannelInput scale;
  ChannelInput bias;
  ImageInput residual;
  bool quantized = false;
  Quantization quantization;

  // Zero points: an integer sum first becomes sum + filter_offset - w_zero_point * window_sum.
  // The plan computes all three before a solver runs; the last two are present together.
  ChannelInput filter_offset;  ///< int64, minus x's zero point times the sum of w's codes
  ChannelInput w_zero_point;   ///< int32
  ImageInput window_sum;       ///< int64, the window's sum of x's codes less its zero point

  /// Only an integer bias and relu apply, and the sum never becomes a float.
  [[nodiscard]] ANYMUL_HD bool stays_integer() const {
    return out_dtype == DType::i32 || out_dtype == DType::i64;
  }
  /// The sum is only converted and stored.
  [[nodiscard]] ANYMUL_HD bool is_plain() const {
    return alpha == 1 && beta == 0 && activation == Activation::none && !scale.present &&
           !bias.present && !residual.present && !quantized && !filter_offset.present &&
           !window_sum.present;
  }
};

template <class T>
ANYMUL_HD T read(const ChannelInput& input, const Geometry& geometry, std::int64_t group,
                 std::int64_t filter) {
  return load_as<T>(input.data, input.dtype,
                    geometry.offset(input.strides.group, group) + filter * input.strides.channel);
}

template <class T>
ANYMUL_HD T read(const ImageInput& input, const Geometry& geometry, const Pixel& pixel,
                 std::int64_t filter) {
  return load_as<T>(input.data, input.dtype,
                    offset_of(geometry, input.strides, pixel) + filter * input.strides.channel);
}

/// Applies the epilogue to one sum (float, double or std::int64_t) and stores the result.
template <class Sum>
ANYMUL_HD void finish(const Epilogue& epilogue, const Geometry& geometry, const Pixel& pixel,
                      std::int64_t filter, Sum sum) {
  const std::int64_t at =
      offset_of(geometry, epilogue.out_strides, pixel) + filter * epilogue.out_strides.channel;
  if constexpr (std::is_integral_v<Sum>) {
    if (epilogue.filter_offset.present) {
      sum += read<Sum>(epilogue.filter_offset, geometry, pixel.group, filter);
    }
    if (epilogue.window_sum.present) {
      sum -= read<Sum>(epilogue.w_zero_point, geometry, pixel.group, filter) *
             read<Sum>(epilogue.window_sum, geometry, pixel, 0);
    }
    if (epilogue.stays_integer()) {
      if (epilogue.bias.present) sum += read<Sum>(epilogue.bias, geometry, pixel.group, filter);
      if (epilogue.activation == Activation::relu && sum < 0) sum = 0;
      store_as(epilogue.out, epilogue.out_dtype, at, sum);
      return;
    }
  }

  using Real = std::conditional_t<std::is_same_v<Sum, double>, double, float>;
  auto factor = static_cast<Real>(epilogue.alpha);
  if (epilogue.scale.present) {
    factor = rounded_product(factor, read<Real>(epilogue.scale, geometry, pixel.group, filter));
  }
  Real value = rounded_product(factor, static_cast<Real>(sum));
  if (epilogue.bias.present) value += read<Real>(epilogue.bias, geometry, pixel.group, filter);
  if (epilogue.beta != 0) {
    value += rounded_product(static_cast<Real>(epilogue.beta),
                             load_as<Real>(epilogue.out, epilogue.out_dtype, at));
  }
  if (epilogue.residual.present) value += read<Real>(epilogue.residual, geometry, pixel, filter);
  value = activate(epilogue.activation, value);
  if (epilogue.quantized) {
    store_as(epilogue.out, epilogue.out_dtype, at,
             quantize(static_cast<float>(value), epilogue.quantization));
  } else {
    store_as(epilogue.out, epilogue.out_dtype, at, value);
  }
}

}  // namespace anymul
