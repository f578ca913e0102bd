#include "multiplier/files/text_tables.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "core/fail.hpp"
#include "core/portable.hpp"
#include "io/text.hpp"
#include "multiplier/files/cells.hpp"
#include "multiplier/files/notation.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

constexpr std::size_t kListColumns = 3;

/// How `count` labels, `step` apart from the first of `values`, number a table's side.
std::optional<Indexing> labelling(std::span<const std::int64_t> values, std::size_t count,
                                  std::size_t step) {
  const auto bits = side_bits(count);
  if (!bits) return std::nullopt;
  for (const Indexing indexing :
       {Indexing::unsigned_int, Indexing::twos_complement, Indexing::offset_binary}) {
    const std::size_t flipped = indexing == Indexing::offset_binary ? count / 2 : 0;
    std::size_t index = 0;
    while (index < count &&
           values[index * step] == operand_value(static_cast<std::int64_t>(index ^ flipped), *bits,
                                                 indexing != Indexing::unsigned_int)) {
      ++index;
    }
    if (index == count) return indexing;
  }
  return std::nullopt;
}

/// Takes off a first row and a first column that only number the others, as a data frame has.
std::optional<Indexing> drop_labels(TextRows& numbers) {
  std::optional<Indexing> indexing;
  std::vector<TextRow>& rows = numbers.rows;
  std::vector<std::int64_t>& values = numbers.values;
  if (side_bits(rows.size() - 1)) {
    indexing = labelling(values, rows[0].length, 1);
    if (!indexing && side_bits(rows[0].length) && rows[0].length + 1 == rows[1].length) {
      fail("line {}: the columns are not numbered in order", rows[0].line);
    }
    if (indexing || rows[0].length != rows[1].length) {
      values.erase(values.begin(), values.begin() + static_cast<std::ptrdiff_t>(rows[0].length));
      rows.erase(rows.begin());
    }
  }
  const std::size_t length = rows[0].length;
  if (!side_bits(length - 1) ||
      std::ranges::count(rows, length, &TextRow::length) != std::ssize(rows)) {
    return indexing;
  }
  const auto of_rows = labelling(values, rows.size(), length);
  if (!of_rows) return indexing;
  if (indexing && indexing != of_rows) fail("its rows and columns are numbered in different ways");
  std::size_t kept = 0;
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (index % length != 0) values[kept++] = values[index];
  }
  values.resize(kept);
  for (TextRow& row : rows) --row.length;
  return of_rows;
}

/// Whether two columns span as many pairs of operands as there are rows, which no products do.
bool is_wide_list(const TextRows& numbers) {
  const std::size_t length = numbers.rows[0].length;
  if (numbers.values.size() != numbers.rows.size() * length) return false;
  std::vector<std::size_t> spans;
  for (std::size_t column = 0; column < length; ++column) {
    std::int64_t least = numbers.values[column];
    std::int64_t most = least;
    for (std::size_t at = column; at < numbers.values.size(); at += length) {
      least = std::min(least, numbers.values[at]);
      most = std::max(most, numbers.values[at]);
    }
    const std::size_t span = static_cast<std::size_t>(most) - static_cast<std::size_t>(least) + 1;
    if (!side_bits(span) || (least != 0 && least != -most - 1)) continue;
    if (std::ranges::count(spans, numbers.rows.size() / span) != 0) return true;
    spans.push_back(span);
  }
  return false;
}

void transpose(StoredTable& table) {
  const std::vector<std::int64_t> before = table.values;
  std::swap(table.widths.x, table.widths.w);
  for (std::size_t x = 0; x < table.widths.rows(); ++x) {
    for (std::size_t w = 0; w < table.widths.columns(); ++w) {
      table.values[x << table.widths.w | w] = before[w << table.widths.x | x];
    }
  }
}

