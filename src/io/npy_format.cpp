#include "io/npy_format.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "core/fail.hpp"
#include "core/portable.hpp"
#include "io/text.hpp"

namespace anymul {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kMostAxes = 32;
constexpr std::size_t kVersionBytes = 2;

/// The text that follows `key` and its colon in the header's Python dictionary.
std::string_view after_key(std::string_view dictionary, std::string_view key) {
  for (const char quote : {'\'', '"'}) {
    const std::size_t at = dictionary.find(fmt::format("{0}{1}{0}", quote, key));
    if (at == std::string_view::npos) continue;
    const std::string_view rest = trimmed(dictionary.substr(at + key.size() + 2));
    if (rest.starts_with(':')) return trimmed(rest.substr(1));
  }
  fail("its header has no '{}'", key);
}

void read_type(std::string_view text, NpyHeader& header) {
  if (!text.starts_with('\'') && !text.starts_with('"')) fail("it holds records, not numbers");
  const std::string_view descr = text.substr(1, text.find(text[0], 1) - 1);
  const std::string_view type =
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const std::size_t size = type.size() == 2 ? type[1] - '0' : 0;
  const bool is_number = type.starts_with('u') || type.starts_with('i') || type.starts_with('f');
  if (!is_number || !std::has_single_bit(size) || size > 8 || type == "f1") {
    fail("its element type {} is neither an integer nor a float of up to 64 bits", excerpt(descr));
  }
  header.kind = type[0];
  header.element_size = size;
  header.big_endian = descr.starts_with('>');
}

Shape read_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) fail("its shape is not a tuple");
  Shape shape;
  for (std::string_view items = trimmed(text.substr(1, end - 1)); !items.empty();) {
    // Python 2 wrote long integers with an L.
    const auto size = parse_number<std::int64_t>(trimmed(take_until(items, ','), " L"));
    if (!size || *size < 0) fail("its shape {} is not valid", excerpt(text.substr(0, end + 1)));
    if (shape.size() == kMostAxes) fail("it has more than {} axes", kMostAxes);
    shape.push_back(*size);
  }
  return shape;
}

std::size_t data_bytes(const NpyHeader& header) {
  auto bytes = static_cast<std::int64_t>(header.element_size);
  for (const std::int64_t size : header.shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail("the size of its shape ({}) overflows", fmt::join(header.shape, ", "));
    }
  }
  return std::ranges::count(header.shape, 0) != 0 ? 0 : static_cast<std::size_t>(bytes);
}

void fortran_to_row_major(const NpyHeader& header, char* data) {
  const Shape& shape = header.shape;
  const std::vector<char> source(data, data + header.data_bytes);
  Shape strides(shape.size(), static_cast<std::int64_t>(header.element_size));
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];

  Shape index(shape.size());
  std::int64_t to = 0;
  for (std::size_t from = 0; from < source.size(); from += header.element_size) {
    std::memcpy(data + to, &source[from], header.element_size);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      to += strides[axis];
      if (++index[axis] < shape[axis]) break;
      to -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

NpyHeader parse_npy_header(std::string_view start, std::size_t file_size) {
  if (start.starts_with("PK")) fail("it is a zip archive such as .npz, not one .npy array");
  if (!start.starts_with(kNpyMagic)) fail("it is not a .npy file");
  const std::size_t length_at = kNpyMagic.size() + kVersionBytes;
  std::uint32_t length = 0;
  if (start.size() < length_at + sizeof(length)) fail("it ends within its header");
  const int version = static_cast<std::uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) fail("its .npy version is {}, not 1, 2 or 3", version);
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::memcpy(&length, &start[length_at], length_bytes);

  NpyHeader header;
  header.data_offset = length_at + length_bytes + length;
  if (header.data_offset > kMaxNpyHeaderBytes) {
    fail("its header claims {} bytes, above the limit of {}", length, kMaxNpyHeaderBytes);
  }
  if (header.data_offset > start.size()) fail("it ends within its header");
  const std::string_view dictionary = start.substr(length_at + length_bytes, length);
  read_type(after_key(dictionary, "descr"), header);
  const std::string_view order = after_key(dictionary, "fortran_order");
  header.fortran_order = order.starts_with("True");
  if (!header.fortran_order && !order.starts_with("False")) {
    fail("its fortran_order is neither True nor False");
  }
  header.shape = read_shape(after_key(dictionary, "shape"));
  header.data_bytes = data_bytes(header);
  if (header.data_bytes != file_size - header.data_offset) {
    fail("its shape ({}) needs {} bytes of data, but it holds {}", fmt::join(header.shape, ", "),
         header.data_bytes, file_size - header.data_offset);
  }
  return header;
}

void to_native_row_major(const NpyHeader& header, char* data) {
  if (header.big_endian) {
    for (std::size_t at = 0; at < header.data_bytes; at += header.element_size) {
      std::reverse(data + at, data + at + header.element_size);
    }
  }
  if (header.fortran_order) fortran_to_row_major(header, data);
}

std::string format_npy_header(char kind, std::size_t element_size, const Shape& shape) {
  constexpr std::size_t kAlignment = 64;
  const std::size_t prefix = kNpyMagic.size() + kVersionBytes + 2;
  const std::string dictionary =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  element_size == 1 ? '|' : '<', kind, element_size, fmt::join(shape, ", "),
                  shape.size() == 1 ? "," : "");
  const std::size_t length = round_up(prefix + dictionary.size() + 1, kAlignment) - prefix;
  return std::string(kNpyMagic) +
         std::string{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)} +
         fmt::format("{:<{}}\n", dictionary, length - 1);
}

}  // namespace anymul
