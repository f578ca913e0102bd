#include "words.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "anymul/error.hpp"

namespace anymul::cli {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::int64_t parse_integer(std::string_view text, std::string_view what) {
  std::int64_t value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || end != text.data() + text.size()) {
    throw InvalidArgument(fmt::format("{}: expected a whole number, got '{}'", what, text));
  }
  return value;
}

std::vector<std::int64_t> parse_integers(std::string_view text, char separator,
                                         std::string_view what) {
  std::vector<std::int64_t> values;
  for (const std::string& part : split(text, separator)) {
    values.push_back(parse_integer(part, what));
  }
  return values;
}

std::int64_t in_range(std::int64_t value, std::int64_t least, std::int64_t most,
                      std::string_view what) {
  if (value < least || value > most) {
    throw InvalidArgument(fmt::format("{}: expected {} to {}, got {}", what, least, most, value));
  }
  return value;
}

std::size_t choose(std::string_view word, std::initializer_list<std::string_view> choices,
                   std::string_view what) {
  const auto* found = std::find(choices.begin(), choices.end(), word);
  if (found == choices.end()) {
    throw InvalidArgument(fmt::format("{}: expected one of {}; got '{}'", what,
                                      fmt::join(choices.begin(), choices.end(), ", "), word));
  }
  return found - choices.begin();
}

Layout parse_layout(std::string_view word) {
  return choose(word, {"nchw", "nhwc"}, "--layout") == 0 ? Layout::row_major
                                                         : Layout::channels_last;
}

Device select_device(std::string_view word, std::int64_t threads) {
  if (threads != 0) set_num_threads(static_cast<int>(in_range(threads, 1, 4096, "--threads")));
  if (word != "auto") return Device::parse(word);
  return cuda_device_count() > 0 ? Device::cuda() : Device::cpu();
}

}  // namespace anymul::cli
