// Describes the rows of x and w to the copy engine.
#pragma once

#include <cuda.h>

#include "cuda/tensor_core/shared/rows.hpp"

namespace anymul::gpu::hopper {

/// Whether the engine's narrow fields can hold this walk.
bool can_map(const ActivationRows& x, const Box& box);

/// Coordinates are (element, pixel, 0, group) if x is flat, else (element, column, row, image).
CUtensorMap map_x(MathKind math, const Work& work);

/// Coordinates are (element, filter, tap, group), with the first two swapped if w is transposed.
CUtensorMap map_w(MathKind math, const Work& work);

}  // namespace anymul::gpu::hopper
