// Puts terms whose factors fit bytes into phases. A solver pays a little for each phase, so narrow
// factors absorb their shifts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "multiplier/factorize/rank_one.hpp"

namespace anymul::factorize {

/// Of a term `scale * x[a] * w[b]`.
struct TermShape {
  std::int64_t scale = 1;
  Range x;
  Range w;
  bool x_takes_odd_part = true;
};

struct Placement {
  std::size_t term = 0;
  int shift = 0;
  bool w_is_signed = true;
  std::int64_t w_share = 1;  ///< of the scale; x's factor takes what the shift leaves of the rest
};

/// One for each term, in the order of `ByteTerms`.
std::vector<Placement> place_in_phases(std::span<const TermShape> shapes);

/// Adds the term with the factors `x` and `w` to `terms`, whose `w_only` is as long as `w`.
void append(const TermShape& shape, const Placement& placement, std::span<const std::int32_t> x,
            std::span<const std::int32_t> w, ByteTerms& terms);

}  // namespace anymul::factorize
