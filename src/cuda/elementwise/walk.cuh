// Visiting the elements of several tensors of one shape in step.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "anymul/error.hpp"
#include "anymul/tensor.hpp"

namespace anymul::gpu {

/// The axes in the first tensor's memory order, innermost first, merged where all tensors allow.
template <int Tensors>
struct ElementWalk {
  static constexpr int kMaxAxes = 16;

  std::int64_t elements = 1;
  int axes = 0;
  std::int64_t sizes[kMaxAxes] = {};
  std::int64_t strides[kMaxAxes][Tensors] = {};

  explicit ElementWalk(const std::array<const TensorSpec*, Tensors>& specs) {
    const TensorSpec& first = *specs[0];
    std::vector<std::size_t> order(first.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
      return std::abs(first.strides[a]) < std::abs(first.strides[b]);
    });
    for (const std::size_t axis : order) {
      const std::int64_t size = first.shape[axis];
      elements *= size;
      if (size == 1) continue;
      bool merges = axes > 0;
      for (int t = 0; merges && t < Tensors; ++t) {
        merges = specs[t]->strides[axis] == strides[axes - 1][t] * sizes[axes - 1];
      }
      if (merges) {
        sizes[axes - 1] *= size;
        continue;
      }
      if (axes == kMaxAxes) throw InvalidArgument("a GPU tensor may have 16 strided axes at most");
      for (int t = 0; t < Tensors; ++t) strides[axes][t] = specs[t]->strides[axis];
      sizes[axes++] = size;
    }
  }

  [[nodiscard]] bool is_contiguous() const {
    return axes == 0 || (axes == 1 && std::count(strides[0], strides[0] + Tensors, 1) == Tensors);
  }

  __device__ std::array<std::int64_t, Tensors> offsets(std::int64_t index) const {
    std::array<std::int64_t, Tensors> result{};
    for (int axis = 0; axis < axes; ++axis) {
      const std::int64_t outer = axis + 1 < axes ? index / sizes[axis] : 0;
#pragma unroll
      for (int t = 0; t < Tensors; ++t) {
        result[t] += (index - outer * sizes[axis]) * strides[axis][t];
      }
      index = outer;
    }
    return result;
  }
};

}  // namespace anymul::gpu
