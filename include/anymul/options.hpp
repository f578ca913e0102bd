#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "anymul/accumulator.hpp"
#include "anymul/dtype.hpp"
#include "anymul/export.hpp"
#include "anymul/format.hpp"
#include "anymul/multiplier.hpp"

namespace anymul {

/// gelu is the exact form, with erf.
enum class Activation : std::uint8_t { none, relu, sigmoid, tanh, gelu, silu };

enum class Precision : std::uint8_t {
  strict,   ///< any summation order, at the accuracy of the type
  ordered,  ///< products are rounded, then added in (c, r, s) order: the same bits everywhere
  tf32,     ///< `exact` only: also allows TF32
  fast,     ///< `exact` only: also allows TF32 or Winograd
};

ANYMUL_EXPORT std::string_view to_string(Activation activation);
ANYMUL_EXPORT std::string_view to_string(Precision precision);
ANYMUL_EXPORT Activation parse_activation(std::string_view name);
ANYMUL_EXPORT Precision parse_precision(std::string_view name);

/// code = clamp(round_to_even(value / scale) + zero_point, min, max), in fp32. NaN gives `min`.
struct Quantization {
  float scale = 1;
  std::int32_t zero_point = 0;
  std::int32_t min = -128;
  std::int32_t max = 127;

  friend bool operator==(const Quantization&, const Quantization&) = default;
};

/// What convolution and the matrix product share. The result is
/// activation(alpha * scale[k] * sum + bias[k] + beta * out + residual).
struct Options {
  Multiplier multiplier;
  Precision precision = Precision::strict;
  Activation activation = Activation::none;
  double alpha = 1;
  double beta = 0;
  std::optional<DType> out_dtype;

  /// Turn a float operand into the codes of an integer multiplier as it is read; bytes are those
  /// codes already. Its zero point is taken out of the sum with exact products, and x's is also the
  /// padding. The scales are not multiplied back: they belong in `alpha` or `scale`.
  std::optional<Quantization> quantize_x;
  std::optional<Quantization> quantize_w;
  /// Turn the result into 8-bit codes: uint8 if `min` is not negative, else int8.
  std::optional<Quantization> quantize_out;

  /// The format of an operand. Floats are quantised to it at each call, and integers are its codes.
  /// The scales are multiplied back, so the result is in real units.
  std::optional<Format> x_format;
  std::optional<Format> w_format;

  /// Takes the products in (c, r, s) order. Zero points and the epilogue come afterwards.
  Accumulator accumulator;

  friend bool operator==(const Options&, const Options&) = default;
};

struct Padding {
  std::int64_t top = 0;
  std::int64_t bottom = 0;
  std::int64_t left = 0;
  std::int64_t right = 0;

  static constexpr Padding all(std::int64_t size) { return {size, size, size, size}; }

  friend bool operator==(const Padding&, const Padding&) = default;
};

/// How a convolution's filters move over the image. Pairs are (height, width).
struct Window {
  std::array<std::int64_t, 2> stride{1, 1};
  std::array<std::int64_t, 2> dilation{1, 1};
  Padding padding;
  std::int64_t groups = 1;
  std::int32_t pad_value = 0;  ///< the code in the padding; integer multipliers only
  bool flip = false;           ///< true convolution, not cross-correlation

  friend bool operator==(const Window&, const Window&) = default;
};

}  // namespace anymul
