#pragma once

#include "solver/solver.hpp"

namespace anymul::gpu {

/// Multiplies a few rows of byte codes by a matrix of them, which it reads once and never packs.
Solver gemv_solver();

}  // namespace anymul::gpu
