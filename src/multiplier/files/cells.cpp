#include "multiplier/files/cells.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "io/text.hpp"
#include "multiplier/files/notation.hpp"

namespace anymul {
namespace {

using Texts = std::vector<std::string_view>;

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kAnySeparator = " \t,;|";
constexpr std::string_view kPadding = " \t\xa0";

/// The first of `letters` that is outside quotes.
std::size_t find_unquoted(std::string_view line, std::string_view letters, std::size_t from = 0) {
  bool is_quoted = false;
  for (std::size_t at = from; at < line.size(); ++at) {
    is_quoted = is_quoted != (line[at] == '"');
    if (!is_quoted && std::ranges::find(letters, line[at]) != letters.end()) return at;
  }
  return kNowhere;
}

bool is_in(char letter, char first, char last) { return letter >= first && letter <= last; }

/// As in "mul #2", and a spreadsheet's #N/A or #DIV/0!. `after` starts behind the #.
bool is_part_of_cell(std::string_view before, std::string_view after) {
  if (after.empty()) return false;
  if (before.back() == ' ') {
    before = trimmed(before, " ");
    return is_in(after[0], '0', '9') && !before.empty() &&
           (is_in(before.back(), 'a', 'z') || is_in(before.back(), 'A', 'Z'));
  }
  return after.size() > 1 && is_in(after[0], 'A', 'Z') &&
         (is_in(after[1], 'A', 'Z') || after[1] == '/');
}

/// A comment starts where a cell could.
std::string_view without_comment(std::string_view line) {
  for (auto at = find_unquoted(line, "#"); at != kNowhere; at = find_unquoted(line, "#", at + 1)) {
    const std::string_view before = line.substr(0, at);
    if (at == 0 || (kAnySeparator.find(before.back()) != kNowhere &&
                    !is_part_of_cell(before, line.substr(at + 1)))) {
      return before;
    }
  }
  return line;
}

Texts split(std::string_view line, std::string_view separators, bool keeps_empty) {
  Texts cells;
  for (bool is_last = false; !is_last;) {
    const std::size_t end = find_unquoted(line, separators);
    std::string_view cell = trimmed(line.substr(0, end), kPadding);
    if (cell.size() > 1 && cell.starts_with('"') && cell.find('"', 1) == cell.size() - 1) {
      cell = trimmed(cell.substr(1, cell.size() - 2), kPadding);
    }
    if (cells.size() == kMostCells) fail("it is larger than a table of {} bits", kMaxTableBits);
    if (keeps_empty || !cell.empty()) cells.push_back(cell);
    is_last = end == kNowhere;
    line.remove_prefix(is_last ? 0 : end + 1);
  }
  return cells;
}

Texts split_at(std::string_view line, char delimiter, bool keeps_empty = false) {
  if (delimiter == kBlanks) return split(line, " \t", false);
  return split(line, {&delimiter, 1}, keeps_empty);
}

/// The first lines that hold a digit.
Texts sample_lines(std::string_view text) {
  constexpr std::size_t kSampleBytes = 1 << 16;
  Texts lines;
  for (std::size_t bytes = 0; bytes < kSampleBytes && !text.empty();) {
    const auto line = without_comment(take_until(text, '\n')).substr(0, kSampleBytes);
    if (line.find_first_of("0123456789") == kNowhere) continue;
    lines.push_back(line);
    bytes += line.size();
  }
  return lines;
}

/// By length, so that titles count for little.
bool divides_most(const Texts& lines, char delimiter) {
  std::ptrdiff_t lead = 0;
  for (const std::string_view line : lines) {
    lead += split_at(line, delimiter).size() > 1 ? std::ssize(line) : -std::ssize(line);
  }
  return lead > 0;
}

/// As in "0,00 4,00", and not in "0,4,8" or "0, 4, 8".
bool has_commas_within_numbers(const Texts& lines) {
  bool found = false;
  for (const std::string_view line : lines) {
    for (const std::string_view word : split_at(line, kBlanks)) {
      const bool is_numeric = word.find_first_not_of("0123456789+-.,eE") == kNowhere;
      if (!is_numeric || trimmed(word, ",").find(',') == kNowhere) continue;
      if (!is_number(word)) return false;
      found = true;
    }
  }
  return found;
}

}  // namespace

char find_delimiter(std::string_view text) {
  const Texts lines = sample_lines(text);
  for (const char delimiter : {';', '\t', '|'}) {
    if (divides_most(lines, delimiter)) return delimiter;
  }
  return divides_most(lines, ',') && !has_commas_within_numbers(lines) ? ',' : kBlanks;
}

Cells split_columns(std::string_view line, char delimiter) {
  line = without_comment(line);
  Texts cells = split_at(line, delimiter, true);
  if (cells.size() > 2) return {std::move(cells), delimiter != kBlanks};
  return {split(line, kAnySeparator, false), false};
}

Texts split_values(std::string_view line, char delimiter) {
  line = without_comment(line);
  Texts cells = split_at(line, delimiter);
  // No table has two columns, so "3,5 15" holds three numbers.
  if (cells.size() != 2 && std::ranges::all_of(cells, is_number)) return cells;
  return split(line, kAnySeparator, false);
}

}  // namespace anymul
