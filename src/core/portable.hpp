// Small functions that host and device code share.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define ANYMUL_HD __host__ __device__ __forceinline__
#define ANYMUL_HD_CALLED __host__ __device__ __noinline__
#else
#define ANYMUL_HD inline
#define ANYMUL_HD_CALLED [[gnu::noinline]]
#endif

/// Keeps the next loop rolled in a kernel.
#ifdef __CUDA_ARCH__
#define ANYMUL_ROLLED _Pragma("unroll 1")
#else
#define ANYMUL_ROLLED
#endif

namespace anymul {

#ifdef __CUDA_ARCH__
inline constexpr bool kOnDevice = true;
#else
inline constexpr bool kOnDevice = false;
#endif

template <class T>
ANYMUL_HD constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
ANYMUL_HD constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class To, class From>
ANYMUL_HD To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

/// How many bits `value` needs; 0 for 0.
ANYMUL_HD int bit_width(std::uint64_t value) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(static_cast<long long>(value));
#else
  return static_cast<int>(std::bit_width(value));
#endif
}

/// A product that no compiler fuses with the addition after it. Host code needs no guard, since it
/// is built with -ffp-contract=off.
template <class Real>
ANYMUL_HD Real rounded_product(Real a, Real b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
#else
  return a * b;
#endif
}

/// NaN gives `lowest`. Each side has the form that takes two instructions there.
ANYMUL_HD float clamped(float value, float lowest, float highest) {
#ifdef __CUDA_ARCH__
  return fminf(fmaxf(value, lowest), highest);
#else
  const float raised = value > lowest ? value : lowest;
  return raised < highest ? raised : highest;
#endif
}

}  // namespace anymul
