#include "cpu/simd/projection.hpp"

#include <algorithm>

#include "arithmetic/activation.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/projection.cpp"
#include "cpu/simd/each_target.hpp"
// Once for each target too.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

/// `activate`, to a few units in the last place. gelu is left to the caller.
template <Activation Kind, class T>
HWY_INLINE Vector<T> activated(Vector<T> value) {
  const Full<T> d;
  if constexpr (Kind == Activation::none) {
    return value;
  } else if constexpr (Kind == Activation::relu) {
    return hn::IfThenZeroElse(value < hn::Zero(d), value);
  } else if constexpr (Kind == Activation::tanh) {
    return hn::IfThenElse(hn::IsNaN(value), value, hn::Tanh(d, value));
  } else {
    // The exponent is never positive, so nothing overflows.
    const auto one = hn::Set(d, 1);
    const auto power = hn::Exp(d, hn::Neg(hn::Abs(value)));
    const auto sigmoid = hn::IfThenElse(value < hn::Zero(d), power, one) / (one + power);
    return Kind == Activation::silu ? value * sigmoid
                                    : hn::IfThenElse(hn::IsNaN(value), value, sigmoid);
  }
}

template <Activation Kind, class T>
void project_with(const T* x, const T* y, T a, T b, T* out, Index count) {
  const Full<T> d;
  // The last elements take the same steps as the others, so that a result does not depend on where
  // its element lies.
  T last[2][kLanes<T>] = {};
  const Index whole = count / kLanes<T> * kLanes<T>;
  std::copy(x + whole, x + count, last[0]);
  std::copy(y + whole, y + count, last[1]);
  for (Index i = 0; i < count; i += kLanes<T>) {
    const auto sum = hn::Set(d, a) * hn::LoadU(d, i < whole ? x + i : last[0]) +
                     hn::Set(d, b) * hn::LoadU(d, i < whole ? y + i : last[1]);
    hn::StoreU(activated<Kind, T>(sum), d, i < whole ? out + i : last[0]);
  }
  std::copy_n(last[0], count - whole, out + whole);
}

template <class T>
void project(const void* x, const void* y, double a, double b, void* out, Index count,
             Activation activation) {
  using enum Activation;
  auto* run = project_with<none, T>;
  if (activation == relu) run = project_with<relu, T>;
  if (activation == sigmoid) run = project_with<sigmoid, T>;
  if (activation == tanh) run = project_with<tanh, T>;
  if (activation == silu) run = project_with<silu, T>;
  auto* results = static_cast<T*>(out);
  run(static_cast<const T*>(x), static_cast<const T*>(y), static_cast<T>(a), static_cast<T>(b),
      results, count);
  for (Index i = 0; activation == gelu && i < count; ++i) results[i] = activate(gelu, results[i]);
}

ProjectionKernel* choose_kernel(DType type) {
  return type == DType::f64 ? project<double> : project<float>;
}

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
anymul::cpu::ProjectionKernel* anymul::cpu::projection_kernel(DType type) {
  return ANYMUL_DISPATCH(choose_kernel)(type);
}
#endif
