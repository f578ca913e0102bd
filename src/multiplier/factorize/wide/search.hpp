// Terms for a core that is too wide for a table, from a few hundred of its rows and columns.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "anymul/multiplier.hpp"

namespace anymul::factorize::wide {

/// Each term of 16 bits takes 512 KiB.
inline constexpr std::size_t kMostWideTerms = 64;

/// Every product of one operand's bit pattern.
using Line = std::function<std::vector<std::int64_t>(std::uint32_t pattern)>;

struct WideCore {
  int x_bits = 0;
  int w_bits = 0;
  Line row;     ///< of one x
  Line column;  ///< of one w
};

/// As few terms as fit a fixed sample of the lines, and the rows in `suspects`. That proves nothing
/// of the other pairs. Nothing if there would be too many, or their numbers too large.
std::optional<std::vector<Term>> guess_terms(const WideCore& core,
                                             std::span<const std::uint32_t> suspects);

}  // namespace anymul::factorize::wide
