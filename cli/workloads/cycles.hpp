#pragma once

#include "workloads/selection.hpp"

namespace anymul::cli {

/// Runs the instrumented GEMM, and prints each warp's cycles per matrix instruction.
void print_cycles(const Selection& selection, bool as_json);

}  // namespace anymul::cli
