// Solvers split each factor into bytes, so a term costs the bytes of one times those of the other.
#pragma once

#include <cstdint>
#include <vector>

#include "multiplier/factorize/wide/modular.hpp"

namespace anymul::factorize::wide {

/// `scale * x[a] * w[b]`, on some of the operands.
struct SampledTerm {
  std::int64_t scale = 1;
  Values x;
  Values w;
};

/// Rewrites the terms, with the same sum, to cost few products of bytes. Their scales become powers
/// of two. Returns the cost, with a fraction that favours narrow factors.
double narrow(std::vector<SampledTerm>& terms);

}  // namespace anymul::factorize::wide
