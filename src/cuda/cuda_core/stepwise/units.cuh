// The shortcuts, each as a unit that a thread of the tile kernel drives:
//
//     Sums, zero()             a thread's running sums, and where each starts
//     stage_x, stage_w         a quad of words, on its way into each plane of shared memory
//     advance(rows, sums)      takes the staged steps
//     result(sums, i, j)       of pixel i and filter j
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "cuda/cuda_core/stepwise/kernels.hpp"
#include "multiplier/terms.hpp"

namespace anymul::gpu {

using stepwise::Word;

inline constexpr int kThreadFilters = 2 * kQuad;
inline constexpr int kThreadsAcross = kStepTile / kThreadFilters;

struct alignas(16) Quad {
  Word words[kQuad];
};

/// A block's planes of staged steps, and after them its unit's table.
extern __shared__ Quad staged[];

/// A thread's view of the staged steps. Its quads of lines lie half a tile apart.
template <int kPixels>
struct StagedRows {
  static constexpr int kXQuads = kThreadsAcross * kPixels / kQuad;
  static constexpr int kWQuads = kStepTile / kQuad;
  static constexpr int kPlaneQuads = kStagedSteps * (kXQuads + kWQuads);

  const Quad* x_quads;
  const Quad* w_quads;
  int count;

  template <class T>
  static __device__ __forceinline__ const T* table() {
    return reinterpret_cast<const T*>(staged + kPlaneQuads);
  }

  /// Calls `visit(x, w)` with the thread's words of each step from `first` to `end`.
  template <class T, class Visit>
  __device__ __forceinline__ void each_step(int plane, int first, int end,
                                            const Visit& visit) const {
#pragma unroll 2
    for (int step = first; step < end; ++step) {
      T x[kPixels];
      T w[kThreadFilters];
      load(x_quads + plane * kPlaneQuads + step * kXQuads, x);
      load(w_quads + plane * kPlaneQuads + step * kWQuads, w);
      visit(x, w);
    }
  }

 private:
  template <class T, int kCount>
  static __device__ __forceinline__ void load(const Quad* row, T (&to)[kCount]) {
#pragma unroll
    for (int part = 0; part < kCount / kQuad; ++part) {
      const Quad quad = row[part * kThreadsAcross];
#pragma unroll
      for (int i = 0; i < kQuad; ++i) to[part * kQuad + i] = bit_cast<T>(quad.words[i]);
    }
  }
};

template <int kPixels, int kFilters = kThreadFilters, class Visit>
__device__ __forceinline__ void each_sum(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
#pragma unroll
    for (int j = 0; j < kFilters; ++j) visit(i, j);
  }
}

/// Words as they are, and a sum of type T for each output.
template <class T, int kThreadPixels = 2 * kQuad>
struct PlainUnit {
  static constexpr int kPixels = kThreadPixels;
  static constexpr int kPlanes = 1;
  static constexpr int kTableBytes = 0;
  using Rows = StagedRows<kPixels>;
  using Sums = T[kPixels][kThreadFilters];

  /// A multiple of the steps that must be staged together.
  [[nodiscard]] __device__ int staged_steps() const { return kStagedSteps; }
  [[nodiscard]] __device__ T zero() const { return 0; }
  __device__ Quad stage_x(const Quad& quad, int /*plane*/) const { return quad; }
  __device__ Quad stage_w(const Quad& quad, int /*plane*/) const { return quad; }
  __device__ T result(const Sums& sums, int i, int j) const { return sums[i][j]; }
};

/// Sums count from the least one, so that a single instruction clamps both ends.
struct ClampedUnit : PlainUnit<int> {
  int least;
  int span;

  [[nodiscard]] __device__ int zero() const { return -least; }
  __device__ int result(const Sums& sums, int i, int j) const { return sums[i][j] + least; }
  __device__ __forceinline__ void advance(const Rows& rows, Sums& sums) const {
    rows.each_step<int>(0, 0, rows.count, [&](const auto& x, const auto& w) {
      each_sum<kPixels>(
          [&](int i, int j) { sums[i][j] = __vimin_s32_relu(x[i] * w[j] + sums[i][j], span); });
    });
  }
};

/// `Unit`, with a table of 16-bit products in shared memory. Words become parts of its index.
template <class Unit>
struct WithTable : Unit {
  static constexpr int kTableBytes = kByteCodes * kByteCodes * sizeof(std::uint16_t);

  const void* table;

  __device__ Quad stage_x(Quad quad, int /*plane*/) const {
    for (Word& word : quad.words) word = (word & stepwise::kLowByte) * kByteCodes;
    return quad;
  }
  __device__ Quad stage_w(Quad quad, int /*plane*/) const {
    for (Word& word : quad.words) word &= stepwise::kLowByte;
    return quad;
  }
};

