#pragma once

#include "solver/solver.hpp"

namespace anymul::gpu {

/// Has the driver compile a netlist's gates into a kernel, with a product in each bit of a word.
Solver netlist_solver();

}  // namespace anymul::gpu
