#pragma once

#include <optional>
#include <vector>

#include "anymul/export.hpp"
#include "anymul/format.hpp"
#include "anymul/tensor.hpp"

namespace anymul {

/// What turns codes into values: (element - zero_point) * scale * tensor_scale.
template <class T>
struct ScaleSet {
  /// fp32, with the codes' axes. Each has the codes' size or 1, or along the sum one for each
  /// group.
  std::optional<T> scales;
  std::optional<T> zero_points;   ///< int32, 0 to 2^bits, laid out as `scales`; unsigned only
  std::optional<T> tensor_scale;  ///< one fp32; `nvfp4` only

  friend bool operator==(const ScaleSet&, const ScaleSet&) = default;
};

/// A tensor in some format. The codes of a float format are its elements' bit patterns.
template <class T>
struct QuantizedSet {
  T codes;
  ScaleSet<T> scales;
};

/// The axes that a product sums over. Groups run along the first, and negative ones count from the
/// end: {-1} for x of a matrix product, {-2} for its w, and {1, 2, 3} in a convolution.
using Axes = std::vector<int>;

/// Codes and scales that own their memory.
class Quantized {
 public:
  /// Finds the scales on the device of `values`, without waiting for it.
  ANYMUL_EXPORT Quantized(const ConstTensorView& values, const Format& format,
                          const Axes& summed = {-1}, Stream stream = {});

  /// To be given as `Operands::x` and `x_scales`, or as `w` and `w_scales`.
  [[nodiscard]] const ConstTensorView& codes() const { return views_.codes; }
  [[nodiscard]] const ScaleSet<ConstTensorView>& scales() const { return views_.scales; }

 private:
  std::vector<Tensor> memory_;
  QuantizedSet<ConstTensorView> views_;
};

/// Writes the values that codes stand for, as floats of the codes' shape.
ANYMUL_EXPORT void dequantize(const QuantizedSet<ConstTensorView>& quantized, const Format& format,
                              const Axes& summed, const TensorView& out, Stream stream = {});

}  // namespace anymul
