// A table as its file holds it, before anything is decided about signs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "multiplier/limits.hpp"

namespace anymul {

/// The bits of the operands that index a file's rows and columns.
struct Widths {
  int x = 0;
  int w = 0;

  [[nodiscard]] std::size_t rows() const { return std::size_t{1} << x; }
  [[nodiscard]] std::size_t columns() const { return std::size_t{1} << w; }
  [[nodiscard]] std::size_t entries() const { return rows() * columns(); }

  friend bool operator==(const Widths&, const Widths&) = default;
};

/// Which operand a row or column stands for.
enum class Indexing : std::uint8_t { unsigned_int, twos_complement, offset_binary };

struct StoredTable {
  std::string_view kind;  ///< of file, for `Multiplier::reading`
  Widths widths;
  std::vector<std::int64_t> values;

  int element_bits = 0;  ///< 0 if the values have no type
  /// Empty if they have no type, or one that says nothing about signs.
  std::optional<bool> element_is_signed;
  bool has_signed_ports = false;  ///< a circuit or a C function that declares its operands signed
  bool names_w_first = false;     ///< a header does, and `values` are `[x][w]` already
  /// Known when the file lists its operands.
  std::optional<Indexing> indexing;
  /// How the tools that write this kind of file index a signed table, if they agree.
  std::optional<Indexing> usual_signed_indexing;
};

/// What a name such as mul8s_1KV8 or mul8x4u says.
struct NameHints {
  std::optional<Widths> widths;
  std::optional<bool> is_signed;
};

NameHints hints_from_name(std::string_view stem, int most_bits = kMaxTableBits);

/// Reads "8" or "8x4".
std::optional<Widths> parse_widths(std::string_view text, int most_bits = kMaxTableBits);

/// The bits that index `count` rows or columns, if that many make a table's side.
std::optional<int> side_bits(std::size_t count);

/// The widths of a table that is stored without a shape: the expected ones, or else equal ones.
Widths flat_widths(std::size_t entries, const std::optional<Widths>& expected);

}  // namespace anymul
