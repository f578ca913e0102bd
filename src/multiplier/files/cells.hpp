// Cutting the lines of a table in text into cells.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "multiplier/limits.hpp"

namespace anymul {

/// Stands for any run of spaces and tabs.
inline constexpr char kBlanks = ' ';

/// A list of operands and products holds three numbers for each entry.
inline constexpr std::size_t kMostCells = 3 * kMaxTableEntries + 16;

/// What separates the cells at the start of `text`: a semicolon, a tab, a bar, a comma or
/// `kBlanks`. Unless it is the comma, a comma between digits belongs to a number.
char find_delimiter(std::string_view text);

struct Cells {
  std::vector<std::string_view> texts;  ///< without quotes and padding
  bool is_delimited = false;            ///< if not, an empty cell leaves no trace
};

/// One cell for each column, up to a comment.
Cells split_columns(std::string_view line, char delimiter);

/// The cells that are not empty. A line that mixes separators is cut at all of them.
std::vector<std::string_view> split_values(std::string_view line, char delimiter);

}  // namespace anymul
