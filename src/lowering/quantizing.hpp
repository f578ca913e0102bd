// Quantising a tensor, from its description down to the passes.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "anymul/quantize.hpp"
#include "arithmetic/format.hpp"
#include "passes/quantize.hpp"
#include "solver/backend.hpp"

namespace anymul::lowering {

using QuantizedSpecs = QuantizedSet<TensorSpec>;

/// Calls `visit(name, member of each set...)` for each tensor of a `ScaleSet`.
template <class Visit, class... Sets>
void for_each_scale(const Visit& visit, Sets&... sets) {
  visit("scales", sets.scales...);
  visit("zero_points", sets.zero_points...);
  visit("tensor_scale", sets.tensor_scale...);
}

/// What to quantise to. Unlike a format, it can have any fixed scale and range of codes.
struct Recipe {
  ElementFormat element;
  Scaling scaling;
  std::optional<Quantization> fixed;

  /// As `quantize` applies a format.
  static Recipe of(const Format& format);
  /// As a product does. Where no scale is found and the elements have no NaN, each row has a scale
  /// all the same, which passes one on.
  static Recipe for_product(const Format& format);
};

/// `summed` without negative axes. Throws unless `shape` has each of them, once.
Axes checked_axes(Axes summed, const Shape& shape, std::string_view operation);

/// A dense tensor with its axes in the order of `values`, but for `innermost`.
TensorSpec laid_out_like(const TensorSpec& values, DType dtype, Shape shape, int innermost);

/// The first summed axis is innermost, since solvers read such codes fastest.
QuantizedSpecs quantized_specs(const TensorSpec& values, const Recipe& recipe, const Axes& summed);

/// Throws unless these can be the codes and scales of `format`.
void check_quantized(const QuantizedSpecs& specs, const Format& format, const Axes& summed,
                     std::string_view operation, std::string_view name);

/// Throws unless `given` is the one scale, and zero point, of a static format.
void check_static(const ScaleSet<TensorSpec>& given, const Format& format,
                  std::string_view operation, std::string_view name);

/// `spec`'s strides, with 0 where it has a single element.
Shape broadcast_strides(const TensorSpec& spec);

class Quantizing {
 public:
  /// Null where the specs have no such tensor, or the caller does not want it.
  struct Addresses {
    void* codes = nullptr;
    float* scales = nullptr;
    std::int32_t* zero_points = nullptr;
    float* tensor_scale = nullptr;
  };

  /// `to` has the shapes of `quantized_specs`.
  Quantizing(const TensorSpec& values, const QuantizedSpecs& to, const Recipe& recipe,
             const Axes& summed, QuantizePass::Output output = QuantizePass::Output::codes);

  [[nodiscard]] std::size_t scratch_bytes() const;
  /// `given` has the scale and zero point of a static format.
  void run(const Backend& backend, const void* values, const ScaleAddresses& given, Addresses to,
           std::byte* scratch, Stream stream) const;

 private:
  QuantizePass blocks_;
  std::optional<QuantizePass> whole_;  ///< finds the tensor's scale
};

}  // namespace anymul::lowering
