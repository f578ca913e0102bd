#include "arithmetic/element_format.hpp"

#include <array>
#include <utility>

#include "core/fail.hpp"
#include "io/text.hpp"

namespace anymul {
namespace {

constexpr std::array kNamedFloats{std::pair{"fp16", DType::f16}, std::pair{"bf16", DType::bf16},
                                  std::pair{"fp32", DType::f32}};

}  // namespace

std::optional<ElementFormat> ElementFormat::parse(std::string_view name) {
  for (const auto& [known, type] : kNamedFloats) {
    if (name == known) return of(type);
  }
  if (const bool is_signed = name.starts_with("int"); is_signed || name.starts_with("uint")) {
    const auto bits = parse_number<int>(name.substr(is_signed ? 3 : 4));
    if (!bits) return std::nullopt;
    if (*bits < 2 || *bits > 16) fail("an integer has 2 to 16 bits, not {}", *bits);
    return integers(*bits, is_signed);
  }
  if (!name.starts_with('e')) return std::nullopt;
  const auto exponent = parse_number<int>(take_until(name, 'm').substr(1));
  const auto fraction = parse_number<int>(name);
  if (!exponent || !fraction) return std::nullopt;
  if (*exponent < 2 || *exponent > 8 || *fraction < 1 || *fraction > kFloatFractionBits) {
    fail("a float has 2 to 8 exponent bits and 1 to 23 fraction bits, not {} and {}", *exponent,
         *fraction);
  }
  return floats(*exponent, *fraction);
}

std::string ElementFormat::name() const {
  if (!is_float()) return fmt::format("{}int{}", is_unsigned() ? "u" : "", int{bits});
  for (const auto& [known, type] : kNamedFloats) {
    if (*this == of(type)) return known;
  }
  return fmt::format("e{}m{}", exponent_bits(), int{fraction_bits});
}

float ElementFormat::largest() const {
  return is_float() ? FloatCoder(*this).largest() : static_cast<float>((2 << fraction_bits) - 1);
}

DType ElementFormat::code_dtype() const {
  if (kind == Kind::signed_int) return bits <= 8 ? DType::i8 : DType::i16;
  return bits <= 8 ? DType::u8 : bits <= 16 ? DType::u16 : DType::i32;
}

DType ElementFormat::storage_dtype() const {
  for (const auto& [known, type] : kNamedFloats) {
    if (*this == of(type)) return type;
  }
  return code_dtype();
}

FloatCoder::FloatCoder(const ElementFormat& format)
    : shift_(kFloatFractionBits - format.fraction_bits),
      below_half_(shift_ > 0 ? (1U << (shift_ - 1)) - 1 : 0),
      odd_(shift_ > 0 ? 1 : 0),
      sign_(1U << (format.bits - 1)) {
  const int bias = (1 << (format.exponent_bits() - 1)) - 1;
  const std::uint32_t binade = 1U << format.fraction_bits;
  rebias_ = (kFloatBias - bias) * binade;
  largest_code_ = sign_ - 1 - (format.has_infinity() ? binade : format.has_nan() ? 1 : 0);
  infinity_code_ = largest_code_ + (format.has_infinity() ? 1 : 0);
  nan_code_ = format.has_nan() ? sign_ - 1 : 0;
  largest_bits_ = (largest_code_ + rebias_) << shift_;
  if (rebias_ == 0) return;
  least_normal_bits_ = bit_cast<std::uint32_t>(power_of_two(1 - bias));
  subnormal_codes_ = binade;
  step_ = power_of_two(1 - bias - format.fraction_bits);
  rounder_ = step_ * 0x1p23F;
}

}  // namespace anymul
