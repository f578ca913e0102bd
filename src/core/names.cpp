// The names of types, options and devices.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "anymul/device.hpp"
#include "anymul/options.hpp"
#include "core/fail.hpp"

namespace anymul {
namespace {

template <class Enum>
struct Named {
  Enum value;
  std::string_view name;
};

constexpr Named<DType> kTypes[]{{DType::u8, "uint8"},    {DType::i8, "int8"},
                                {DType::u16, "uint16"},  {DType::i16, "int16"},
                                {DType::i32, "int32"},   {DType::i64, "int64"},
                                {DType::f16, "float16"}, {DType::bf16, "bfloat16"},
                                {DType::f32, "float32"}, {DType::f64, "float64"}};
constexpr Named<Activation> kActivations[]{
    {Activation::none, "none"}, {Activation::relu, "relu"}, {Activation::sigmoid, "sigmoid"},
    {Activation::tanh, "tanh"}, {Activation::gelu, "gelu"}, {Activation::silu, "silu"}};
constexpr Named<Precision> kPrecisions[]{{Precision::strict, "strict"},
                                         {Precision::ordered, "ordered"},
                                         {Precision::tf32, "tf32"},
                                         {Precision::fast, "fast"}};

template <class Enum, std::size_t N>
std::string_view name_in(const Named<Enum> (&table)[N], Enum value) {
  const auto* found = std::ranges::find(table, value, &Named<Enum>::value);
  if (found == std::end(table)) fail("{} is no value of its enum", static_cast<int>(value));
  return found->name;
}

template <class Enum, class Failure = InvalidArgument, std::size_t N>
Enum parse(const Named<Enum> (&table)[N], std::string_view what, std::string_view name) {
  const auto* found = std::ranges::find(table, name, &Named<Enum>::name);
  if (found != std::end(table)) return found->value;
  std::array<std::string_view, N> names;
  std::ranges::transform(table, names.begin(), &Named<Enum>::name);
  fail<Failure>("unknown {} \"{}\"; expected one of {}", what, name, fmt::join(names, ", "));
}

}  // namespace

std::string_view to_string(DType type) { return name_in(kTypes, type); }
std::string_view to_string(Activation activation) { return name_in(kActivations, activation); }
std::string_view to_string(Precision precision) { return name_in(kPrecisions, precision); }

DType parse_dtype(std::string_view name) { return parse<DType, InvalidType>(kTypes, "type", name); }

Activation parse_activation(std::string_view name) {
  return parse<Activation>(kActivations, "activation", name);
}

Precision parse_precision(std::string_view name) {
  return parse<Precision>(kPrecisions, "precision", name);
}

Device Device::parse(std::string_view text) {
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    const char* end = text.data() + text.size();
    int index = 0;
    const auto [stop, error] = std::from_chars(text.data() + kPrefix.size(), end, index);
    if (error == std::errc{} && stop == end && index >= 0) return cuda(index);
  }
  fail("unknown device \"{}\"; expected cpu, cuda or cuda:N", text);
}

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

}  // namespace anymul
