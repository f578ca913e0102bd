// Kernels that compute each product on its own, with a filter in each lane.
#pragma once

#include <cstdint>

#include "cpu/tiled/tile.hpp"
#include "multiplier/core.hpp"

namespace anymul::cpu {

/// Windows and sums are padded to a multiple of this.
inline constexpr Index kProductPixels = 4;

enum class ProductKind : std::uint8_t {
  exact,
  table,     ///< a gather from `Core::data`
  trunc,     ///< unsigned, in integer formats of up to 16 bits or in the float format
  mitchell,  ///< in the float format
  ports,     ///< a gather of floats from `Core::data`, by the bytes that the lanes hold
  any,       ///< one lane after another
};

/// Adds a patch's products to the sums in (channel, row, column) order, each rounded first.
struct Products {
  const Patch* patch = nullptr;
  Index pixels = 0;
  const void* w = nullptr;  ///< panels of one vector of filters
  Index filters = 0;
  Sums sums;
  Core core;
  bool input_per_filter = false;  ///< as in `Recipe`
  bool ordered = false;           ///< products join the sums one by one, not as the chunk's total
};

struct ProductKernel {
  void (*run)(const Products& call) = nullptr;
  /// products[i] = x[i] * w[i], for fp32 only. The arrays must have room for whole vectors.
  void (*multiply_each)(const Core& core, const float* x, const float* w, float* products,
                        Index count) = nullptr;
  Index lanes = 1;
  double cycles_per_product = 0;
};

/// Operands are of the sums' type if that is a float, and else masked codes in int32.
ProductKernel product_kernel(ProductKind kind, DType sum, const Core& core);

}  // namespace anymul::cpu
