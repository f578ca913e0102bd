#include "cpu/simd/dot_products.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/dot_products.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

/// As many as leave `kDotPixels` rows of sums room in the registers.
constexpr int kPanelVectors = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr Index kCacheLine = 64;

template <class T>
using Dot = Vector<T>(Vector<T> sums, Vector<T> x, Vector<T> w);

template <class T>
HWY_INLINE Vector<T> add_products(Vector<T> sums, Vector<T> x, Vector<T> w) {
  return hn::MulAdd(x, w, sums);
}

/// Adds x's fraction to w's bit pattern. What is left of x, its sign and power of two, multiplies
/// that exactly.
template <class T>
HWY_INLINE Vector<T> add_logarithms(Vector<T> sums, Vector<T> x, Vector<T> w) {
  const Full<T> d;
  const hn::RebindToSigned<Full<T>> ints;
  const auto fraction = hn::Set(ints, hwy::MantissaMask<T>());
  const auto w_bits = hn::BitCast(ints, w);
  const auto added =
      hn::IfThenElseZero(w_bits != hn::Zero(ints), w_bits + (hn::BitCast(ints, x) & fraction));
  return hn::MulAdd(hn::BitCast(d, added), hn::AndNot(hn::BitCast(d, fraction), x), sums);
}

#if HWY_TARGET == HWY_AVX3_DL
/// The same for two bf16. No carry leaves a screened operand, and the dot product takes the
/// subnormal number that a zero w leaves for zero.
HWY_INLINE Vector<float> add_logarithm_pairs(Vector<float> sums, Vector<float> x, Vector<float> w) {
  const Full<float> d;
  const Full<std::int32_t> ints;
  const auto fractions = hn::Set(ints, 0x007f007f);
  const auto added = hn::BitCast(ints, w) + (hn::BitCast(ints, x) & fractions);
  return add_bf16_pairs(sums, hn::BitCast(d, added), hn::AndNot(hn::BitCast(d, fractions), x));
}

HWY_INLINE Vector<std::int32_t> add_unsigned_w_quads(Vector<std::int32_t> sums,
                                                     Vector<std::int32_t> x,
                                                     Vector<std::int32_t> w) {
  return add_byte_quads(sums, w, x);
}
#endif

template <class T, Dot<T> AddDot, bool ByLane, int Vectors>
HWY_NOINLINE void multiply_panel(const DotProducts& call, Index filter) {
  const Full<T> d;
  constexpr Index kWidth = Vectors * kLanes<T>;
  const Runs runs = call.runs;
  const T* panel = static_cast<const T*>(call.w) + filter * runs.depth();
  const void* next_panel =
      filter + kWidth < call.filters ? panel + kWidth * runs.depth() : call.next_w;
  const T* inputs = static_cast<const T*>(call.x) + (ByLane ? filter : 0);
  T* all_sums = static_cast<T*>(call.sums) + filter;
  // While one panel is in use, its first blocks of pixels each fetch a part of the next.
  const Index part_bytes = runs.depth() * kCacheLine;
  const Index parts = ceil_div<Index>(kWidth * sizeof(T), kCacheLine);

  for (Index pixel = 0; pixel < call.pixels; pixel += kDotPixels) {
    Vector<T> sums[kDotPixels][Vectors];
    const T* windows[kDotPixels];
    ANYMUL_UNROLL
    for (int i = 0; i < kDotPixels; ++i) {
      windows[i] = inputs + call.windows[pixel + i] * call.pitch;
      ANYMUL_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::Zero(d);
    }
    const Index part = pixel / kDotPixels;
    const char* ahead = part < parts ? static_cast<const char*>(next_panel) + part * part_bytes
                                     : reinterpret_cast<const char*>(panel);
    const T* w = panel;
    for (Index row = 0; row < runs.rows; ++row) {
      for (Index column = 0; column < runs.columns; ++column) {
        Index at = row * runs.row_step + column * runs.column_step;
        const Index end = at + (ByLane ? 1 : runs.length);
        do {
          Vector<T> weights[Vectors];
          ANYMUL_UNROLL
          for (int j = 0; j < Vectors; ++j) weights[j] = hn::LoadU(d, w + j * kLanes<T>);
          ANYMUL_UNROLL
          for (int i = 0; i < kDotPixels; ++i) {
            T word;
            std::memcpy(&word, windows[i] + at, sizeof(T));
            ANYMUL_UNROLL
            for (int j = 0; j < Vectors; ++j) {
              const auto x =
                  ByLane ? hn::LoadU(d, windows[i] + at + j * kLanes<T>) : hn::Set(d, word);
              sums[i][j] = AddDot(sums[i][j], x, weights[j]);
            }
          }
          __builtin_prefetch(ahead, 0, 2);
          ahead += kCacheLine;
          w += kWidth;
        } while (++at != end);
      }
    }

    const Index pitch = call.sums_pitch;
    const bool overwrite = call.overwrite;
    [[maybe_unused]] const int shift = call.shift;
    ANYMUL_UNROLL
    for (int i = 0; i < kDotPixels; ++i) {
      ANYMUL_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        T* to = all_sums + (pixel + i) * pitch + j * kLanes<T>;
        auto sum = sums[i][j];
        if constexpr (std::is_integral_v<T>) sum = hn::ShiftLeftSame(sum, shift);
        hn::StoreU(overwrite ? sum : sum + hn::LoadU(d, to), d, to);
      }
    }
  }
}

