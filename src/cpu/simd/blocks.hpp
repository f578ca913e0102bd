// Moving and converting blocks of elements whose type is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "arithmetic/quantizer.hpp"

namespace anymul::cpu {

using Index = std::int64_t;

/// In elements.
struct Strides {
  Index row = 0;
  Index column = 1;
};

struct Extent {
  Index rows = 0;
  Index columns = 0;
};

inline Index bytes_of(DType type) { return static_cast<Index>(size_of(type)); }

inline const std::byte* element_at(const void* data, DType type, Index index) {
  return static_cast<const std::byte*>(data) + index * bytes_of(type);
}

inline std::byte* element_at(void* data, DType type, Index index) {
  return static_cast<std::byte*>(data) + index * bytes_of(type);
}

struct BlockKernels {
  /// Copies a matrix between any two layouts.
  void (*copy)(DType type, const void* from, Strides from_strides, void* to, Strides to_strides,
               Extent extent);
  /// Converts adjacent elements as `load_as` and `store_as` do.
  void (*convert)(const void* from, DType from_type, void* to, DType to_type, Index count);
  void (*quantize)(const float* from, Quantizer quantizer, std::int32_t* to, Index count);
  /// Replaces each code by its `masked_code`.
  void (*mask)(std::int32_t* codes, OperandFormat format, int bits, Index count);
};

const BlockKernels& block_kernels();

}  // namespace anymul::cpu
