// Runs a wide multiplier on every pair of operands.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "anymul/multiplier.hpp"
#include "import/source.hpp"

namespace anymul::cli {

/// Runs `work` on this many threads, and throws what one of them threw.
void on_threads(int count, const std::function<void()>& work);

struct WideMultiplier {
  std::string name;  ///< for reports of progress
  Widths widths;     ///< w is the wider
  OperandFormat format = OperandFormat::unsigned_int;
  LinesFactory lines;
  int threads = 1;
};

struct Survey {
  ErrorMetrics metrics;
  std::vector<std::uint32_t> wrong_rows;  ///< each x for which the terms are not the product
};

/// `terms` may be empty, and are then not checked. If they are wrong, `commutative` may be too.
Survey survey(const WideMultiplier& multiplier, std::span<const Term> terms);

}  // namespace anymul::cli
