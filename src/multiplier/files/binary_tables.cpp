#include "multiplier/files/binary_tables.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "core/element.hpp"
#include "core/fail.hpp"
#include "io/npy_format.hpp"
#include "io/text.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

/// `kind` is NumPy's letter: 'u', 'i' or 'f'.
std::int64_t element_at(const char* data, std::size_t index, char kind, std::size_t size) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t bits = 0;
  std::memcpy(&bits, data + index * size, size);
  if (kind == 'f') {
    double value = bit_cast<double>(bits);
    if (size == 4) value = bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (size == 2) value = f16_to_float(static_cast<std::uint16_t>(bits));
    if (value != std::trunc(value) || std::fabs(value) > 0x1p53) {
      fail("entry {} is {}, but a table holds integers", index, value);
    }
    return static_cast<std::int64_t>(value);
  }
  const std::size_t unused = kind == 'i' ? 64 - 8 * size : 0;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

std::vector<std::int64_t> elements(std::string_view bytes, char kind, std::size_t size) {
  std::vector<std::int64_t> values(bytes.size() / size);
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = element_at(bytes.data(), index, kind, size);
  }
  return values;
}

Widths widths_of(const Shape& shape, const std::optional<Widths>& expected) {
  if (shape.size() == 1) return flat_widths(shape[0], expected);
  if (shape.size() == 2) {
    const auto x = side_bits(shape[0]);
    const auto w = side_bits(shape[1]);
    if (x && w) return {*x, *w};
  }
  fail("its shape is ({}), but a table has 2^a rows of 2^b entries, with a and b from 2 to {}",
       fmt::join(shape, ", "), kMaxTableBits);
}

}  // namespace

StoredTable parse_npy_table(std::string_view bytes, const std::optional<Widths>& expected) {
  const NpyHeader header = parse_npy_header(bytes, bytes.size());
  StoredTable table{"a NumPy array", widths_of(header.shape, expected)};
  std::string data(bytes.substr(header.data_offset));
  to_native_row_major(header, data.data());
  table.values = elements(data, header.kind, header.element_size);
  if (header.kind != 'f') {
    table.element_bits = static_cast<int>(8 * header.element_size);
    table.element_is_signed = header.kind == 'i';
  }
  table.usual_signed_indexing = Indexing::twos_complement;
  return table;
}

StoredTable parse_raw_table(std::string_view bytes, const std::optional<Widths>& expected) {
  StoredTable table{"raw little-endian values", expected.value_or(Widths{kByteBits, kByteBits})};
  const auto [x_bits, w_bits] = table.widths;
  const std::size_t size = x_bits + w_bits <= 16 ? 2 : 4;
  if (bytes.size() != table.widths.entries() * size) {
    fail(
        "it has {} bytes, but a table of {}x{} bits has {}; other widths need an option such as "
        "bits=8x4, and an ApproxTrain table is named NAME_m.bin and has 4^m bytes",
        bytes.size(), x_bits, w_bits, table.widths.entries() * size);
  }
  table.values = elements(bytes, 'u', size);
  table.element_bits = static_cast<int>(8 * size);
  table.usual_signed_indexing = Indexing::twos_complement;
  return table;
}

std::optional<Multiplier> parse_approxtrain_table(std::string_view stem, std::string_view bytes) {
  constexpr int kCarryBit = 7;
  const int m = parse_number<int>(stem.substr(stem.rfind('_') + 1)).value_or(0);
  if (m < 1 || m > kCarryBit || bytes.size() != Widths{m, m}.entries()) return std::nullopt;

  const std::int64_t one = std::int64_t{1} << m;
  const auto core = [&](std::int64_t x, std::int64_t w) -> std::int64_t {
    if (x < one || w < one) return 0;
    const auto entry = static_cast<std::uint8_t>(bytes[(x - one) << m | (w - one)]);
    return (one | (entry & (one - 1))) << (m + (entry >> kCarryBit));
  };
  return Multiplier::from_function(core, m + 1, m + 1, OperandFormat::floating);
}

}  // namespace anymul