StoredTable from_grid(TextRows& numbers, std::optional<Widths> expected) {
  if (!expected && is_wide_list(numbers)) {
    fail(
        "line {}: it is a list of {} columns, so it needs a header that names x, w and product; if "
        "it is a grid, give its widths, as in bits=8x4",
        numbers.rows[0].line, numbers.rows[0].length);
  }
  if (expected && numbers.names_w_first) std::swap(expected->x, expected->w);
  const auto labels = drop_labels(numbers);
  StoredTable table{"a grid of numbers", grid_widths(numbers.rows, expected),
                    std::move(numbers.values)};
  if (numbers.names_w_first) transpose(table);
  // Labels from 0 up may just count the rows of a signed table.
  if (labels != Indexing::unsigned_int) table.indexing = labels;
  return table;
}

/// The bits of the operands in a column of triples, and whether any is negative.
std::pair<int, bool> operand_bits(const TextRows& numbers, std::size_t column) {
  int bits = 1;
  bool is_signed = false;
  for (std::size_t row = 0; row < numbers.rows.size(); ++row) {
    const std::int64_t operand = numbers.values[row * kListColumns + column];
    is_signed = is_signed || operand < 0;
    bits = std::max(bits, operand < 0 ? bit_width(~operand) + 1 : bit_width(operand));
    if (bits > kMaxTableBits) {
      fail("line {}: the operand {} has more than {} bits", numbers.rows[row].line, operand,
           kMaxTableBits);
    }
  }
  return {bits, is_signed};
}

/// Half of an 8-bit table, or two in one file, is far likelier than a table of 7 or 9 by 8 bits.
bool is_doubtful(const Widths& widths, const std::optional<Widths>& expected) {
  return widths != expected && widths.w == kByteBits && std::abs(widths.x - widths.w) == 1;
}

bool lists_exact_products(const TextRows& numbers) {
  for (std::size_t at = 0; at < numbers.values.size(); at += kListColumns) {
    if (numbers.values[at] * numbers.values[at + 1] != numbers.values[at + 2]) return false;
  }
  return true;
}

StoredTable from_triples(const TextRows& numbers, const std::optional<Widths>& expected) {
  if (!numbers.unclear_header.empty()) fail("{}", numbers.unclear_header);
  for (const TextRow& row : numbers.rows) {
    if (row.length != kListColumns) {
      fail("line {}: it has {} values, not two operands and their product", row.line, row.length);
    }
  }
  const auto [x_bits, x_is_signed] = operand_bits(numbers, 0);
  const auto [w_bits, is_signed] = operand_bits(numbers, 1);
  if (!numbers.unclear_if_exact.empty() && lists_exact_products(numbers)) {
    fail("{}", numbers.unclear_if_exact);
  }
  StoredTable table{"a list of operands and products", {x_bits, w_bits}};
  const std::size_t last_line = numbers.rows.back().line;
  if (x_is_signed != is_signed) {
    fail("line {}: the list ends with negative values of only one operand", last_line);
  }
  if (expected && expected->x >= x_bits && expected->w >= w_bits) table.widths = *expected;
  if (is_doubtful(table.widths, expected)) {
    fail(
        "line {}: the list ends with operands of {}x{} bits; if that is right, give the option "
        "bits={}x{}",
        last_line, x_bits, w_bits, x_bits, w_bits);
  }
  table.indexing = is_signed ? Indexing::twos_complement : Indexing::unsigned_int;
  table.values.resize(table.widths.entries());

  std::vector<bool> listed(table.values.size());
  for (std::size_t row = 0; row < numbers.rows.size(); ++row) {
    const std::int64_t* triple = &numbers.values[row * kListColumns];
    const std::size_t index = (triple[0] & (table.widths.rows() - 1)) << table.widths.w |
                              (triple[1] & (table.widths.columns() - 1));
    if (listed[index]) {
      fail("line {}: the operands {} and {} have a product already", numbers.rows[row].line,
           triple[0], triple[1]);
    }
    listed[index] = true;
    table.values[index] = triple[2];
  }
  if (const auto gap = std::find(listed.begin(), listed.end(), false); gap != listed.end()) {
    const std::int64_t index = gap - listed.begin();
    fail("line {}: the list ends without the product of {} and {}", last_line,
         operand_value(index >> table.widths.w, table.widths.x, is_signed),
         operand_value(index % (1 << table.widths.w), table.widths.w, is_signed));
  }
  return table;
}

