// How an element of x or w becomes the elements that tensor cores read.
#pragma once

#include <cstdint>

#include "arithmetic/operand.hpp"
#include "arithmetic/quantizer.hpp"
#include "cuda/tensor_core/shared/work.hpp"
#include "multiplier/product.hpp"
#include "multiplier/terms.hpp"

namespace anymul::gpu {

enum class Encoding : std::uint8_t {
  verbatim,
  byte_factors,   ///< `factors` is [term / abreast][code][term % abreast]
  float_factors,  ///< `factors` is [term][significand without its leading one]
  screened,       ///< one float, for the main loop to work on
  split,          ///< the low half, then the high one
};

struct Encoder {
  /// A table of byte factors in shared memory gives a word of them at once. One that is too large
  /// for that is read from the caches, which deliver a vector as quickly.
  static constexpr int kAbreastInShared = 4;
  static constexpr int kAbreastInGlobal = kVectorBytes;

  Encoding encoding = Encoding::verbatim;
  OperandType type;
  Quantizer quantizer;  ///< of one call
  int terms = 1;
  const void* factors = nullptr;
  int codes = kByteCodes;  ///< in the table of byte factors: a power of two
  int abreast = kAbreastInShared;
  bool has_negative_codes = false;
  Screen screen;

  std::uint32_t padding = 0;  ///< as `decode` would give it

  /// A code of one byte needs no masking, because the table of factors does that.
  [[nodiscard]] ANYMUL_HD bool needs_decoding() const {
    return encoding != Encoding::verbatim && encoding != Encoding::split && size_of(type.dtype) > 1;
  }

  /// From an element's low 32 bits to the index of its byte factors, or to a screened float.
  [[nodiscard]] ANYMUL_HD std::uint32_t decode(std::uint32_t raw) const {
    if (encoding != Encoding::byte_factors) return screen(as_float(raw));
    const std::int32_t code = type.quantized             ? quantizer(as_float(raw))
                              : type.dtype == DType::i16 ? static_cast<std::int16_t>(raw)
                                                         : static_cast<std::int32_t>(raw);
    return static_cast<std::uint32_t>(type.masked(code)) & (codes - 1);
  }

  /// The masked code whose byte factors lie at `index`.
  [[nodiscard]] ANYMUL_HD std::int32_t code_at(std::uint32_t index) const {
    const std::uint32_t sign = has_negative_codes ? codes / 2 : 0;
    const auto code = static_cast<std::int32_t>((index ^ sign) - sign);
    return needs_decoding() ? code : type.masked(code);
  }

  template <class Element, class Operand>
  [[nodiscard]] ANYMUL_HD Element factor(Operand operand, int term) const {
    if constexpr (sizeof(Element) == 1) {
      const int in_entry = term & (abreast - 1);
      return static_cast<const Element*>(
          factors)[(term - in_entry) * codes + operand * abreast + in_entry];
    } else if constexpr (sizeof(Element) == 8) {
      return operand;
    } else {
      if (encoding == Encoding::verbatim) return static_cast<Element>(operand);
      return static_cast<Element>(bit_cast<std::uint32_t>(float_factor(operand, term)) >>
                                  (32 - 8 * sizeof(Element)));
    }
  }

 private:
  [[nodiscard]] ANYMUL_HD float as_float(std::uint32_t raw) const {
    if (type.dtype == DType::f32) return bit_cast<float>(raw);
    const auto half = static_cast<std::uint16_t>(raw);
    return type.dtype == DType::f16 ? f16_to_float(half) : bf16_to_float(half);
  }

  [[nodiscard]] ANYMUL_HD float float_factor(std::uint32_t operand, int term) const {
    const auto value = bit_cast<float>(operand);
    if (encoding == Encoding::screened) return value;
    if (encoding == Encoding::split) {
      const float scaled = value * kSplitScale;
      return term == 0 ? scaled - tf32_high_half(scaled) : tf32_high_half(scaled);
    }
    const std::uint32_t leading_one = 1U << (type.bits - 1);
    return bit_cast<float>(operand & 0xff800000U) *
           static_cast<const float*>(
               factors)[term * leading_one + (significand(value, type.bits) - leading_one)];
  }
};

}  // namespace anymul::gpu
