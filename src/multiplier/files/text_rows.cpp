#include "multiplier/files/text_rows.hpp"

#include <algorithm>
#include <deque>
#include <optional>
#include <span>
#include <utility>

#include "core/fail.hpp"
#include "io/text.hpp"
#include "multiplier/files/cells.hpp"
#include "multiplier/files/header.hpp"
#include "multiplier/files/notation.hpp"
#include "multiplier/files/stored_table.hpp"

namespace anymul {
namespace {

constexpr std::string_view kListMarker = "LUT for approximate multiplier";

/// The part of a file that holds its table.
struct Section {
  std::string_view text;
  std::size_t lines_before = 0;
  bool ends_at_words = false;
  char delimiter = kBlanks;
};

Section find_section(std::string_view text) {
  Section section{text};
  if (const std::size_t marker = text.find(kListMarker); marker != std::string_view::npos) {
    section.text = text.substr(marker);
    section.lines_before = std::ranges::count(text.substr(0, marker), '\n');
    section.ends_at_words = true;
  }
  section.delimiter = find_delimiter(section.text);
  return section;
}

class RowReader {
 public:
  RowReader(const Section& section, IntegerReader& integers)
      : section_(section), integers_(integers), line_(section.lines_before) {}

  TextRows read() && {
    for (std::string_view text = section_.text; !text.empty();) {
      ++line_;
      const std::string_view line = take_until(text, '\n');
      if (result_.rows.empty() && !header_) look_for_header(line);
      const std::vector<std::string_view> cells = split_values(line, section_.delimiter);
      const bool has_started = !result_.rows.empty();
      if (has_started && section_.ends_at_words && !cells.empty() && !is_number(cells[0])) break;
      if (!cells.empty() && header_) {
        add_named_row(line);
      } else if (!cells.empty() && has_started) {
        add_row(cells);
      } else if (!has_started) {
        add_first_row_or_title(line, cells);
      }
    }
    return std::move(result_);
  }

 private:
  struct Title {
    std::size_t line;
    std::string_view text;
  };

  /// If `line` could be a list's first row, takes the nearest title that names its columns.
  void look_for_header(std::string_view line) {
    const Cells row = split_columns(line, section_.delimiter);
    if (std::ranges::count_if(row.texts, is_number) < 3) return;
    for (const Title& title : titles_) {
      auto header = read_header(title.text, section_.delimiter, row);
      if (!header || (header->is_by_position && header_)) continue;
      if (!header->problem.empty()) {
        result_.unclear_header = fmt::format("line {}: {}", title.line, header->problem);
        header_.reset();
        return;
      }
      if (!header->rival.empty()) {
        result_.unclear_if_exact = fmt::format(
            "line {}: the products are exact, so {} may hold the multiplier's; name the right "
            "column approx",
            title.line, header->rival);
      }
      result_.names_w_first = header->columns[1] < header->columns[0];
      const bool is_settled = !header->is_by_position;
      header_ = std::move(header);
      if (is_settled) return;
    }
  }

  void add_first_row_or_title(std::string_view line, std::span<const std::string_view> cells) {
    constexpr std::size_t kTitlesKept = 32;
    // A title must not settle the decimal mark.
    const auto is_integer = [trial = integers_](std::string_view cell) mutable {
      return trial.read(cell).has_value();
    };
    const auto word = std::ranges::find_if_not(cells, is_integer);
    if (!cells.empty() && word == cells.end()) {
      if (!titles_.empty()) read_corner(titles_.front(), cells.size());
      add_row(cells);
      return;
    }
    if (word != cells.begin()) result_.doubt = not_an_integer(*word);
    if (trimmed(line, " \t,;|").empty()) return;
    titles_.push_front({line_, line});
    if (titles_.size() > kTitlesKept) titles_.pop_back();
  }

  /// In "w\x,0,1,2,3" a corner comes before the labels of a grid's columns, which make a row.
  void read_corner(const Title& title, std::size_t row_length) {
    constexpr std::size_t kFewestLabels = 4;
    const std::vector<std::string_view> cells = split_values(title.text, section_.delimiter);
    if (row_length > kFewestLabels && cells.size() == row_length) {
      // The labels may be words, as in "w,x0,x1,x2,x3".
      result_.names_w_first =
          names_w_first(cells[0]) && !names_w_first(cells[1]) && side_bits(row_length - 1);
    }
    const auto labels = std::span(std::ranges::find_if(cells, is_number), cells.end());
    if (labels.size() < kFewestLabels || labels.size() + 1 != row_length) return;
    if (labels.size() == cells.size() || !std::ranges::all_of(labels, is_number)) return;
    result_.names_w_first = names_w_first(title.text);
    const std::size_t line = std::exchange(line_, title.line);
    add_row(labels);
    line_ = line;
  }

  void add_named_row(std::string_view line) {
    const Cells row = split_columns(line, section_.delimiter);
    if (!header_->fits(row)) {
      fail("line {}: it has {} values, but the header names {}", line_, row.texts.size(),
           header_->width);
    }
    const auto [x, w, product] = header_->columns;
    add_row(std::array{row.texts[x], row.texts[w], row.texts[product]});
  }

  void add_row(std::span<const std::string_view> cells) {
    if (result_.rows.size() > kMaxTableEntries) fail("line {}: the table is too long", line_);
    if (result_.values.size() + cells.size() > kMostCells) {
      fail("it is larger than a table of {} bits", kMaxTableBits);
    }
    for (const std::string_view cell : cells) {
      const auto value = integers_.read(cell);
      if (!value && !result_.unclear_header.empty()) fail("{}", result_.unclear_header);
      if (!value) fail("{}", not_an_integer(cell));
      result_.values.push_back(*value);
    }
    result_.rows.push_back({line_, cells.size()});
  }

  [[nodiscard]] std::string not_an_integer(std::string_view cell) const {
    return fmt::format("line {}: {} is not an integer", line_, excerpt(cell));
  }

  const Section& section_;
  IntegerReader& integers_;
  std::size_t line_;
  std::deque<Title> titles_;  ///< the nearest first
  std::optional<Header> header_;
  TextRows result_;
};

/// For a file whose every marked number is like 1,000 or 1.000. Programs write the second for one.
DecimalMark assumed_mark(std::string_view cell, char delimiter) {
  if (cell.find(',') == std::string_view::npos && delimiter != ';') return DecimalMark::point;
  fail("cannot tell whether {} has decimals or thousands; save the numbers without formatting",
       excerpt(cell));
}

}  // namespace

TextRows read_text_rows(std::string_view text) {
  const Section section = find_section(text);
  IntegerReader integers;
  TextRows rows = RowReader(section, integers).read();
  if (const std::string_view cell = integers.guessed(); !cell.empty()) {
    integers =
        IntegerReader(integers.mark() ? *integers.mark() : assumed_mark(cell, section.delimiter));
    rows = RowReader(section, integers).read();
  }
  if (!integers.rounded().empty()) {
    fail("{} has lost its last digits; save the numbers in full", excerpt(integers.rounded()));
  }
  return rows;
}

}  // namespace anymul
