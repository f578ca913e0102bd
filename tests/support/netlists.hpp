#pragma once

#include <cstdint>

#include "multiplier/circuits/netlist.hpp"

namespace anymul::test {

/// An array of `x_bits + w_bits` outputs. Its columns below `low` take the OR of their bits, and
/// the lowest is inverted, so T(0, 0) is 1.
Netlist or_array(int x_bits, int w_bits, int low);

/// The same, by arithmetic.
std::uint64_t or_array_product(std::uint64_t x, std::uint64_t w, int low);

}  // namespace anymul::test
