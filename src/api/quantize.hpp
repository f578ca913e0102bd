// The steps of `Quantized`, for a language binding that allocates between them. Not installed.
#pragma once

#include "anymul/quantize.hpp"

namespace anymul {

ANYMUL_EXPORT QuantizedSet<TensorSpec> quantized_specs(const TensorSpec& values,
                                                       const Format& format, const Axes& summed);

/// `to` has those specs. If its codes are floats instead, they get the values that the codes stand
/// for, and it needs no scales. `given` has the scale of a static format.
ANYMUL_EXPORT void quantize(const ConstTensorView& values, const ScaleSet<ConstTensorView>& given,
                            const Format& format, const Axes& summed,
                            const QuantizedSet<TensorView>& to, Stream stream);

}  // namespace anymul
