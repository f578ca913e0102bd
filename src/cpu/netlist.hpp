#pragma once

#include "solver/solver.hpp"

namespace anymul::cpu {

/// Runs a netlist's gates on vectors of bits, with a product in each bit.
Solver netlist_solver();

}  // namespace anymul::cpu
