// Adders as the command line meets them: in a circuit's table, and in a saved file.
#pragma once

#include <string>
#include <string_view>

#include "anymul/accumulator.hpp"
#include "multiplier/files/stored_table.hpp"

namespace anymul::cli {

/// What a name such as add8u_0FP or add12s says.
NameHints hints_from_adder_name(std::string_view name);

/// Whether a table that was given as a multiplier's lies close to the sum of its operands.
bool resembles_adder(const StoredTable& table);

/// Throws unless the table is that of an unsigned adder with a carry out.
void check_adder(const StoredTable& table);

bool is_saved_adder(const std::string& path);

/// Of the adder's result against s + p, over all pairs.
ErrorMetrics adder_metrics(const Accumulator& adder);

}  // namespace anymul::cli
