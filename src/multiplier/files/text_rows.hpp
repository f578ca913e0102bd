// The rows of integers in a text file, without its titles and comments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace anymul {

struct TextRow {
  std::size_t line = 0;
  std::size_t length = 0;
};

/// Under a header that names a list's columns, each row is x, w and the product.
struct TextRows {
  std::vector<TextRow> rows;
  std::vector<std::int64_t> values;

  bool names_w_first = false;  ///< a list's header does, or the corner of a grid's labels
  /// A line that was passed over as a title although it starts like a row, and why.
  std::string doubt;
  /// Why the header does not say which columns to read. That is no fault in a grid.
  std::string unclear_header;
  /// The same if the products turn out to be exact, and another column may be the multiplier's.
  std::string unclear_if_exact;
};

/// Lines with words may come before the numbers. They may follow too, in a file of AppMult's.
/// `text` is from `plain_text`.
TextRows read_text_rows(std::string_view text);

}  // namespace anymul
