// Reads several operands whose type is known only at run time. The type is looked at once, so that
// all the loads are in flight together.
#pragma once

#include <cstdint>

#include "cuda/cuda_core/shared/call.hpp"

namespace anymul::gpu {

/// Where an operand lies, in elements. One that is not `inside` is padding, and is not read.
template <class Offset>
struct Place {
  Offset offset;
  bool inside;
};

/// Integer codes are `common` as bytes, or as floats of up to 32 bits that are quantised.
enum class Types : std::uint8_t { all, common };

namespace detail {

template <class Stored, class To, int kCount, class Locate>
__device__ __forceinline__ void read_stored(const Source& source, std::int64_t origin,
                                            To (&to)[kCount], const Locate& locate,
                                            To padding = 0) {
  const Stored* base = static_cast<const Stored*>(source.data) + origin;
  // Keeps the compiler from adding the origin to each offset anew, in 64 bits.
  asm("" : "+l"(base));
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto place = locate(i);
    to[i] = place.inside ? __ldg(base + place.offset) : padding;
  }
}

template <class From, class To, int kCount, class Function>
__device__ __forceinline__ void convert(const From (&from)[kCount], To (&to)[kCount],
                                        const Function& function) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) to[i] = function(from[i]);
}

__device__ __noinline__ inline std::int32_t read_code(const Source& source, std::int64_t index) {
  return source.code(index);
}

}  // namespace detail

/// `values[i] = source[origin + locate(i).offset]`, for fp64.
template <Types kTypes = Types::all, int kCount, class Locate>
__device__ __forceinline__ void read_operands(const Source& source, std::int64_t origin,
                                              double (&values)[kCount], const Locate& locate) {
  detail::read_stored<double>(source, origin, values, locate);
}

/// The same for fp32, fp16 and bf16.
template <Types kTypes = Types::all, int kCount, class Locate>
__device__ __forceinline__ void read_operands(const Source& source, std::int64_t origin,
                                              float (&values)[kCount], const Locate& locate) {
  if (source.type.dtype == DType::f32) {
    return detail::read_stored<float>(source, origin, values, locate);
  }
  std::uint16_t halves[kCount];
  detail::read_stored<std::uint16_t>(source, origin, halves, locate);
  if (source.type.dtype == DType::f16) {
    detail::convert(halves, values, f16_to_float);
  } else {
    detail::convert(halves, values, bf16_to_float);
  }
}

/// The same for integer codes, which may not be masked yet.
template <Types kTypes = Types::all, int kCount, class Locate>
__device__ __forceinline__ void read_operands(const Source& source, std::int64_t origin,
                                              std::int32_t (&codes)[kCount], const Locate& locate) {
  const OperandType& type = source.type;
  if (type.dtype == DType::u8) {
    detail::read_stored<std::uint8_t>(source, origin, codes, locate, type.padding);
  } else if (type.dtype == DType::i8) {
    detail::read_stored<std::int8_t>(source, origin, codes, locate, type.padding);
  } else if (kTypes == Types::common || (type.quantized && type.dtype != DType::f64)) {
    // The padding is the zero point, which is the code of zero.
    float values[kCount];
    read_operands(source, origin, values, locate);
    detail::convert(values, codes, source.quantizer);
  } else if (type.dtype == DType::u16) {
    detail::read_stored<std::uint16_t>(source, origin, codes, locate, type.padding);
  } else if (type.dtype == DType::i16) {
    detail::read_stored<std::int16_t>(source, origin, codes, locate, type.padding);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto place = locate(i);
      codes[i] = place.inside ? detail::read_code(source, origin + place.offset) : type.padding;
    }
  }
}

}  // namespace anymul::gpu