/// The length that more than half of the rows have, if there is one.
std::size_t usual_length(std::span<const TextRow> rows) {
  std::size_t length = 0;
  std::size_t lead = 0;
  for (const TextRow& row : rows) {
    if (lead == 0) length = row.length;
    lead = row.length == length ? lead + 1 : lead - 1;
  }
  return length;
}

StoredTable from_numbers(TextRows& numbers, const std::optional<Widths>& expected) {
  if (numbers.rows.empty()) fail("it holds no row of integers");
  const std::size_t length = usual_length(numbers.rows);
  if (length == kListColumns) return from_triples(numbers, expected);
  if (length != 1 && numbers.rows.size() != 1) return from_grid(numbers, expected);
  if (numbers.rows.size() == 1 && !expected &&
      numbers.values.size() <= std::size_t{1} << kByteBits) {
    fail(
        "line {}: the table ends after one row; if that is all of it, give its widths, as in "
        "bits=4",
        numbers.rows[0].line);
  }
  return {"a list of products", list_widths(numbers.rows, expected), std::move(numbers.values)};
}

}  // namespace

Widths grid_widths(std::span<const TextRow> rows, const std::optional<Widths>& expected) {
  const std::size_t columns = usual_length(rows);
  for (const TextRow& row : rows) {
    if (row.length != columns) {
      fail("line {}: the row has {} values, but the others have {}", row.line, row.length, columns);
    }
  }
  const auto w_bits = side_bits(columns);
  if (!w_bits) {
    fail("line {}: the rows have {} values, which is not a power of two from 4 to {}", rows[0].line,
         columns, 1 << kMaxTableBits);
  }
  Widths widths{side_bits(rows.size()).value_or(*w_bits), *w_bits};
  if (expected && expected->w == widths.w) widths = *expected;
  const bool doubtful = is_doubtful(widths, expected);
  const std::size_t needed = doubtful ? columns : widths.rows();
  if (rows.size() == needed) return widths;

  const auto x_bits = side_bits(rows.size());
  const std::string advice =
      x_bits ? fmt::format("; if it is a table of {0}x{1} bits, give the option bits={0}x{1}",
                           *x_bits, *w_bits)
             : "";
  if (rows.size() < needed) {
    fail("line {}: the table ends after {} of {} rows{}", rows.back().line, rows.size(), needed,
         advice);
  }
  fail("line {}: the table goes on after {} rows{}", rows[needed].line, needed, advice);
}

Widths list_widths(std::span<const TextRow> rows, const std::optional<Widths>& expected) {
  std::size_t count = 0;
  for (const TextRow& row : rows) count += row.length;
  try {
    return flat_widths(count, expected);
  } catch (const InvalidArgument& error) {
    fail("line {}: {}", rows.back().line, error.what());
  }
}

StoredTable parse_text_table(std::string_view text, const std::optional<Widths>& expected) {
  TextRows numbers = read_text_rows(text);
  try {
    StoredTable table = from_numbers(numbers, expected);
    table.names_w_first = numbers.names_w_first;
    return table;
  } catch (const InvalidArgument& error) {
    if (!numbers.unclear_header.empty()) fail("{}", numbers.unclear_header);
    if (numbers.doubt.empty()) throw;
    fail("{}; without that line, {}", numbers.doubt, error.what());
  }
}

bool resembles_text_table(std::string_view text) {
  constexpr std::size_t kFewestValues = 16;
  const char delimiter = find_delimiter(text);
  const auto is_integer = [](std::string_view cell) {
    return IntegerReader().read(cell).has_value();
  };
  std::size_t values = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const auto cells = split_values(take_until(rest, '\n'), delimiter);
    if (std::ranges::all_of(cells, is_integer)) values += cells.size();
    if (values >= kFewestValues) return true;
  }
  // A list may have words and fractions beside the columns that its header names.
  try {
    return read_text_rows(text.substr(0, text.rfind('\n'))).values.size() >=
           3 * (kFewestValues - 1);
  } catch (const InvalidArgument&) {
    return false;
  }
}

}  // namespace anymul
