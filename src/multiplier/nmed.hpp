#pragma once

#include "anymul/export.hpp"
#include "anymul/multiplier.hpp"

namespace anymul {

/// The mean error distance of `metrics`, divided by the largest |x * w| among their operands.
ANYMUL_EXPORT double nmed(const Multiplier& multiplier, const ErrorMetrics& metrics);

}  // namespace anymul
