// This processor's measured limits, and the baseline for tables.
#pragma once

#include "anymul/dtype.hpp"
#include "anymul/multiplier.hpp"
#include "measure/random.hpp"

namespace anymul::cpu {

/// Bytes per second that `num_threads()` threads read from memory.
double bandwidth_ceiling();

/// Products per second of `num_threads()` threads on operands in their first cache, with the
/// fastest instructions that take `type`. Every integer type counts as a byte.
double arithmetic_ceiling(DType type);

/// Products per second of one thread that gathers each product from the table of an integer
/// multiplier of at most 8 bits, in the widest vectors, with its operands ready in the cache.
double gather_loop_rate(const Multiplier& multiplier,
                        measure::Codes codes = measure::Codes::relu_like);

}  // namespace anymul::cpu
