// What multipliers and adders share of a circuit's costs.
#pragma once

#include <cmath>

#include "anymul/multiplier.hpp"
#include "core/fail.hpp"

namespace anymul {

inline void check_costs(const CircuitCosts& costs) {
  for (const auto& cost : {costs.power_mw, costs.area_um2, costs.delay_ns}) {
    if (cost && !(std::isfinite(*cost) && *cost >= 0)) {
      fail("power, area and delay must be finite and not negative, but one is {}", *cost);
    }
  }
}

}  // namespace anymul
