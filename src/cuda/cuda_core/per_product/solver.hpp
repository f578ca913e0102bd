#pragma once

#include "solver/solver.hpp"

namespace anymul::gpu {

/// Evaluates the multiplier once for each product. It accepts every task.
Solver per_product_solver();

}  // namespace anymul::gpu
