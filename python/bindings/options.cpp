#include "options.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "arithmetic/option_table.hpp"

namespace anymul::python {
namespace {

using Pair = std::array<std::int64_t, 2>;

template <class Value>
const char* kind_of() {
  if (std::is_same_v<Value, Multiplier>) return "multiplier";
  if (std::is_same_v<Value, Accumulator>) return "accumulator";
  if (std::is_same_v<Value, std::optional<DType>>) return "dtype";
  if (std::is_same_v<Value, std::optional<Quantization>>) return "quantization";
  if (std::is_same_v<Value, bool>) return "flag";
  if (std::is_integral_v<Value>) return "integer";
  return std::is_floating_point_v<Value> ? "real" : "string";
}

template <class Value>
void convert(nb::handle given, Value& value) {
  if constexpr (std::is_same_v<Value, std::optional<Quantization>>) {
    const auto [scale, zero_point, min, max] = nb::cast<std::tuple<float, int, int, int>>(given);
    value = {scale, zero_point, min, max};
  } else if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, Multiplier> ||
                       std::is_same_v<Value, Accumulator>) {
    value = nb::cast<Value>(given);
  } else {
    parse_word(nb::cast<std::string_view>(given), value);
  }
}

/// Gives ceil(size / stride) outputs. An odd element goes after the image, as in PyTorch.
Pair same_padding(const Window& window, const Shape& x, const Shape& w, std::size_t axis) {
  const std::int64_t stride = window.stride.at(axis);
  std::int64_t reach = 0;
  if (x.size() != 4 || w.size() != 4 || stride < 1 || window.dilation.at(axis) < 1 ||
      __builtin_mul_overflow(w[2 + axis] - 1, window.dilation.at(axis), &reach)) {
    return {};  // The library names the fault.
  }
  const std::int64_t total = std::max<std::int64_t>(reach - (x[2 + axis] - 1) % stride, 0);
  return {total / 2, total - total / 2};
}

}  // namespace

nb::dict option_kinds() {
  nb::dict kinds;
  for_each_option(
      [&]<class Value>(const OptionEntry<Value>& entry) { kinds[entry.name] = kind_of<Value>(); });
  return kinds;
}

Options to_options(const nb::dict& values) {
  Options options;
  for (const auto item : values) {
    const auto name = nb::cast<std::string_view>(item.first);
    for_each_option([&](const auto& entry) {
      if (name == entry.name) convert(item.second, options.*entry.member);
    });
  }
  return options;
}

Window to_window(nb::handle window, const Shape& x, const Shape& w) {
  const auto [stride, dilation, padding, groups, pad_value, flip] =
      nb::cast<std::tuple<Pair, Pair, nb::handle, std::int64_t, std::int32_t, bool>>(window);
  Window result{stride, dilation, {}, groups, pad_value, flip};
  const auto [rows, columns] =
      nb::isinstance<nb::str>(padding)
          ? std::array{same_padding(result, x, w, 0), same_padding(result, x, w, 1)}
          : nb::cast<std::array<Pair, 2>>(padding);
  result.padding = {rows[0], rows[1], columns[0], columns[1]};
  return result;
}

}  // namespace anymul::python
