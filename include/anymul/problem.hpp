#pragma once

#include <memory>
#include <optional>
#include <string>

#include "anymul/export.hpp"
#include "anymul/options.hpp"
#include "anymul/quantize.hpp"
#include "anymul/tensor.hpp"

namespace anymul {

/// The inputs of one operation, as descriptions (`OperandSpecs`) or as memory (`Operands`).
template <class T>
struct OperandSet {
  T x;
  T w;
  std::optional<T> bias;          ///< one per output channel
  std::optional<T> scale;         ///< one per output channel
  std::optional<T> residual;      ///< of the output's shape
  std::optional<T> w_zero_point;  ///< one per output channel; taken out with exact products
  /// Of an operand that is given as the codes of a format. Beside floats, a single scale and zero
  /// point that a `static` format quantises them with.
  ScaleSet<T> x_scales;
  ScaleSet<T> w_scales;
  /// Where each sum starts, in the units of its products. Broadcasts to the output's shape.
  std::optional<T> start;

  friend bool operator==(const OperandSet&, const OperandSet&) = default;
};

using OperandSpecs = OperandSet<TensorSpec>;
using Operands = OperandSet<ConstTensorView>;

ANYMUL_EXPORT OperandSpecs specs_of(const Operands& operands);

/// A checked description of one convolution or matrix product. Immutable and cheap to copy.
class Problem {
 public:
  /// x is NCHW and w is KCRS, with any strides. Without `out`, the output is dense in x's layout.
  ANYMUL_EXPORT static Problem conv2d(const OperandSpecs& operands, const Window& window = {},
                                      const Options& options = {},
                                      const std::optional<TensorSpec>& out = {});
  /// x @ w, with NumPy's broadcasting of the leading axes.
  ANYMUL_EXPORT static Problem matmul(const OperandSpecs& operands, const Options& options = {},
                                      const std::optional<TensorSpec>& out = {});

  [[nodiscard]] ANYMUL_EXPORT const OperandSpecs& operands() const;
  [[nodiscard]] ANYMUL_EXPORT const TensorSpec& output() const;
  /// How many multiplications the definition makes.
  [[nodiscard]] ANYMUL_EXPORT double products() const;
  /// One line that tells this problem from every other.
  [[nodiscard]] ANYMUL_EXPORT std::string to_string() const;

  /// The library's own view. Not part of the interface.
  struct Details;
  [[nodiscard]] const Details& details() const { return *details_; }

 private:
  explicit Problem(std::shared_ptr<const Details> details);

  std::shared_ptr<const Details> details_;
};

}  // namespace anymul
