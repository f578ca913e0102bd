#include "multiplier/files/numbers.hpp"

#include <algorithm>
#include <cmath>

#include "io/text.hpp"

namespace anymul {
namespace {

/// What some locales write in a number.
struct Symbol {
  char16_t utf16;
  std::string_view utf8;
  char plain;
};

constexpr Symbol kSymbols[] = {{u'\u2212', "\xe2\x88\x92", '-'},
                               {u'\u2019', "\xe2\x80\x99", '\''},
                               {u'\u202f', "\xe2\x80\xaf", kNoBreakSpace},
                               {u'\u00a0', "\xc2\xa0", kNoBreakSpace}};

/// The rest of a table is ASCII, so UTF-16's other characters need only stay apart from that.
std::string narrowed(std::string_view utf16, std::size_t low_byte) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(utf16[at]); };
  std::string text;
  for (std::size_t at = 0; at + 1 < utf16.size(); at += 2) {
    const auto unit = static_cast<char16_t>(byte(at + 1 - low_byte) << 8 | byte(at + low_byte));
    const Symbol* symbol = std::ranges::find(kSymbols, unit, &Symbol::utf16);
    text += unit < 0x80                    ? static_cast<char>(unit)
            : symbol != std::end(kSymbols) ? symbol->plain
                                           : '?';
  }
  return text;
}

/// Removes the first character of `text`, or the bytes of a symbol or a line end.
char take_character(std::string_view& text) {
  const char first = text[0];
  if (static_cast<unsigned char>(first) >= 0x80) {
    for (const Symbol& symbol : kSymbols) {
      if (!text.starts_with(symbol.utf8)) continue;
      text.remove_prefix(symbol.utf8.size());
      return symbol.plain;
    }
  }
  text.remove_prefix(first == '\r' && text.starts_with("\r\n") ? 2 : 1);
  return first == '\r' ? '\n' : first;
}

std::optional<std::int64_t> parse_magnitude(std::string_view word) {
  if (word.find('-') == 0 || word.find("x-") == 1 || word.find("X-") == 1) return std::nullopt;
  if (const auto value = parse_number<std::int64_t>(word)) return value;
  if (word.starts_with("0x") || word.starts_with("0X")) {
    return parse_number<std::int64_t>(word.substr(2), 16);
  }
  const auto real = parse_number<double>(word);
  return real ? as_integer(*real) : std::nullopt;
}

}  // namespace

std::string plain_text(std::string_view bytes) {
  std::string decoded;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    decoded = narrowed(bytes.substr(2), bytes[0] == '\xff' ? 0 : 1);
    bytes = decoded;
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) text += take_character(bytes);
  return text;
}

std::optional<std::int64_t> parse_integer(std::string_view word) {
  const bool is_negative = word.starts_with('-');
  if (is_negative || word.starts_with('+')) word.remove_prefix(1);
  const auto magnitude = parse_magnitude(word);
  return magnitude && is_negative ? -*magnitude : magnitude;
}

std::optional<std::int64_t> as_integer(double value) {
  if (value != std::trunc(value) || std::fabs(value) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

}  // namespace anymul
