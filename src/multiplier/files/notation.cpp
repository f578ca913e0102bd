#include "multiplier/files/notation.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "io/text.hpp"
#include "multiplier/files/numbers.hpp"

namespace anymul {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Without grouping or a decimal mark.
std::optional<std::int64_t> parse_unformatted(std::string_view cell) {
  if (const auto value = parse_number<std::int32_t>(cell)) return value;
  const bool is_hex = cell.find_first_of("xX") != std::string_view::npos;
  return is_hex ? parse_integer(cell) : std::nullopt;
}

/// The digits of a whole number. Groups have three, or two before the last as in India.
std::optional<std::string> ungrouped(std::string_view whole, DecimalMark mark) {
  std::string digits(whole.begin(), std::ranges::find_if_not(whole, is_digit));
  whole.remove_prefix(digits.size());
  if (whole.empty()) return digits;

  const char separator = whole[0];
  const bool separates = separator == (mark == DecimalMark::point ? ',' : '.') ||
                         separator == ' ' || separator == kNoBreakSpace || separator == '\'';
  if (!separates || digits.empty() || digits.size() > 3 || digits[0] == '0') return std::nullopt;
  if (whole.ends_with(separator)) return std::nullopt;
  for (whole.remove_prefix(1); !whole.empty();) {
    const std::string_view group = take_until(whole, separator);
    const bool fits = group.size() == 3 || (group.size() == 2 && !whole.empty());
    if (!fits || !std::ranges::all_of(group, is_digit)) return std::nullopt;
    digits += group;
  }
  return digits;
}

std::optional<double> parse_formatted(std::string_view cell, DecimalMark mark) {
  const bool is_bracketed = cell.starts_with('(') && cell.ends_with(')');
  const bool is_negative = is_bracketed || cell.starts_with('-');
  if (is_bracketed) cell.remove_suffix(1);
  if (is_negative || cell.starts_with('+')) cell.remove_prefix(1);

  const char ends[] = {static_cast<char>(mark), 'e', 'E', '\0'};
  const std::string_view whole = cell.substr(0, cell.find_first_of(ends));
  auto plain = ungrouped(whole, mark);
  const bool has_exponent = cell.find_first_of("eE") != std::string_view::npos;
  if (!plain || (has_exponent && *plain != whole)) return std::nullopt;
  *plain += cell.substr(whole.size());
  std::ranges::replace(*plain, static_cast<char>(mark), '.');
  const auto magnitude = parse_number<double>(*plain);
  return magnitude && is_negative ? -*magnitude : magnitude;
}

std::optional<std::int64_t> parse_whole(std::string_view cell, DecimalMark mark) {
  const auto value = parse_formatted(cell, mark);
  return value ? as_integer(*value) : std::nullopt;
}

std::ptrdiff_t digits_of(std::int64_t magnitude) { return std::ssize(std::to_string(magnitude)); }

/// Whether an exponent stands for digits that the cell leaves out.
bool is_shortened(std::string_view cell, std::int64_t magnitude) {
  const std::string_view mantissa = cell.substr(0, cell.find_first_of("eE"));
  return mantissa.size() < cell.size() &&
         std::ranges::count_if(mantissa, is_digit) < digits_of(magnitude);
}

}  // namespace

bool is_number(std::string_view cell) {
  return parse_unformatted(cell) || parse_formatted(cell, DecimalMark::point) ||
         parse_formatted(cell, DecimalMark::comma);
}

std::optional<std::int64_t> IntegerReader::read(std::string_view cell) {
  const auto unformatted = parse_unformatted(cell);
  const auto value = unformatted ? unformatted : read_formatted(cell);
  if (!value) return std::nullopt;
  const std::int64_t magnitude = std::abs(*value);
  if (unformatted || !is_shortened(cell, magnitude)) {
    largest_in_full_ = std::max(largest_in_full_, magnitude);
  } else if (magnitude > largest_shortened_) {
    largest_shortened_ = magnitude;
    shortened_ = cell;
  }
  return value;
}

std::string_view IntegerReader::rounded() const {
  return digits_of(largest_shortened_) > digits_of(largest_in_full_) ? shortened_ : "";
}

std::optional<std::int64_t> IntegerReader::read_formatted(std::string_view cell) {
  if (mark_) return parse_whole(cell, *mark_);
  const auto with_point = parse_whole(cell, DecimalMark::point);
  const auto with_comma = parse_whole(cell, DecimalMark::comma);
  if (with_point.has_value() != with_comma.has_value()) {
    mark_ = with_point ? DecimalMark::point : DecimalMark::comma;
  } else if (with_point != with_comma && guessed_.empty()) {
    guessed_ = cell;
  }
  return with_point ? with_point : with_comma;
}

}  // namespace anymul
