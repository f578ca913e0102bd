#pragma once

#include "anymul/dtype.hpp"
#include "anymul/multiplier.hpp"
#include "multiplier/limits.hpp"

namespace anymul::cli {

/// The narrowest type that holds every operand of `bits` bits in the multiplier's format.
inline DType operand_type(const Multiplier& multiplier, int bits) {
  switch (multiplier.format()) {
    case OperandFormat::unsigned_int:
      return bits <= kByteBits ? DType::u8 : DType::u16;
    case OperandFormat::signed_int:
      return bits <= kByteBits ? DType::i8 : DType::i16;
    case OperandFormat::sign_magnitude:  // The sign takes one more bit.
      if (bits < kByteBits) return DType::i8;
      return bits < kMaxIntegerBits ? DType::i16 : DType::i32;
    default:
      return DType::f32;
  }
}

}  // namespace anymul::cli
