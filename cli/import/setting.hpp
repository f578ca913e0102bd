#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace anymul::cli {

/// What `--set NAME=VALUE` says. Both parts have been checked, so neither can act as code.
struct Setting {
  std::string name;
  std::string text;                    ///< a number, or letters, digits and underscores
  std::optional<std::int64_t> number;  ///< 1 and 0 for true and false

  /// Numbers may be written as -5, 0x1f, 0b101 or 4'b0101.
  static Setting parse(std::string_view assignment);

  /// Throws unless it is a number that fits `bits` bits, with or without a sign.
  [[nodiscard]] std::int64_t fitting(int bits) const;
};

}  // namespace anymul::cli
