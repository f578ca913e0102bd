#pragma once

#include <cmath>

#include "anymul/options.hpp"
#include "core/portable.hpp"

namespace anymul {

/// relu, on floats or integers.
template <class Number>
ANYMUL_HD Number rectified(Number value) {
  return value < 0 ? Number{0} : value;
}

template <class Real>
ANYMUL_HD Real activate(Activation activation, Real value) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return rectified(value);
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-value));
    case Activation::tanh:
      return std::tanh(value);
    case Activation::gelu:
      return Real{0.5} * value * std::erfc(-value * static_cast<Real>(0.70710678118654752440));
    case Activation::silu:
      return value / (1 + std::exp(-value));
  }
  return value;
}

}  // namespace anymul
