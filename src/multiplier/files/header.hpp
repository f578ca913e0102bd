// What the line above a list says about its columns.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "multiplier/files/cells.hpp"

namespace anymul {

struct Header {
  std::size_t width = 0;
  std::array<std::size_t, 3> columns{};  ///< of x, w and the product
  std::string problem;                   ///< why `columns` is unknown, if it is
  /// A column of integers whose name says nothing, beside a product whose name says little.
  std::string rival;
  /// The names say nothing, so the line may as well hold units, or only underline the header.
  bool is_by_position = false;

  /// Whether `row` has a cell for each of `columns`, and none too many.
  [[nodiscard]] bool fits(const Cells& row) const;
};

/// Empty if `line` is only a title, or the labels of a grid. `row` is the first row of numbers.
std::optional<Header> read_header(std::string_view line, char delimiter, const Cells& row);

/// Whether `text` names the weight, and not the activation before it.
bool names_w_first(std::string_view text);

}  // namespace anymul
