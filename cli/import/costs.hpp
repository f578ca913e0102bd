// A circuit's area, delay and power.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "anymul/multiplier.hpp"
#include "import/source.hpp"

namespace anymul::cli {

/// Power is for a new pair of operands at this rate.
inline constexpr int kCostMegahertz = 100;

/// From comments such as "// PDK45_PWR = 0.301 mW", as EvoApproxLib writes them.
CircuitCosts commented_costs(std::string_view text);

/// Bit patterns in the order in which a circuit meets them.
struct Stimulus {
  std::vector<std::uint32_t> x;
  std::vector<std::uint32_t> w;
};

/// `files` are the .npy files of x's codes and of w's. An empty name stands for uniform codes.
Stimulus stimulus_for(const Widths& widths, std::span<const std::string> files,
                      bool has_significands);

/// Maps the gates to a Liberty library's cells with Yosys, and measures those with OpenSTA.
CircuitCosts synthesised_costs(const Netlist& netlist, const std::string& liberty,
                               const Stimulus& stimulus, Workbench& workbench);

}  // namespace anymul::cli
