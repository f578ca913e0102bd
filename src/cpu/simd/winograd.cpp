#include "cpu/simd/winograd.hpp"

#include <cstring>

#include "lowering/winograd/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

using winograd::kSpan;
using winograd::kTaps;

/// The shared arithmetic mixes vectors and constants, as the compiler's own vectors allow.
using Pack = float __attribute__((vector_size(HWY_MAX(HWY_MAX_BYTES, 16))));
constexpr Index kPackLanes = sizeof(Pack) / sizeof(float);

template <int Side, class T>
HWY_INLINE void input_lanes(const float* d, Strides strides, float* v, Index plane) {
  T from[kSpan<Side>][kSpan<Side>];
  T to[kSpan<Side>][kSpan<Side>];
  ANYMUL_UNROLL
  for (int row = 0; row < kSpan<Side>; ++row) {
    ANYMUL_UNROLL
    for (int column = 0; column < kSpan<Side>; ++column) {
      std::memcpy(&from[row][column], d + row * strides.row + column * strides.column, sizeof(T));
    }
  }
  winograd::transform<winograd::InputLine>(from, to);
  ANYMUL_UNROLL
  for (int row = 0; row < kSpan<Side>; ++row) {
    ANYMUL_UNROLL
    for (int column = 0; column < kSpan<Side>; ++column, v += plane)
      std::memcpy(v, &to[row][column], sizeof(T));
  }
}

template <int Side>
void input(const float* d, Strides strides, Index channels, float* v, Index plane) {
  Index i = 0;
  for (; i + kPackLanes <= channels; i += kPackLanes)
    input_lanes<Side, Pack>(d + i, strides, v + i, plane);
  for (; i < channels; ++i) input_lanes<Side, float>(d + i, strides, v + i, plane);
}

template <int Side>
void filters(const float* g, Index tap_stride, Index count, float* u, Index plane) {
#pragma GCC ivdep
  for (Index i = 0; i < count; ++i) {
    double from[kTaps][kTaps];
    double to[kSpan<Side>][kSpan<Side>];
    ANYMUL_UNROLL
    for (int tap = 0; tap < kTaps * kTaps; ++tap)
      from[tap / kTaps][tap % kTaps] = g[tap * tap_stride + i];
    winograd::transform<winograd::FilterLine>(from, to);
#pragma GCC unroll 36
    for (int point = 0; point < kSpan<Side> * kSpan<Side>; ++point) {
      u[point * plane + i] = static_cast<float>(to[point / kSpan<Side>][point % kSpan<Side>]);
    }
  }
}

template <int Side, class T>
HWY_INLINE void output_lanes(const float* m, Index plane, float* y, Strides strides,
                             Extent extent) {
  T from[kSpan<Side>][kSpan<Side>];
  T to[Side][Side];
  ANYMUL_UNROLL
  for (int row = 0; row < kSpan<Side>; ++row) {
    ANYMUL_UNROLL
    for (int column = 0; column < kSpan<Side>; ++column, m += plane)
      std::memcpy(&from[row][column], m, sizeof(T));
  }
  winograd::transform<winograd::OutputLine>(from, to);
  ANYMUL_UNROLL
  for (int row = 0; row < Side; ++row) {
    ANYMUL_UNROLL
    for (int column = 0; column < Side; ++column) {
      if (row >= extent.rows || column >= extent.columns) continue;
      float* at = y + row * strides.row + column * strides.column;
      T sum;
      std::memcpy(&sum, at, sizeof(T));
      sum += to[row][column];
      std::memcpy(at, &sum, sizeof(T));
    }
  }
}

template <int Side>
void output(const float* m, Index plane, Index filters, float* y, Strides strides, Extent extent) {
  Index i = 0;
  for (; i + kPackLanes <= filters; i += kPackLanes)
    output_lanes<Side, Pack>(m + i, plane, y + i, strides, extent);
  for (; i < filters; ++i) output_lanes<Side, float>(m + i, plane, y + i, strides, extent);
}

constexpr WinogradKernels kSideTwo{input<2>, filters<2>, output<2>};
constexpr WinogradKernels kSideFour{input<4>, filters<4>, output<4>};

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const anymul::cpu::WinogradKernels& anymul::cpu::winograd_kernels(int side) {
  return side == 2 ? *ANYMUL_DISPATCH(kSideTwo) : *ANYMUL_DISPATCH(kSideFour);
}
#endif
