// Tables in text: a grid, a list of products, or a list of operands with their products.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "multiplier/files/stored_table.hpp"
#include "multiplier/files/text_rows.hpp"

namespace anymul {

/// `text` is from `plain_text`, here and below.
StoredTable parse_text_table(std::string_view text, const std::optional<Widths>& expected);

/// Whether the start of a file holds rows of numbers, unlike notes or a list of names.
bool resembles_text_table(std::string_view text);

/// Throws, with the line, unless the rows are equally long and make a table.
Widths grid_widths(std::span<const TextRow> rows, const std::optional<Widths>& expected);

/// The same for values in any arrangement of lines.
Widths list_widths(std::span<const TextRow> rows, const std::optional<Widths>& expected);

}  // namespace anymul
