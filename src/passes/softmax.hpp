// Turns rows of scores into the codes of their probabilities.
//
// Nothing here depends on the order of a sum or on a device's library. So a row has the same codes
// on every device, in any block, and whatever masked keys lie beside its own.
#pragma once

#include <cstdint>

#include "arithmetic/scaling.hpp"
#include "passes/attention_block.hpp"
#include "passes/quantize.hpp"

namespace anymul {

/// e^power for a power of at most 0, within two units in the last place. Below 2^-125 it is 0.
ANYMUL_HD float decay(float power) {
  constexpr float kRounder = 0x1.8p23F;
  constexpr float kLog2High = 0.693359375F;  // so short that its multiples are exact
  constexpr float kLog2Low = -2.12194440e-4F;
  const float shifted = rounded_product(power, 1.44269504F) + kRounder;
  const float halvings = shifted - kRounder;
  const float rest =
      power - rounded_product(halvings, kLog2High) - rounded_product(halvings, kLog2Low);
  float series = 1.0F / 720;
  for (const float coefficient : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = rounded_product(series, rest) + coefficient;
  }
  const std::uint32_t exponent = bit_cast<std::uint32_t>(shifted) + kFloatBias;
  return power < -86 ? 0 : rounded_product(series, bit_cast<float>(exponent << kFloatFractionBits));
}

/// What the codes of a span of keys have in common.
struct SpanTerms {
  float* scales = nullptr;
  float* row_scales = nullptr;              ///< nvfp4's second level; else null
  std::int64_t* zero_point_sums = nullptr;  ///< of each code times v's zero point; may be null
  int spans = 1;                            ///< to a row
};

/// A team takes a row.
struct SoftmaxPass {
  Teams teams;
  AttentionBlock block;
  BlockCoder coder;
  BlockCoder row_coder;
  BlockScale fixed;
  DType code_dtype = DType::u8;
  int span_keys = 0;

  /// As [head][part][key]. Unless they go into the probabilities, they only pass on NaN.
  const float* v_scales = nullptr;
  bool folds_v_scales = false;
  const std::int32_t* v_zero_points = nullptr;
  bool v_is_uniform = false;  ///< it has a single scale and zero point

  float* scores = nullptr;  ///< as [head][row][key]; overwritten
  void* codes = nullptr;    ///< by `chunk_index` and key
  SpanTerms terms;

  template <class Team>
  ANYMUL_HD void operator()(const Team& team, int index) const {
    const Line line{block.row(index), scores + std::int64_t{index} * block.keys};
    ValueRange range;
    const float share = exponentiate(team, line, largest_score(team, line), range);
    ANYMUL_ROLLED
    for (int part = 0; part < block.parts; ++part) {
      if (part > 0) range = range_of(team, line, part, 0, block.keys);
      BlockScale given = fixed;
      if (terms.row_scales != nullptr) {
        given.tensor_scale = row_coder.scale_of(shrunk(range, share), {}).scale;
        if (team.lane == 0)
          terms.row_scales[block.span_index(line.row, part, 1)] = given.tensor_scale;
      }
      if (terms.spans == 1) {
        encode(team, line, part, 0, share, coder.scale_of(shrunk(range, share), given));
        continue;
      }
      ANYMUL_ROLLED
      for (int span = team.lane; span < terms.spans; span += team.size) {
        const int begin = span * span_keys;
        const ValueRange own = range_of(Alone{}, line, part, begin, begin + span_keys);
        encode(Alone{}, line, part, span, share, coder.scale_of(shrunk(own, share), given));
      }
    }
  }

 private:
  /// In place of a masked key's weight.
  static constexpr float kMasked = -1;
  /// Weights add up as integers of this many units.
  static constexpr float kUnits = 0x1p38F;

  struct Line {
    AttentionBlock::Row row;
    float* scores;
  };

  static ANYMUL_HD ValueRange shrunk(const ValueRange& range, float share) {
    ValueRange result;
    result.add(rounded_product(bit_cast<float>(range.largest_bits()), share));
    return result;
  }

  template <class Team>
  ANYMUL_HD float largest_score(const Team& team, const Line& line) const {
    const auto larger = [](float a, float b) { return a > b ? a : b; };
    float largest = -bit_cast<float>(kFloatInfinity);
    for (int key = (line.row.begin / kRun + team.lane) * kRun; key < line.row.end;
         key += team.size * kRun) {
      float run[kRun];
      float added[kRun];
      load_run(line.scores, {key}, run);
      const unsigned seen = block.seen(line.row, key, added);
      for (int i = 0; i < kRun; ++i) {
        if ((seen >> i & 1) != 0) largest = larger(run[i] + added[i], largest);
      }
    }
    return team.reduce(largest, larger);
  }

