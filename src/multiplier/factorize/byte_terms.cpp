// From a table to terms in the form that solvers run.

#include "multiplier/factorize/byte_terms.hpp"

#include <algorithm>
#include <cstdlib>

#include "multiplier/factorize/phases.hpp"
#include "multiplier/factorize/search.hpp"

namespace anymul {
namespace {

using factorize::RankOne;

/// The order in which a byte's bits are those that the circuit sees. It is its own inverse.
int circuit_code(int code, OperandFormat format) {
  return format == OperandFormat::sign_magnitude && code > 128 ? 384 - code : code;
}

factorize::Vector by_code(const factorize::Vector& factor, OperandFormat format) {
  factorize::Vector result;
  for (int code = 0; code < kByteCodes; ++code) result[code] = factor[circuit_code(code, format)];
  return result;
}

}  // namespace

std::optional<ByteTerms> find_byte_terms(std::span<const std::int32_t> table,
                                         OperandFormat format) {
  std::vector<factorize::Vector> rest(kByteCodes);
  for (int x = 0; x < kByteCodes; ++x) {
    for (int w = 0; w < kByteCodes; ++w) {
      const std::int64_t value = std::int64_t{table[x * kByteCodes + w]} - table[w];
      if (std::abs(value) >= factorize::kValueLimit) return std::nullopt;
      rest[circuit_code(x, format)][circuit_code(w, format)] = static_cast<std::int32_t>(value);
    }
  }
  const auto terms = factorize::find_terms(rest);
  if (!terms) return std::nullopt;

  std::vector<factorize::TermShape> shapes;
  for (const RankOne& term : *terms) {
    shapes.push_back({term.scale, factorize::range_of(term.x), factorize::range_of(term.w),
                      factorize::Spans(term).x_takes_odd_part});
  }
  ByteTerms result{.w_only = {table.begin(), table.begin() + kByteCodes}};
  for (const factorize::Placement& placement : factorize::place_in_phases(shapes)) {
    const RankOne& term = (*terms)[placement.term];
    factorize::append(shapes[placement.term], placement, by_code(term.x, format),
                      by_code(term.w, format), result);
  }
  return result;
}

}  // namespace anymul
