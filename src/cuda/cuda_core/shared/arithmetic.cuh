// The ways in which ordinary cores form one product and add it to a sum.
//
// An arithmetic splits the work between `decode_x` and `decode_w`, once per operand, and the
// function that `with_adder` hands out, once per product. Except in `FusedArithmetic`, each
// product is rounded before it is added, so a kernel that keeps the order keeps the bits.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/cuda_core/shared/cores.cuh"
#include "multiplier/product.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// Float sums start afresh after this many products, which keeps the error of long ones small.
inline constexpr int kProductsPerRun = 256;

/// Its adder is right only for operands that are `is_safe`; `general_product` takes the others.
template <class Arithmetic>
concept Guarded = requires(const Arithmetic& arithmetic) {
  arithmetic.is_safe(0.0F);
};

template <class Arithmetic, class Value, int kCount>
__device__ __forceinline__ bool all_safe(const Arithmetic& arithmetic,
                                         const Value (&values)[kCount]) {
  bool safe = true;
  if constexpr (Guarded<Arithmetic>) {
#pragma unroll
    for (const Value value : values) safe &= arithmetic.is_safe(value);
  }
  return safe;
}

/// A float multiplier's product of any two numbers.
__device__ __noinline__ inline float general_product(const Core& core, float x, float w) {
  return visit_device_core(
      core, [&](const auto& function) { return float_product(core, function, x, w); });
}

/// The processor's own multiplier.
template <class ValueType, class SumType = ValueType>
struct ExactArithmetic {
  using Value = ValueType;
  using Operand = Value;
  using Sum = SumType;

  __device__ Operand decode_x(Value value) const { return value; }
  __device__ Operand decode_w(Value value) const { return value; }

  template <class Body>
  __device__ __forceinline__ void with_adder(const Body& body) const {
    body([](Sum& sum, Operand x, Operand w) {
      if constexpr (std::is_integral_v<Sum>) {
        sum += Sum{x} * w;
      } else {
        sum += rounded_product(x, w);
      }
    });
  }
};

/// The same, for sums that need not keep the bits of the definition.
template <class Real>
struct FusedArithmetic : ExactArithmetic<Real> {
  template <class Body>
  __device__ __forceinline__ void with_adder(const Body& body) const {
    body([](Real& sum, Real x, Real w) { sum = fma(x, w, sum); });
  }
};

/// Any core, in the integer formats.
struct IntegerArithmetic {
  using Value = std::int32_t;
  using Sum = std::int64_t;
  struct alignas(8) Operand {
    std::uint32_t pattern;
    std::int32_t sign;  ///< -1 for a negative code in sign-magnitude, else 0
  };

  Core core;

  __device__ Operand decode_x(Value raw) const { return decode(raw, core.x_bits); }
  __device__ Operand decode_w(Value raw) const { return decode(raw, core.w_bits); }

  template <class Body>
  __device__ __forceinline__ void with_adder(const Body& body) const {
    visit_device_core(core, [&](const auto& function) {
      body([&](Sum& sum, const Operand& x, const Operand& w) {
        const Sum sign = x.sign ^ w.sign;
        sum += (static_cast<Sum>(function(x.pattern, w.pattern)) ^ sign) - sign;
      });
    });
  }

 private:
  __device__ Operand decode(Value raw, int bits) const {
    const std::int32_t code = masked_code(core.format, bits, raw);
    const std::int32_t sign = core.format == OperandFormat::sign_magnitude && code < 0 ? -1 : 0;
    return {static_cast<std::uint32_t>((code ^ sign) - sign) & ((1U << bits) - 1), sign};
  }
};

/// A circuit with float ports, through the values of its products.
struct PortArithmetic {
  using Value = std::int32_t;
  using Operand = std::int32_t;
  using Sum = float;

  const std::int32_t* products;

  __device__ Operand decode_x(Value code) const { return code * kByteCodes; }
  __device__ Operand decode_w(Value code) const { return code; }

  template <class Body>
  __device__ __forceinline__ void with_adder(const Body& body) const {
    body([&](Sum& sum, Operand x, Operand w) { sum += bit_cast<float>(__ldg(products + x + w)); });
  }
};

/// ±2^e for ±1.m * 2^e, and zero for zero.
__device__ __forceinline__ float signed_power(float value) {
  return bit_cast<float>(bit_cast<std::uint32_t>(value) & 0xff800000U);
}

__device__ __forceinline__ float power_of_two(int exponent) {
  return bit_cast<float>((127 + exponent) << 23);
}

/// Whether `value` is zero, or has an exponent in [lowest, highest].
__device__ __forceinline__ bool exponent_within(float value, int lowest, int highest) {
  const float magnitude = fabsf(value);
  return magnitude < power_of_two(highest + 1) &&
         (magnitude >= power_of_two(lowest) || magnitude == 0);
}

/// Any core, in the float format.
struct FloatArithmetic {
  using Value = float;
  using Sum = float;
  struct alignas(8) Operand {
    std::uint32_t significand;
    float unit;  ///< what the significand's last bit is worth, with the sign
  };

  Core core;

  /// Whatever the core gives, its product with the units of two safe operands is a normal number.
  __device__ bool is_safe(Value value) const {
    return exponent_within(value, max(core.x_bits, core.w_bits) - 64, 46);
  }

  __device__ Operand decode_x(Value value) const { return decode(value, core.x_bits); }
  __device__ Operand decode_w(Value value) const { return decode(value, core.w_bits); }

  template <class Body>
  __device__ __forceinline__ void with_adder(const Body& body) const {
    visit_device_core(core, [&](const auto& function) {
      body([&](Sum& sum, const Operand& x, const Operand& w) {
        const auto rounded = static_cast<float>(function(x.significand, w.significand));
        sum = fmaf(rounded * x.unit, w.unit, sum);
      });
    });
  }

 private:
  __device__ static Operand decode(Value value, int frac) {
    return {significand(value, frac), signed_power(value) * power_of_two(1 - frac)};
  }
};

/// Calls `body(decode_x, decode_w, add)`, with general products unless the operands are `safe`.
template <class Arithmetic, class Body>
__device__ __forceinline__ void with_products(const Arithmetic& arithmetic, bool safe,
                                              const Body& body) {
  using Value = typename Arithmetic::Value;
  if (safe) {
    arithmetic.with_adder([&](const auto& add) {
      body([&](Value x) { return arithmetic.decode_x(x); },
           [&](Value w) { return arithmetic.decode_w(w); }, add);
    });
  } else if constexpr (Guarded<Arithmetic>) {
    const auto keep = [](Value value) { return value; };
    body(keep, keep,
         [&](float& sum, Value x, Value w) { sum += general_product(arithmetic.core, x, w); });
  }
}

/// Calls `visitor` with an arithmetic that suits `task`. `core` has its data on the device.
template <class Visitor>
void visit_arithmetic(const Task& task, const Core& core, const Visitor& visitor) {
  if (!task.is_exact()) {
    return task.is_integer() ? visitor(IntegerArithmetic{core}) : visitor(FloatArithmetic{core});
  }
  if (task.is_integer()) return visitor(ExactArithmetic<std::int32_t, std::int64_t>{});
  task.has(Feature::float64) ? visitor(ExactArithmetic<double>{})
                             : visitor(ExactArithmetic<float>{});
}

}  // namespace anymul::gpu
