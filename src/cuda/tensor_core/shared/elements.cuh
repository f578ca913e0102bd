// What the kernels that pack x and w share: elements as unsigned integers of their size.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tensor_core/shared/encoder.hpp"

namespace anymul::gpu {

inline constexpr int kPackThreads = 256;

template <class Element>
using OperandOf = std::conditional_t<sizeof(Element) == 8, std::uint64_t, std::uint32_t>;

/// Calls `visit` with a zero of the unsigned type of `bytes` bytes.
#pragma nv_exec_check_disable
template <class Visit>
ANYMUL_HD void with_unsigned(std::size_t bytes, Visit visit) {
  if (bytes == 1) {
    visit(std::uint8_t{});
  } else if (bytes == 2) {
    visit(std::uint16_t{});
  } else if (bytes == 4) {
    visit(std::uint32_t{});
  } else {
    visit(std::uint64_t{});
  }
}

template <class Operand, int kCount>
__device__ __forceinline__ void decode_all(const Encoder& encoder, Operand (&operands)[kCount]) {
  if (!encoder.needs_decoding()) return;
  // The commonest case gets a loop with no choices in it.
  if (encoder.type.quantized && encoder.type.dtype == DType::f32) {
#pragma unroll
    for (Operand& operand : operands) {
      operand = encoder.quantizer(__uint_as_float(static_cast<std::uint32_t>(operand))) &
                (encoder.codes - 1);
    }
    return;
  }
#pragma unroll
  for (Operand& operand : operands) operand = encoder.decode(static_cast<std::uint32_t>(operand));
}

template <class Element>
__device__ __forceinline__ OperandOf<Element> load_operand(const Encoder& encoder, const void* data,
                                                           std::int64_t index) {
  OperandOf<Element> raw = 0;
  with_unsigned(size_of(encoder.type.dtype), [&]<class Stored>(Stored) {
    raw = static_cast<OperandOf<Element>>(static_cast<const Stored*>(data)[index]);
  });
  return encoder.needs_decoding() ? encoder.decode(static_cast<std::uint32_t>(raw)) : raw;
}

}  // namespace anymul::gpu
