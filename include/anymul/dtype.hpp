#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include "anymul/export.hpp"

namespace anymul {

enum class DType : std::uint8_t { u8, i8, u16, i16, i32, i64, f16, bf16, f32, f64 };

constexpr bool is_float(DType type) {
  return type == DType::f16 || type == DType::bf16 || type == DType::f32 || type == DType::f64;
}

constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::u8:
    case DType::i8:
      return 1;
    case DType::u16:
    case DType::i16:
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::i32:
    case DType::f32:
      return 4;
    case DType::i64:
    case DType::f64:
      break;
  }
  return 8;
}

/// NumPy's and PyTorch's names: "uint8", "bfloat16", "float32" and so on.
ANYMUL_EXPORT std::string_view to_string(DType type);
ANYMUL_EXPORT DType parse_dtype(std::string_view name);

}  // namespace anymul
