// The loops over a netlist's gates and products, for the present instruction set.
#pragma once

#include <cstdint>
#include <span>

#include "multiplier/circuits/rows.hpp"
#include "multiplier/circuits/simulator.hpp"
#include "netlist/slices.hpp"

namespace anymul::cpu {

struct GateFunctions {
  /// Writes up to `kSlotWords` sums, from `first` on.
  void (*add_sums)(const netlist::SlicedCall& call, std::int64_t first, const Schedule& schedule,
                   Slot* slots);
  void (*simulate_row)(Simulator& simulator, std::uint32_t x, double* products);
  RowErrors (*row_errors)(const RowOperands& operands, double x, const double* products);
  bool (*is_sum_of)(std::span<const RowTerm> terms, std::span<const double> products);
};

GateFunctions gate_functions();

}  // namespace anymul::cpu
