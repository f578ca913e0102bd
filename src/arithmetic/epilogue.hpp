// What happens to a finished sum. Each formula stands here once, for host and device. A kernel
// brings only its way to load and store, and `finish` is the plainest such way.
#pragma once

#include <cstdint>
#include <type_traits>

#include "arithmetic/activation.hpp"
#include "arithmetic/features.hpp"
#include "arithmetic/quantizer.hpp"
#include "core/element.hpp"
#include "core/geometry.hpp"

namespace anymul {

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

/// The tensors in the output's shape that are added to the scaled sums, in this order.
enum class Addend : std::uint8_t { output, residual };

/// A datapath's last steps, laid out for kernels. A call adds the addresses and the scalars.
struct Epilogue {
  Features steps;
  DType out_dtype = DType::f32;
  ImageStrides out_strides;
  void* out = nullptr;

  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  ChannelInput scale;
  ChannelInput bias;
  ImageInput residual;
  // The scales of formats, in fp32.
  ImageInput x_scale;
  ChannelInput w_scale;
  Quantizer quantizer;

  // Zero points are int32 inputs, or else common to the whole operand. The plan adds up the codes
  // that they meet before a solver runs.
  ImageInput x_zero_point;
  ChannelInput w_zero_point;
  std::int32_t common_x_zero_point = 0;
  std::int32_t common_w_zero_point = 0;
  ChannelInput filter_offset;  ///< int64: minus the sum of w's codes, if x has a zero point
  ImageInput window_sum;       ///< int64: the sum of x's codes, if w has one

  /// No step of the epilogue, but it is laid out and cut like the residual.
  ImageInput start;

  /// The sum never becomes a float.
  [[nodiscard]] ANYMUL_HD bool stays_integer() const {
    return out_dtype == DType::i32 || out_dtype == DType::i64;
  }
  /// The sum is only converted and stored.
  [[nodiscard]] ANYMUL_HD bool is_plain() const { return steps.empty(); }
  [[nodiscard]] ANYMUL_HD bool has(Feature step) const { return steps.has(step); }
  [[nodiscard]] ANYMUL_HD ImageInput input(Addend addend) const {
    return addend == Addend::output ? ImageInput{true, out_dtype, out_strides, out} : residual;
  }
};

/// Calls `visit` with the same input of each epilogue, for every input by filter.
template <class Visit, class... Epilogues>
void for_each_channel_input(const Visit& visit, Epilogues&... epilogues) {
  for (const auto input : {&Epilogue::scale, &Epilogue::w_scale, &Epilogue::bias,
                           &Epilogue::w_zero_point, &Epilogue::filter_offset}) {
    visit(epilogues.*input...);
  }
}

/// The same for every input by pixel.
template <class Visit, class... Epilogues>
void for_each_image_input(const Visit& visit, Epilogues&... epilogues) {
  for (const auto input : {&Epilogue::residual, &Epilogue::x_scale, &Epilogue::x_zero_point,
                           &Epilogue::window_sum, &Epilogue::start}) {
    visit(epilogues.*input...);
  }
}

/// The same with the strides of those, and of the output.
template <class Visit, class... Epilogues>
void for_each_image_strides(const Visit& visit, Epilogues&... epilogues) {
  visit(epilogues.out_strides...);
  for_each_image_input([&](auto&... inputs) { visit(inputs.strides...); }, epilogues...);
}

/// The type in which the epilogue of a `Sum` works.
template <class Sum>
using RealOf = std::conditional_t<std::is_same_v<Sum, double>, double, float>;

/// `input` at the offset `locate(input.strides)`, or `otherwise` if there is no such input. Reading
/// the `Usual` type needs no search among the types.
template <class T, class Usual = T, class Strides, class Locate>
ANYMUL_HD T read(const EpilogueInput<Strides>& input, const Locate& locate, T otherwise) {
  if (!input.present) return otherwise;
  const std::int64_t at = locate(input.strides);
  return input.dtype == kDTypeOf<Usual> ? static_cast<const Usual*>(input.data)[at]
                                        : load_as<T>(input.data, input.dtype, at);
}

/// What the epilogue knows of one filter, for sums of type `Sum`.
template <class Sum>
struct FilterTerms {
  using Real = RealOf<Sum>;

  Real factor = 1;
  Real bias = -Real{0};  ///< adding -0 changes nothing, not even the sign of a zero
  std::int32_t zero_point = 0;
  std::int64_t per_x_zero_point = 0;  ///< what each unit of x's zero point adds to a sum
  std::int64_t offset = 0;            ///< what a common one adds, and an integer bias

