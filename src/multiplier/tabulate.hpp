// A core's values as a table or as terms, and back.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "multiplier/core.hpp"

namespace anymul {

/// Whether the format puts an exact sign on a product that must not be negative.
constexpr bool has_unsigned_core(OperandFormat format) {
  return format == OperandFormat::floating || format == OperandFormat::sign_magnitude;
}

/// The operand that a core of `bits` bits takes `pattern` for.
constexpr std::int64_t operand_value(std::int64_t pattern, int bits, bool is_signed) {
  return is_signed && (pattern >> (bits - 1)) != 0 ? pattern - (std::int64_t{1} << bits) : pattern;
}

/// Throws unless `what` can have this format, and operands of 1 to `most` bits.
void check_operands(std::string_view what, int x_bits, int w_bits, OperandFormat format, int most);

/// `[x << w_bits | w]`.
std::vector<std::int64_t> tabulate(const Core& core);

template <class T>
std::vector<T> transposed(std::span<const T> table, int x_bits, int w_bits) {
  std::vector<T> result(table.size());
  for (std::size_t x = 0; x >> x_bits == 0; ++x) {
    for (std::size_t w = 0; w >> w_bits == 0; ++w) result[w << x_bits | x] = table[x << w_bits | w];
  }
  return result;
}

/// Lays terms out as `TermsCore` reads them.
std::vector<std::int32_t> pack_terms(std::span<const Term> terms);
std::vector<Term> unpack_terms(const Core& core);

/// No partial sum of the terms is larger in magnitude.
long double bound_of_sum(std::span<const Term> terms);

}  // namespace anymul
