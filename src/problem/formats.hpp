// The steps of describing an operation whose operands have formats.
#pragma once

#include "lowering/encoding.hpp"
#include "problem/details.hpp"

namespace anymul::problem {

using lowering::QuantizedSpecs;

/// x or w, as the caller gave it.
struct GivenOperand {
  QuantizedSpecs specs;
  Axes summed;
};

bool has_formats(const Problem::Details& problem);

/// Throws unless each operand suits its format, and the formats suit each other and the multiplier.
void check_formats(const Problem::Details& problem, const Axes& x_summed, const Axes& w_summed);

/// Whether some scale or zero point can change along a sum, or between images. Then the padding is
/// no constant code, and is made ahead of the product.
bool needs_explicit_padding(const Problem::Details& problem);

/// Gives the task its encodings, and the types that those lead to. Returns what solvers will see.
const lowering::Encodings& encode(Problem::Details& problem, const GivenOperand& x,
                                  const GivenOperand& w, const Padding& padding = {});

/// Once the task has the strides of its scales: hands each scale and zero point to the epilogue, or
/// to the sums if it changes along them.
void place_scales(Task& task);

}  // namespace anymul::problem
