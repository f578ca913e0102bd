// Memory-bound passes on the current device. Callers have checked the arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include "anymul/options.hpp"
#include "anymul/tensor.hpp"
#include "arithmetic/operand.hpp"
#include "core/geometry.hpp"
#include "passes/pass.hpp"

namespace anymul::gpu {

/// out = activation(a * x + b * y), with any strides.
void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
             const TensorView& out, Activation activation, Stream stream);

/// Between tensors of one type and shape that the device can address, with any strides.
void copy_strided(const ConstTensorView& from, const TensorView& to, Stream stream);

void run_pass(const AnyPass& pass, Stream stream);

/// offsets[group][filter] = minus the sum of the filter's codes.
void filter_offsets(const Geometry& geometry, const Source& w, std::int64_t* offsets,
                    Stream stream);

std::size_t window_sums_scratch_bytes(const Geometry& geometry);

/// sums[group][pixel] = the window's sum of x's codes, the padding included.
void window_sums(const Geometry& geometry, const Source& x, std::int64_t* sums, std::byte* scratch,
                 Stream stream);

}  // namespace anymul::gpu
