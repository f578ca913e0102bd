// Reading and writing one element whose type is known only at run time.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "anymul/dtype.hpp"
#include "core/portable.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace anymul {

/// Of float, double, std::int32_t and std::int64_t.
template <class T>
inline constexpr DType kDTypeOf = std::is_integral_v<T>
                                      ? (sizeof(T) == 4 ? DType::i32 : DType::i64)
                                      : (sizeof(T) == 4 ? DType::f32 : DType::f64);

ANYMUL_HD float bf16_to_float(std::uint16_t bits) {
  return bit_cast<float>(std::uint32_t{bits} << 16);
}

ANYMUL_HD std::uint16_t float_to_bf16(float value) {
#ifdef __CUDA_ARCH__
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  if (std::isnan(value)) return 0x7fff;
  const auto bits = bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}

ANYMUL_HD float f16_to_float(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  const std::uint32_t shifted = (bits & 0x7fffU) << 13;
  const bool finite = (bits & 0x7c00) != 0x7c00;
  const float magnitude =
      finite ? bit_cast<float>(shifted) * 0x1p112F : bit_cast<float>(shifted | 0x7f800000U);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
#endif
}

ANYMUL_HD std::uint16_t float_to_f16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  if (std::isnan(value)) return 0x7fff;
  const float magnitude = std::fabs(value);
  std::uint32_t bits = 0x7c00;
  if (magnitude < 0x1p-14F) {
    // Adding one half rounds to a multiple of 2^-24, the spacing of fp16's subnormals.
    bits = bit_cast<std::uint32_t>(magnitude + 0.5F) - bit_cast<std::uint32_t>(0.5F);
  } else if (magnitude < 65520.0F) {
    const std::uint32_t rebiased = bit_cast<std::uint32_t>(magnitude) - (112U << 23);
    bits = (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13;
  }
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
#endif
}

/// `data[index]`, converted to T.
template <class T>
ANYMUL_HD T load_as(const void* data, DType type, std::int64_t index) {
  switch (type) {
    case DType::u8:
      return static_cast<T>(static_cast<const std::uint8_t*>(data)[index]);
    case DType::i8:
      return static_cast<T>(static_cast<const std::int8_t*>(data)[index]);
    case DType::u16:
      return static_cast<T>(static_cast<const std::uint16_t*>(data)[index]);
    case DType::i16:
      return static_cast<T>(static_cast<const std::int16_t*>(data)[index]);
    case DType::i32:
      return static_cast<T>(static_cast<const std::int32_t*>(data)[index]);
    case DType::i64:
      return static_cast<T>(static_cast<const std::int64_t*>(data)[index]);
    case DType::f16:
      return static_cast<T>(f16_to_float(static_cast<const std::uint16_t*>(data)[index]));
    case DType::bf16:
      return static_cast<T>(bf16_to_float(static_cast<const std::uint16_t*>(data)[index]));
    case DType::f32:
      return static_cast<T>(static_cast<const float*>(data)[index]);
    case DType::f64:
      break;
  }
  return static_cast<T>(static_cast<const double*>(data)[index]);
}

/// `data[index] = value`. An integer type must be able to hold it.
template <class T>
ANYMUL_HD void store_as(void* data, DType type, std::int64_t index, T value) {
  switch (type) {
    case DType::u8:
    case DType::i8:
      static_cast<std::uint8_t*>(data)[index] =
          static_cast<std::uint8_t>(static_cast<std::int32_t>(value));
      return;
    case DType::u16:
    case DType::i16:
      static_cast<std::uint16_t*>(data)[index] =
          static_cast<std::uint16_t>(static_cast<std::int32_t>(value));
      return;
    case DType::i32:
      static_cast<std::int32_t*>(data)[index] = static_cast<std::int32_t>(value);
      return;
    case DType::i64:
      static_cast<std::int64_t*>(data)[index] = static_cast<std::int64_t>(value);
      return;
    case DType::f16:
      static_cast<std::uint16_t*>(data)[index] = float_to_f16(static_cast<float>(value));
      return;
    case DType::bf16:
      static_cast<std::uint16_t*>(data)[index] = float_to_bf16(static_cast<float>(value));
      return;
    case DType::f32:
      static_cast<float*>(data)[index] = static_cast<float>(value);
      return;
    case DType::f64:
      static_cast<double*>(data)[index] = static_cast<double>(value);
      return;
  }
}

}  // namespace anymul
