// Multipliers that are too wide for a table.
#pragma once

#include <string>

#include "anymul/multiplier.hpp"
#include "import/source.hpp"

namespace anymul::cli {

/// As terms that have been proved on all pairs, or else as the circuit's netlist. `name` may tell
/// the sign.
Multiplier wide_multiplier(const Evaluated& design, const Source& source, const std::string& name,
                           int threads);

}  // namespace anymul::cli
