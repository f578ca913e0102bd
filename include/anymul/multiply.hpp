#pragma once

#include "anymul/export.hpp"
#include "anymul/multiplier.hpp"
#include "anymul/tensor.hpp"

namespace anymul {

/// out = x * w element by element, with NumPy's broadcasting. The operands' types are those of
/// `matmul`, but float ports take uint8 bit patterns. `out` may be x or w.
ANYMUL_EXPORT void multiply(const ConstTensorView& x, const ConstTensorView& w,
                            const TensorView& out, const Multiplier& multiplier = {},
                            Stream stream = {});

/// The broadcast shape and the default type of that result, in the layout of x or else w.
ANYMUL_EXPORT TensorSpec multiply_output(const TensorSpec& x, const TensorSpec& w,
                                         const Multiplier& multiplier = {});

}  // namespace anymul
