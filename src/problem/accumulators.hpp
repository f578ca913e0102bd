// What a problem with an accumulator or a start checks, and the rule that it comes to.
#pragma once

#include "problem/details.hpp"

namespace anymul::problem {

/// Sets the task's `steps`. `is_signed` is for integer products.
void settle_accumulator(Problem::Details& problem, bool is_signed);

/// `start` with the output's shape, and strides of 0 where it broadcasts.
TensorSpec broadcast_start(const Problem::Details& problem);

/// Once the task has its scales.
void complete_accumulator(Problem::Details& problem);

}  // namespace anymul::problem
