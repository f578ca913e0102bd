// Text and integers as editors and programs save them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace anymul {

/// As Latin-1 has it. `plain_text` turns the narrow one into this too.
inline constexpr char kNoBreakSpace = '\xa0';

/// Without a byte-order mark, with "\n" at the end of each line, and with one byte for each
/// character that a number can hold.
std::string plain_text(std::string_view bytes);

/// Reads 1024, +1024, 0x400, 1024.0 and 1.024e+03.
std::optional<std::int64_t> parse_integer(std::string_view word);

/// Empty if `value` has a fraction, or is too large to tell.
std::optional<std::int64_t> as_integer(double value);

}  // namespace anymul