struct ClampedTableUnit : WithTable<ClampedUnit> {
  int least_product;

  __device__ __forceinline__ void advance(const Rows& rows, Sums& sums) const {
    rows.each_step<int>(0, 0, rows.count, [&](const auto& x, const auto& w) {
      each_sum<kPixels>([&](int i, int j) {
        sums[i][j] = __vimin_s32_relu(
            sums[i][j] + least_product + Rows::table<std::uint16_t>()[x[i] + w[j]], span);
      });
    });
  }
};

struct FusedUnit : PlainUnit<float> {
  __device__ __forceinline__ void advance(const Rows& rows, Sums& sums) const {
    rows.each_step<float>(0, 0, rows.count, [&](const auto& x, const auto& w) {
      each_sum<kPixels>([&](int i, int j) { sums[i][j] = fmaf(x[i], w[j], sums[i][j]); });
    });
  }
};

/// Veltkamp's split rounds an fp32 sum to nearest even. Rounding twice does no harm, as fp32 has
/// more than twice the bits of s and of p. An infinite operand makes NaN of the split.
template <bool kMayOverflow>
struct SplitUnit : PlainUnit<float> {
  /// Stands for infinity. No product brings it back below the largest number.
  static constexpr float kHuge = 0x1p100F;

  float splitter;
  float largest;
  float overflow;

  __device__ float result(const Sums& sums, int i, int j) const {
    return fabsf(sums[i][j]) > largest ? copysignf(overflow, sums[i][j]) : sums[i][j];
  }
  [[nodiscard]] __device__ __forceinline__ float rounded(float sum) const {
    const float beyond = overflow == largest ? largest : kHuge;
    const float spread = __fmul_rn(sum, splitter);
    const float nearest = __fsub_rn(spread, __fsub_rn(spread, sum));
    return kMayOverflow && fabsf(nearest) > largest ? copysignf(beyond, nearest) : nearest;
  }
  __device__ __forceinline__ void advance(const Rows& rows, Sums& sums) const {
    rows.each_step<float>(0, 0, rows.count, [&](const auto& x, const auto& w) {
      each_sum<kPixels>([&](int i, int j) { sums[i][j] = rounded(fmaf(x[i], w[j], sums[i][j])); });
    });
  }
};

/// The products are in bf16.
struct SplitTableUnit : WithTable<SplitUnit<true>> {
  __device__ __forceinline__ void advance(const Rows& rows, Sums& sums) const {
    rows.each_step<int>(0, 0, rows.count, [&](const auto& x, const auto& w) {
      each_sum<kPixels>([&](int i, int j) {
        sums[i][j] = rounded(sums[i][j] + bf16_to_float(Rows::table<std::uint16_t>()[x[i] + w[j]]));
      });
    });
  }
};

/// Two fp16 sums to an instruction. Under an approximate multiplier, x has a factor for each of w's
/// two significands, and w gives zero to the one that it is not.
template <int kTerms>
struct HalvesUnit : PlainUnit<float> {
  using Sums = __half2[kPixels][kThreadFilters / 2];

  static constexpr int kTableBytes = kTerms == 1 ? 0 : 1024 * sizeof(float2);

  const void* table;

  [[nodiscard]] __device__ __half2 zero() const { return __float2half2_rn(0); }
  __device__ float result(const Sums& sums, int i, int j) const {
    return j % 2 == 0 ? __low2float(sums[i][j / 2]) : __high2float(sums[i][j / 2]);
  }

  __device__ Quad stage_x(Quad quad, int /*plane*/) const {
    for (Word& word : quad.words) {
      if constexpr (kTerms == 1) {
        word = pair(bit_cast<float>(word), 0);
      } else {
        const float2 own = Rows::table<float2>()[word >> 13 & 0x3ff];
        const float power = power_of(word);
        word = pair(own.x * power, own.y * power);
      }
    }
    return quad;
  }
  /// As the first and the second term of one pair of filters, and then of the other.
  __device__ Quad stage_w(const Quad& quad, int /*plane*/) const {
    float terms[2][kQuad];
    for (int i = 0; i < kQuad; ++i) {
      const Word word = quad.words[i];
      const bool is_second = kTerms == 2 && (word >> 22 & 1) != 0;
      const float factor = kTerms == 1 ? bit_cast<float>(word) : power_of(word) / 2;
      terms[0][i] = is_second ? 0 : factor;
      terms[1][i] = is_second ? factor : 0;
    }
    return {{pair(terms[0][0], terms[0][1]), pair(terms[1][0], terms[1][1]),
             pair(terms[0][2], terms[0][3]), pair(terms[1][2], terms[1][3])}};
  }

