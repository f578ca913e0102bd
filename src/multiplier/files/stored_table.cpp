#include "multiplier/files/stored_table.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"
#include "io/text.hpp"
#include "multiplier/limits.hpp"

namespace anymul {

NameHints hints_from_name(std::string_view stem, int most_bits) {
  const std::string_view prefix = "mul";
  for (auto at = stem.find(prefix); at != std::string_view::npos; at = stem.find(prefix, at + 1)) {
    const std::string_view rest = stem.substr(at + prefix.size());
    const std::size_t end = rest.find_first_not_of("0123456789x");
    if (end == std::string_view::npos || (rest[end] != 's' && rest[end] != 'u')) continue;
    // In "mul8square" the letter starts a word.
    if (end + 1 < rest.size() && rest[end + 1] >= 'a' && rest[end + 1] <= 'z') continue;
    if (const auto widths = parse_widths(rest.substr(0, end), most_bits))
      return {widths, rest[end] == 's'};
  }
  return {};
}

std::optional<Widths> parse_widths(std::string_view text, int most_bits) {
  const bool has_two = text.find('x') != std::string_view::npos;
  const auto x = parse_number<int>(take_until(text, 'x'));
  const auto w = has_two ? parse_number<int>(text) : x;
  if (!x || !w || std::min(*x, *w) < 1 || std::max(*x, *w) > most_bits) return std::nullopt;
  return Widths{*x, *w};
}

std::optional<int> side_bits(std::size_t count) {
  const int bits = std::countr_zero(count);
  if (!std::has_single_bit(count) || bits < 2 || bits > kMaxTableBits) return std::nullopt;
  return bits;
}

Widths flat_widths(std::size_t entries, const std::optional<Widths>& expected) {
  if (expected) {
    if (entries == expected->entries()) return *expected;
    fail("it holds {} values, but a table of {}x{} bits has {}", entries, expected->x, expected->w,
         expected->entries());
  }
  for (int bits = 2; bits <= kMaxTableBits; ++bits) {
    if (const Widths square{bits, bits}; entries == square.entries()) return square;
  }
  fail(
      "its {} values make no square table of 2 to {} bits; unequal widths need an option such "
      "as bits=8x4",
      entries, kMaxTableBits);
}

}  // namespace anymul
