#pragma once

#include "solver/solver.hpp"

namespace anymul::cpu {

/// Any multiplier under any accumulator.
Solver stepwise_solver();

}  // namespace anymul::cpu
