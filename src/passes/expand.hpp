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
    float elements[kRun];
    float scale[kRun];
    BlockScale by;
    for (int i = 0; i < kRun; ++i) {
      if (i == 0 || (group.value() % kRun != 0 && i < count)) by = scale_at(at, i);
      elements[i] = i < count ? coder.element(run[i], by.zero_point) : 0;
      scale[i] = by.scale;
    }

    RunPlace to{at[kOut], out_stride, run_length(out_channels - at[kChannel])};
    ANYMUL_ROLLED
    for (int term = 0; term < terms; ++term, to.first += out_channels) {
      float values[kRun];
      for (int i = 0; i < kRun; ++i) {
        values[i] =
            rounded_product(rounded_product(factor(elements[i], term), scale[i]), by.tensor_scale);
      }
      store_floats(out, out_dtype, to, values);
    }
  }

 private:
  [[nodiscard]] ANYMUL_HD BlockScale scale_at(const Loops::Offsets& at, int channel) const {
    const std::int64_t place =
        at[kScale] + group.divide(static_cast<int>(at[kChannel]) + channel).quotient * scale_stride;
    return {scales.scales ? scales.scales[place] : 1,
            scales.zero_points ? scales.zero_points[place] : 0,
            scales.tensor_scale ? *scales.tensor_scale : 1};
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
};

}  // namespace anymul
