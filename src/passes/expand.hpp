// Turns codes into floats: their values, or the factors of a lifted multiplier.
#pragma once

#include <cstdint>

#include "arithmetic/operand.hpp"
#include "arithmetic/scaling.hpp"
#include "passes/nest.hpp"
#include "passes/pass.hpp"
#include "passes/runs.hpp"

namespace anymul {

/// A thread takes a run of channels, and writes it once for each term.
struct ExpandPass {
  enum Role : std::uint8_t { kCodes, kOut, kScale, kChannel, kRoles };
  using Loops = Nest<kRoles>;

  Teams teams;
  Loops runs;
  std::int64_t channels = 0;
  std::int64_t out_channels = 0;  ///< of a term; zeros follow the channels
  FastDivisor group;
  // Along the channels, or the groups.
  std::int64_t code_stride = 1;
  std::int64_t out_stride = 1;
  std::int64_t scale_stride = 0;
  DType code_dtype = DType::u8;
  DType out_dtype = DType::f32;
  BlockCoder coder;

  /// Null for the elements themselves. Else ±1.m * 2^e lifts to ±2^e * factors[term][m], where m
  /// has `fraction_bits` bits.
  const float* factors = nullptr;
  bool by_code = false;  ///< instead, factors[term][byte] is the whole factor
  int fraction_bits = 0;
  int terms = 1;
  /// An infinity would meet the other operand's factors of zero. So it has a term of its own, in
  /// which the other operand gives its sign. These are the two terms' indices, or else -1.
  int own_infinities = -1;
  int other_infinities = -1;

  const void* codes = nullptr;
  ScaleAddresses scales;  ///< each may be null
  void* out = nullptr;

  template <class Team>
  ANYMUL_HD void operator()(const Team& /*team*/, int index) const {
    const Loops::Offsets at = runs.at(index);
    const int count = run_length(channels - at[kChannel]);
    std::int32_t run[kRun];
    load_codes(codes, code_dtype, {at[kCodes], code_stride, count}, run);
    if (by_code) {
      // Past the last channel, a factor of 0 stands in for that of code 0.
      return write_terms(at, count, [&](int i, int term) {
        return i < count ? factors[term << 8 | (run[i] & 0xff)] : 0;
      });
    }
    float elements[kRun];
    for (int i = 0; i < kRun; ++i) {
      elements[i] = coder.element(
          run[i], scales.zero_points ? scales.zero_points[scale_place(at, i < count ? i : 0)] : 0);
    }
    write_terms(at, count,
                [&](int i, int term) { return i < count ? factor(elements[i], term) : 0; });
  }

  [[nodiscard]] ANYMUL_HD float factor(float element, int term) const {
    if (factors == nullptr) return element;
    const auto bits = bit_cast<std::uint32_t>(element);
    const bool is_infinite = magnitude_bits(element) == kFloatInfinity;
    if (term == own_infinities) return is_infinite ? element : 0;
    // As in every float multiplier, a subnormal operand counts as zero.
    if (term == other_infinities) return (bits & kFloatInfinity) == 0 ? 0 : copysignf(1, element);
    if (is_infinite) return 0;
    if (is_nan(element)) return element;
    const std::uint32_t fraction = (bits << 9 >> 1) >> (31 - fraction_bits);
    return rounded_product(bit_cast<float>(bits & (kFloatSign | kFloatInfinity)),
                           factors[(term << fraction_bits) + fraction]);
  }

 private:
  [[nodiscard]] ANYMUL_HD std::int64_t scale_place(const Loops::Offsets& at, int channel) const {
    return at[kScale] +
           group.divide(static_cast<int>(at[kChannel]) + channel).quotient * scale_stride;
  }

  template <class FactorAt>
  ANYMUL_HD void write_terms(const Loops::Offsets& at, int count, const FactorAt& factor_at) const {
    float by[kRun];
    by[0] = scales.scales ? scales.scales[scale_place(at, 0)] : 1;
    for (int i = 1; i < kRun; ++i) by[i] = by[0];
    if (scales.scales != nullptr && scale_stride != 0 && group.value() % kRun != 0) {
      for (int i = 1; i < kRun; ++i) by[i] = scales.scales[scale_place(at, i < count ? i : 0)];
    }
    const float tensor_scale = scales.tensor_scale ? *scales.tensor_scale : 1;
    RunPlace to{at[kOut], out_stride, run_length(out_channels - at[kChannel])};
    ANYMUL_ROLLED
    for (int term = 0; term < terms; ++term, to.first += out_channels) {
      float values[kRun];
      for (int i = 0; i < kRun; ++i)
        values[i] = rounded_product(rounded_product(factor_at(i, term), by[i]), tensor_scale);
      store_floats(out, out_dtype, to, values);
    }
  }
};

}  // namespace anymul
