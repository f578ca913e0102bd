#include "import/setting.hpp"

#include <algorithm>
#include <cctype>

#include "core/fail.hpp"
#include "import/tools.hpp"
#include "io/text.hpp"

namespace anymul::cli {
namespace {

std::optional<std::int64_t> number_in(std::string_view text) {
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  if (text.starts_with("0x")) return parse_number<std::int64_t>(text.substr(2), 16);
  if (text.starts_with("0b")) return parse_number<std::int64_t>(text.substr(2), 2);
  if (text.find('\'') == std::string_view::npos) return parse_number<std::int64_t>(text);

  const auto bits = parse_number<int>(take_until(text, '\''));
  const std::size_t base = text.empty() ? 3 : std::string_view("bdh").find(text[0]);
  if (!bits || *bits < 1 || base > 2) return std::nullopt;
  const auto value = parse_number<std::int64_t>(text.substr(1), base == 0   ? 2
                                                                : base == 1 ? 10
                                                                            : 16);
  return value && *value >> std::min(*bits, 63) == 0 ? value : std::nullopt;
}

}  // namespace

Setting Setting::parse(std::string_view assignment) {
  std::string_view text = assignment;
  const std::string_view name = take_until(text, '=');
  const auto number = number_in(lower_case(text));
  const bool is_word =
      is_identifier(text) && std::isdigit(static_cast<unsigned char>(text[0])) == 0;
  const bool is_bits = !text.empty() && text.find_first_not_of("01") == std::string_view::npos;
  if (!is_identifier(name) || !(number || is_word || is_bits)) {
    fail("--set takes NAME=VALUE, with a whole number or one word as the value, not {}",
         excerpt(assignment));
  }
  return {std::string(name), std::string(text), number};
}

std::int64_t Setting::fitting(int bits) const {
  if (!number) fail("{} takes a number, not {}", name, text);
  if (bits < 63 && *number >> bits != 0 && *number >> (bits - 1) != -1) {
    fail("{} does not fit the {} bit{} of {}; binary is written as 0b10", text, bits,
         bits == 1 ? "" : "s", name);
  }
  return *number;
}

}  // namespace anymul::cli
