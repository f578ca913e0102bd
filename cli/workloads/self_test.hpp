#pragma once

#include "workloads/selection.hpp"

namespace anymul::cli {

/// Runs every launch setting of every solver, checks the results and prints a line per solver.
/// Without workloads, it brings its own, in every kind of arithmetic. True if all were right.
bool self_test(const Selection& selection);

}  // namespace anymul::cli
