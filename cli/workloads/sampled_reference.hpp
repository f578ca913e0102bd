// The reference solver on a few outputs of a problem that is too large for it.
#pragma once

#include <cstdint>
#include <span>

#include "arrays.hpp"

namespace anymul::cli {

/// An output on the CPU, laid out as `out`, that is right at `offsets` and 0 elsewhere. Each sum
/// keeps its place in the whole problem, on which its scales and stochastic draws depend.
Tensor reference_at(std::span<const std::int64_t> offsets, TensorSpec out,
                    const OperandSet<Tensor>& operands, const Describe& describe,
                    const Options& options);

}  // namespace anymul::cli
