#pragma once

#include "solver/solver.hpp"

namespace anymul::gpu {

/// For problems too small or too thin to fill a tile: depthwise, few-channel and tiny ones.
Solver direct_solver();

}  // namespace anymul::gpu