  /// Replaces scores by weights, and returns the probability of a weight of 1. Also finds the range
  /// of the first part, which saves reading the row once more.
  template <class Team>
  ANYMUL_HD float exponentiate(const Team& team, const Line& line, float largest,
                               ValueRange& range) const {
    std::int64_t total = 0;
    for (int key = team.lane * kRun; key < block.keys; key += team.size * kRun) {
      float run[kRun];
      float added[kRun];
      load_run(line.scores, {key}, run);
      const unsigned seen = block.seen(line.row, key, added);
      for (int i = 0; i < kRun; ++i) {
        const float weight = decay(run[i] + added[i] - largest);
        run[i] = (seen >> i & 1) != 0 ? weight : kMasked;
        total += static_cast<std::int64_t>(rounded_product(clamped(run[i], 0, 1), kUnits));
      }
      store_run(line.scores, {key}, run);
      fold(line, 0, {key}, run);
      for (const float value : run) range.add(value);
    }
    range = range_of_team(team, range);
    total = team.reduce(total, [](std::int64_t a, std::int64_t b) { return a + b; });
    return total == 0 ? 1 : kUnits / static_cast<float>(total);
  }

  [[nodiscard]] ANYMUL_HD RunPlace place_in_v(const Line& line, int part, RunPlace keys) const {
    if (v_is_uniform) return {0, 0, keys.count};
    keys.first += ((std::int64_t{block.first_head} + line.row.head) * block.parts + part) *
                      block.padded_keys +
                  block.first_key;
    return keys;
  }

  ANYMUL_HD void fold(const Line& line, int part, const RunPlace& keys, float (&run)[kRun]) const {
    float scale[kRun];
    load_run(v_scales, place_in_v(line, part, keys), scale);
    for (int i = 0; i < kRun; ++i) {
      const float factor = folds_v_scales || is_nan(scale[i]) ? scale[i] : 1;
      run[i] = run[i] == kMasked ? 0 : rounded_product(run[i], factor);
    }
  }

  template <class Team>
  ANYMUL_HD ValueRange range_of(const Team& team, const Line& line, int part, int begin,
                                int end) const {
    ValueRange range;
    for (int key = begin + team.lane * kRun; key < end; key += team.size * kRun) {
      const RunPlace keys{key, 1, run_length(end - key)};
      float run[kRun];
      load_run(line.scores, keys, run);
      fold(line, part, keys, run);
      for (const float value : run) range.add(value);
    }
    return range_of_team(team, range);
  }

  template <class Team>
  ANYMUL_HD void encode(const Team& team, const Line& line, int part, int span, float share,
                        const BlockScale& by) const {
    const int end = (span + 1) * span_keys;
    std::int64_t zero_point_sum = 0;
    for (int key = span * span_keys + team.lane * kRun; key < end; key += team.size * kRun) {
      const RunPlace keys{key, 1, run_length(end - key)};
      float run[kRun];
      load_run(line.scores, keys, run);
      fold(line, part, keys, run);
      for (float& value : run) value = rounded_product(value, share);
      std::int32_t found[kRun];
      coder.encode(by, run, found);
      const auto [chunk, in_chunk] = block.chunk.divide(key);
      store_codes(codes, code_dtype,
                  {block.chunk_index(line.row, part, chunk) * block.chunk.value() + in_chunk, 1,
                   keys.count},
                  found);
      if (terms.zero_point_sums == nullptr) continue;
      std::int32_t zero_points[kRun];
      load_run(v_zero_points, place_in_v(line, part, keys), zero_points);
      for (int i = 0; i < kRun; ++i) zero_point_sum += std::int64_t{found[i]} * zero_points[i];
    }
    const std::int64_t at = block.span_index(line.row, part, terms.spans) + span;
    if (team.lane == 0) terms.scales[at] = by.scale;
    if (terms.zero_point_sums == nullptr) return;
    zero_point_sum =
        team.reduce(zero_point_sum, [](std::int64_t a, std::int64_t b) { return a + b; });
    if (team.lane == 0) terms.zero_point_sums[at] = zero_point_sum;
  }
};

}  // namespace anymul