  __device__ __forceinline__ void advance(const Rows& rows, Sums& sums) const {
    rows.each_step<Word>(0, 0, rows.count, [&](const auto& x, const auto& w) {
      each_sum<kPixels, kThreadFilters / 2>([&](int i, int j) {
        sums[i][j] = __hfma2(__low2half2(halves(x[i])), halves(w[2 * j]), sums[i][j]);
        if constexpr (kTerms == 2) {
          sums[i][j] = __hfma2(__high2half2(halves(x[i])), halves(w[2 * j + 1]), sums[i][j]);
        }
      });
    });
  }

 private:
  static __device__ __forceinline__ __half2 halves(Word word) {
    return __halves2half2(__ushort_as_half(word & 0xffff), __ushort_as_half(word >> 16));
  }
  /// NaN unless the operand is finite.
  static __device__ __forceinline__ float power_of(Word word) {
    return (word & kFloatInfinity) == kFloatInfinity
               ? not_a_number()
               : bit_cast<float>(word & (kFloatSign | kFloatInfinity));
  }
  /// NaN unless fp16 holds both.
  static __device__ __forceinline__ Word pair(float low, float high) {
    const __half2 both = __floats2half2_rn(low, high);
    const bool is_exact = __low2float(both) == low && __high2float(both) == high;
    return is_exact ? bit_cast<Word>(both) : ~Word{0};
  }
};

/// A second plane holds the exponents. A sum becomes NaN if an operand or a block is so large or so
/// small that fp32 might not hold its products, or if one is not finite.
struct BlockUnit : PlainUnit<float, kQuad> {
  static constexpr int kPlanes = 2;

  BlockShape block;
  int least_x;
  int least_w;

  [[nodiscard]] __device__ int staged_steps() const {
    return kStagedSteps / block.size * block.size;
  }
  __device__ Quad stage_x(const Quad& quad, int plane) const {
    return plane == 0 ? quad : exponents(quad, least_x);
  }
  __device__ Quad stage_w(const Quad& quad, int plane) const {
    return plane == 0 ? quad : exponents(quad, least_w);
  }

  __device__ __forceinline__ void advance(const Rows& rows, Sums& sums) const {
#pragma unroll 1
    for (int first = 0; first < rows.count; first += block.size) {
      const int end = min(first + block.size, rows.count);
      int numbers[kPixels][kThreadFilters];  // the largest exponents, and then the totals
      each_sum<kPixels>(
          [&](int i, int j) { numbers[i][j] = exponent(sums[i][j], 1 - kFloatBias); });
      rows.each_step<int>(1, first, end, [&](const auto& x, const auto& w) {
        each_sum<kPixels>(
            [&](int i, int j) { numbers[i][j] = __viaddmax_s32(x[i], w[j], numbers[i][j]); });
      });
      // Meanwhile `sums` holds the scales.
      each_sum<kPixels>([&](int i, int j) {
        const float scale = scale_of(numbers[i][j]);
        numbers[i][j] = __float2int_rz(sums[i][j] * scale);
        sums[i][j] = scale;
      });
      rows.each_step<float>(0, first, end, [&](const auto& x, const auto& w) {
        each_sum<kPixels>(
            [&](int i, int j) { numbers[i][j] += __float2int_rz(x[i] * w[j] * sums[i][j]); });
      });
      const Word kept = ~Word{0} << (kFloatFractionBits - block.keep);
      each_sum<kPixels>([&](int i, int j) {
        const float cut = bit_cast<float>(bit_cast<Word>(__int2float_rz(numbers[i][j])) & kept);
        const auto scale = bit_cast<Word>(sums[i][j]);
        sums[i][j] = is_nan(sums[i][j]) ? sums[i][j] : cut * bit_cast<float>(0x7f000000 - scale);
      });
    }
  }

 private:
  static constexpr int kOfZero = -(1 << 20);
  static constexpr int kOfUnsafe = 1 << 26;
  static constexpr int kWidestOperand = 50;
  static constexpr int kWidestBlock = 90;

  static __device__ __forceinline__ int exponent(float value, int least,
                                                 int widest = kWidestBlock) {
    const int own = biased_exponent(value) - kFloatBias;
    return value == 0 ? kOfZero : abs(own) > widest ? kOfUnsafe : max(own, least);
  }
  static __device__ __forceinline__ Quad exponents(Quad quad, int least) {
    for (Word& word : quad.words) word = exponent(bit_cast<float>(word), least, kWidestOperand);
    return quad;
  }
  [[nodiscard]] __device__ __forceinline__ float scale_of(int largest) const {
    const int aligned = largest < kOfZero / 2 ? 0 : max(largest, block.floor);
    return abs(aligned) > kWidestBlock
               ? not_a_number()
               : bit_cast<float>((kFloatBias + block.align - aligned) << 23);
  }
};

}  // namespace anymul::gpu
