#pragma once

#include "solver/solver.hpp"

namespace anymul::gpu {

/// Any multiplier under any accumulator.
Solver stepwise_solver();

}  // namespace anymul::gpu
