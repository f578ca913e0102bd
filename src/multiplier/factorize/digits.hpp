// Byte terms for codes that one byte does not tell apart. Each factor of a term is split into
// digits, and each pair of digits is a product of bytes.
#pragma once

#include <cstdint>
#include <optional>

#include "multiplier/core.hpp"
#include "multiplier/terms.hpp"

namespace anymul {

/// Nothing if the core has no terms, or if they make more than `kMostByteTerms`.
std::optional<ByteTerms> find_digit_terms(const Core& core);

/// The codes of an operand of an exact product.
struct CodeRange {
  std::int32_t least = 0;
  std::int32_t most = 0;
};

/// Of the exact product of codes whose magnitudes have up to 16 bits.
const ByteTerms& exact_byte_terms(CodeRange x, CodeRange w);

}  // namespace anymul
