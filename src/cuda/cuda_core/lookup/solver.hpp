#pragma once

#include "solver/solver.hpp"

namespace anymul::gpu {

/// Runs any table of byte codes at one speed, whatever its rank.
Solver lookup_solver();

}  // namespace anymul::gpu
