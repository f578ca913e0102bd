// Numbers as a spreadsheet formats them, in any locale: 1,024.00, 1.024,00, 1 024 or (1'024).
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace anymul {

enum class DecimalMark : char { point = '.', comma = ',' };

/// With either mark, and whole or not.
bool is_number(std::string_view cell);

/// Reads the cells of one file, which must outlive it. They share a decimal mark: the first cell
/// that is an integer with only one of the two settles it.
class IntegerReader {
 public:
  explicit IntegerReader(std::optional<DecimalMark> mark = std::nullopt) : mark_(mark) {}

  /// Empty unless the cell is an integer.
  std::optional<std::int64_t> read(std::string_view cell);

  [[nodiscard]] std::optional<DecimalMark> mark() const { return mark_; }
  /// A cell such as 1,000 that was read before the mark was settled, or nothing.
  [[nodiscard]] std::string_view guessed() const { return guessed_; }
  /// A cell such as 6.50E+04 that needs more digits than any cell has, or nothing.
  [[nodiscard]] std::string_view rounded() const;

 private:
  std::optional<std::int64_t> read_formatted(std::string_view cell);

  std::optional<DecimalMark> mark_;
  std::string_view guessed_;
  /// The largest magnitudes that were written with and without their last digit.
  std::int64_t largest_in_full_ = 0;
  std::int64_t largest_shortened_ = 0;
  std::string_view shortened_;
};

}  // namespace anymul
