// The truncated float multiplier in three dp4a and three fused multiply-adds.
#pragma once

#include <cstdint>

#include "cuda/cuda_core/shared/arithmetic.cuh"
#include "cuda/cuda_core/shared/truncation.hpp"

namespace anymul::gpu {

/// T = a * b - dropped. A fused multiply-add forms that exactly, and rounds it once.
struct TruncatedArithmetic {
  using Value = float;
  using Sum = float;
  struct alignas(16) Operand {
    uint3 factors;
    float value;  ///< with only its top `frac` bits
  };

  Core core;
  ShortCut shape;

  __device__ bool is_safe(Value value) const { return exponent_within(value, -62, 62); }

  __device__ Operand decode_x(Value value) const {
    // Shifting one operand moves any cut to column 12.
    const std::uint32_t a = significand(value, shape.frac) << (kDroppedColumns - shape.cut);
    return {bit_cast<uint3>(dropped_x_factors(a)), shorten(value)};
  }
  __device__ Operand decode_w(Value value) const {
    return {bit_cast<uint3>(dropped_w_factors(significand(value, shape.frac))), shorten(value)};
  }

  template <class Body>
  __device__ __forceinline__ void with_adder(const Body& body) const {
    // The dot product is added to the bits of `base`, whose last place is worth one dropped unit
    // of a product in [1, 4). That makes a float of it with no conversion.
    const float base = power_of_two(23 - 2 * (shape.frac - 1) - (kDroppedColumns - shape.cut));
    body([&](Sum& sum, const Operand& x, const Operand& w) {
      auto bits = bit_cast<std::uint32_t>(base);
      bits = __dp4a(x.factors.x, w.factors.x, bits);
      bits = __dp4a(x.factors.y, w.factors.y, bits);
      bits = __dp4a(x.factors.z, w.factors.z, bits);
      const float x_power = signed_power(x.value);
      const float dropped = fmaf(bit_cast<float>(bits), x_power, -base * x_power);
      const auto w_significand =
          bit_cast<float>((bit_cast<std::uint32_t>(w.value) & 0x7fffffU) | 0x3f800000U);
      sum = fmaf(fmaf(x.value, w_significand, -dropped), signed_power(w.value), sum);
    });
  }

 private:
  __device__ float shorten(float value) const {
    return bit_cast<float>(bit_cast<std::uint32_t>(value) & (~0U << (24 - shape.frac)));
  }
};

}  // namespace anymul::gpu
