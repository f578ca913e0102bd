#pragma once

#include "arithmetic/operand.hpp"
#include "cpu/simd/blocks.hpp"

namespace anymul::cpu {

/// Reads blocks of a tensor, in any layout, as the elements that kernels compute on.
class Reader {
 public:
  /// `element` is f32 or f64 for values, i32 for masked codes, and u8 for their low bytes.
  Reader(const OperandType& type, DType element);

  /// Fills `to[row * pitch + column]` from the block whose first element is `operand.data[first]`.
  void read(const Source& operand, Index first, Strides strides, Extent extent, void* to,
            Index pitch) const;

 private:
  void decode(const void* from, const Quantizer& quantizer, void* to, Index count) const;

  const BlockKernels& blocks_;
  OperandType type_;
  DType element_;
  bool verbatim_;
};

}  // namespace anymul::cpu
