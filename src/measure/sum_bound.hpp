// What tensor cores and formats add to the error bound of a float sum. docs/numerics.md derives it.
#pragma once

#include <string_view>

#include "anymul/problem.hpp"

namespace anymul::measure {

inline bool uses_tensor_cores(std::string_view solver) {
  return solver == "mma" || solver == "hopper";
}

inline bool lifts_small_floats(std::string_view solver) {
  return uses_tensor_cores(solver) || solver == "gemm";
}

/// The e of (n + 8 + e) u S for tensor cores of that compute capability.
double extra_roundoffs(const Problem& problem, int compute_capability);

/// The whole e for the solver of that name on that device, with the scales and terms of formats.
double extra_roundoffs(const Problem& problem, std::string_view solver, Device device);

}  // namespace anymul::measure
