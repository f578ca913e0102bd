// Main loops that form each product on ordinary cores, from the rows and the loader of the `mma`
// tier. Tensor cores lend a hand where they can.
#pragma once

#include "cuda/tensor_core/mma/shape.hpp"

namespace anymul::gpu::products {

inline constexpr int kTileFilters = 64;

void add_logarithms(MathKind math, const Work& work, Stream stream);
void multiply_truncated(const Work& work, Stream stream);

}  // namespace anymul::gpu::products