  /// `locate` gives the filter's offset under some `ChannelStrides`.
  template <class Locate>
  ANYMUL_HD FilterTerms(const Epilogue& epilogue, const Geometry& geometry, const Locate& locate) {
    if constexpr (std::is_integral_v<Sum>) {
      zero_point = read(epilogue.w_zero_point, locate, epilogue.common_w_zero_point);
      if (epilogue.filter_offset.present) {
        per_x_zero_point =
            read(epilogue.filter_offset, locate, std::int64_t{0}) + geometry.depth() * zero_point;
        offset = epilogue.common_x_zero_point * per_x_zero_point;
      }
      if (epilogue.stays_integer()) {
        offset += read<std::int64_t, std::int32_t>(epilogue.bias, locate, 0);
        return;
      }
    }
    factor =
        rounded_product(static_cast<Real>(epilogue.alpha), read(epilogue.scale, locate, factor));
    if (epilogue.w_scale.present) {
      factor = rounded_product(factor, read(epilogue.w_scale, locate, Real{1}));
    }
    bias = read(epilogue.bias, locate, bias);
  }
};

/// From the sum of T(x, w) to that of T(x, w) - zx * w - zw * x + zx * zw. `offset` has the terms
/// with zx.
template <class Integer = std::int64_t>
ANYMUL_HD Integer without_zero_points(std::type_identity_t<Integer> sum,
                                      std::type_identity_t<Integer> offset,
                                      std::type_identity_t<Integer> w_zero_point,
                                      std::type_identity_t<Integer> window_sum) {
  return sum + offset - w_zero_point * window_sum;
}

template <class Real>
ANYMUL_HD Real scaled(Real sum, Real factor, Real bias) {
  return rounded_product(factor, sum) + bias;
}

/// What the epilogue knows of one row of x, where that has a scale or a zero point of its own.
struct PixelTerms {
  float scale = 1;
  std::int32_t zero_point = 0;

  template <class Locate>
  static ANYMUL_HD PixelTerms of(const Epilogue& epilogue, const Locate& locate) {
    return {read(epilogue.x_scale, locate, 1.0F), read(epilogue.x_zero_point, locate, 0)};
  }

  /// The sum that `scaled` takes. An integer one lacks only this pixel's zero point.
  template <class Sum>
  [[nodiscard]] ANYMUL_HD RealOf<Sum> applied(Sum sum, std::int64_t per_x_zero_point) const {
    using Real = RealOf<Sum>;
    if constexpr (std::is_integral_v<Sum>) {
      return rounded_product(scale, static_cast<Real>(sum + zero_point * per_x_zero_point));
    } else {
      return rounded_product<Real>(scale, sum);
    }
  }
};

/// The steps between scaling and storing, on any collection of values that has
///
///     values.combine(addend, f)   value = f(value, its element of the addend), for each
///     values.map(f)               value = f(value), for each
template <class Real, class Values>
ANYMUL_HD void add_and_activate(const Epilogue& epilogue, Activation activation, Values&& values) {
  const int end = epilogue.residual.present ? 2 : 1;
  // One copy of the loads serves both addends, which keeps the kernels small.
  ANYMUL_ROLLED
  for (int turn = epilogue.beta != 0 ? 0 : 1; turn < end; ++turn) {
    const Real weight = turn == 0 ? static_cast<Real>(epilogue.beta) : 1;
    values.combine(turn == 0 ? Addend::output : Addend::residual, [=](Real value, Real addend) {
      return value + rounded_product(weight, addend);
    });
  }
  // With no switch in it, the loop for relu vectorises.
  if (activation == Activation::relu) {
    values.map([](Real value) { return rectified(value); });
  } else if (activation != Activation::none) {
    values.map([=](Real value) { return activate(activation, value); });
  }
}

/// One output: where it lies in each tensor, and its value on the way there.
template <class Real>
struct SingleOutput {
  const Epilogue& epilogue;
  const Geometry& geometry;
  const Pixel& pixel;
  std::int64_t filter;
  Real value = 0;

  ANYMUL_HD std::int64_t operator()(const ChannelStrides& strides) const {
    return offset_of(geometry, strides, pixel.group, filter);
  }
  ANYMUL_HD std::int64_t operator()(const ImageStrides& strides) const {
    return offset_of(geometry, strides, pixel) + filter * strides.channel;
  }
  template <class Function>
  ANYMUL_HD void combine(Addend addend, const Function& function) {
    value = function(value, read(epilogue.input(addend), *this, Real{0}));
  }
  template <class Function>
  ANYMUL_HD void map(const Function& function) {
    value = function(value);
  }
};

/// Applies the epilogue to one sum (float, double or std::int64_t) and stores the result.
template <class Sum>
ANYMUL_HD void finish(const Epilogue& epilogue, const Geometry& geometry, const Pixel& pixel,
                      std::int64_t filter, Sum sum) {
  using Real = RealOf<Sum>;
  SingleOutput<Real> output{epilogue, geometry, pixel, filter};
  const std::int64_t at = output(epilogue.out_strides);
  const FilterTerms<Sum> terms(epilogue, geometry, output);
  if constexpr (std::is_integral_v<Sum>) {
    sum = without_zero_points(sum, terms.offset, terms.zero_point,
                              read(epilogue.window_sum, output, std::int64_t{0}));
    if (epilogue.stays_integer()) {
      const bool rectifies = epilogue.activation == Activation::relu;
      return store_as(epilogue.out, epilogue.out_dtype, at, rectifies ? rectified(sum) : sum);
    }
  }
  output.value = scaled(PixelTerms::of(epilogue, output).applied(sum, terms.per_x_zero_point),
                        terms.factor, terms.bias);
  add_and_activate<Real>(epilogue, epilogue.activation, output);
  if (epilogue.has(Feature::quantized_output)) {
    store_as(epilogue.out, epilogue.out_dtype, at,
             epilogue.quantizer(static_cast<float>(output.value)));
  } else {
    store_as(epilogue.out, epilogue.out_dtype, at, output.value);
  }
}

}  // namespace anymul