template <class T, Dot<T> AddDot, bool ByLane, int Vectors = kPanelVectors>
void multiply_from(const DotProducts& call, Index filter) {
  constexpr Index kWidth = Vectors * kLanes<T>;
  for (; call.filters - filter > kWidth - kLanes<T>; filter += kWidth) {
    multiply_panel<T, AddDot, ByLane, Vectors>(call, filter);
  }
  if constexpr (Vectors > 1) multiply_from<T, AddDot, ByLane, Vectors - 1>(call, filter);
}

template <class T, Dot<T> AddDot, bool ByLane>
void multiply(const DotProducts& call) {
  multiply_from<T, AddDot, ByLane>(call, 0);
}

/// `rate` is how many of its vector instructions a core completes in a cycle.
template <class T, Dot<T> AddDot, bool ByLane = false>
DotKernel kernel(DType word, Index word_channels, double rate) {
  return {multiply<T, AddDot, ByLane>,
          word,
          word_channels,
          kLanes<T>,
          kPanelVectors * kLanes<T>,
          1 / (rate * static_cast<double>(kLanes<T> * word_channels))};
}

DotKernels make_dot_kernels() {
  DotKernels kernels;
  kernels.products.f32 = kernel<float, add_products<float>>(DType::f32, 1, 1.8);
  kernels.f64 = kernel<double, add_products<double>>(DType::f64, 1, 1.8);
  kernels.products.f32_by_lane = kernel<float, add_products<float>, true>(DType::f32, 1, 1.1);
  kernels.f64_by_lane = kernel<double, add_products<double>, true>(DType::f64, 1, 1.1);
  kernels.logarithms.f32 = kernel<float, add_logarithms<float>>(DType::f32, 1, 0.8);
  kernels.logarithms.f32_by_lane = kernel<float, add_logarithms<float>, true>(DType::f32, 1, 0.5);
  kernels.f64_logarithms = kernel<double, add_logarithms<double>>(DType::f64, 1, 0.8);
#if HWY_TARGET == HWY_AVX3_DL
  kernels.signed_w = kernel<std::int32_t, add_byte_quads>(DType::i32, 4, 1.7);
  kernels.unsigned_w = kernel<std::int32_t, add_unsigned_w_quads>(DType::i32, 4, 1.7);
  // Intel's cores run this instruction at no more than half the rate of their fp32 one.
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16")) {
    kernels.products.bf16 = kernel<float, add_bf16_pairs>(DType::f32, 2, 1.7);
    kernels.logarithms.bf16 = kernel<float, add_logarithm_pairs>(DType::f32, 2, 1.2);
  }
#else
  kernels.signed_w = kernels.unsigned_w = kernel<std::int32_t, add_int16_pairs>(DType::i32, 2, 1.3);
#endif
  return kernels;
}

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
anymul::cpu::DotKernels anymul::cpu::dot_kernels() { return ANYMUL_DISPATCH(make_dot_kernels)(); }
#endif
