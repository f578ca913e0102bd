#pragma once

#include <cstdint>

#include "anymul/export.hpp"
#include "anymul/problem.hpp"

namespace anymul {

/// F(2x2,3x3) or F(4x4,3x3): the side of the square of outputs that one tile gives.
enum class WinogradTile : std::uint8_t { two = 2, four = 4 };

/// The three transforms of one Winograd convolution, for callers who bring their own matrix
/// product. With P = 36 (16 for `WinogradTile::two`):
///
///     x -> V[P][tiles][channels]      w -> U[P][channels][filters]
///     M[p] = V[p] @ U[p]              M[P][tiles][filters] -> out
///
/// V, U and M are dense fp32 at any address. Tiles are counted by image, then row, then column.
/// Immutable; no function allocates or synchronises.
class WinogradTransforms {
 public:
  /// `convolution` is exact and ungrouped, on fp32, fp16 or bf16, with 3x3 filters at stride and
  /// dilation 1.
  ANYMUL_EXPORT explicit WinogradTransforms(Problem convolution,
                                            WinogradTile tile = WinogradTile::four);

  [[nodiscard]] const TensorSpec& v_spec() const { return v_; }
  [[nodiscard]] const TensorSpec& u_spec() const { return u_; }
  [[nodiscard]] const TensorSpec& m_spec() const { return m_; }

  ANYMUL_EXPORT void transform_input(const ConstTensorView& x, const TensorView& v,
                                     Stream stream = {}) const;
  ANYMUL_EXPORT void transform_filters(const ConstTensorView& w, const TensorView& u,
                                       Stream stream = {}) const;
  /// Applies the convolution's epilogue too, with the bias, scale and residual of `operands`.
  ANYMUL_EXPORT void transform_output(const ConstTensorView& m, const Operands& operands,
                                      const TensorView& out, Stream stream = {}) const;

 private:
  Problem convolution_;
  WinogradTile tile_;
  TensorSpec v_;
  TensorSpec u_;
  TensorSpec m_;
};

}  // namespace anymul
