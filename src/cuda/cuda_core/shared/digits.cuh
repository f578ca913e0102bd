#pragma once

#include <cstdint>

#include "core/divide.hpp"

namespace anymul::gpu {

/// Takes a flat index apart, the axis that varies fastest first.
template <class Index>
class Digits {
 public:
  __device__ explicit Digits(Index index) : rest_(index) {}

  __device__ Index take(std::type_identity_t<Index> size) {
    const Index digit = rest_ % size;
    rest_ /= size;
    return digit;
  }

  __device__ Index take(const FastDivisor& size) {
    static_assert(sizeof(Index) == sizeof(int));
    const auto [quotient, remainder] = size.divide(rest_);
    rest_ = quotient;
    return remainder;
  }

  /// The index along the outermost axis.
  __device__ Index rest() const { return rest_; }

 private:
  Index rest_;
};

}  // namespace anymul::gpu
