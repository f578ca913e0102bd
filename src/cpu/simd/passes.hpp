// The passes that touch every operand, compiled for the processor's vectors.
#pragma once

#include "passes/pass.hpp"

namespace anymul::cpu {

/// Runs the teams from `first` up to `end`.
void run_teams(const QuantizePass& pass, int first, int end);
void run_teams(const ExpandPass& pass, int first, int end);

}  // namespace anymul::cpu
