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
  std::int32_t masked_code = 0;

  /// As [head][part][key]. Unless they go into the probabilities, they only pass on NaN.
  const float* v_scales = nullptr;
  bool folds_v_scales = false;
  const std::int32_t* v_zero_points = nullptr;
  bool v_is_uniform = false;  ///< it has a single scale and zero point

  float* scores = nullptr;  ///< as [head][row][key]; overwritten
  void* codes = nullptr;    ///< by `chunk_index` and key
  SpanTerms terms;

  /// Integer bytes with one scale for the row, and one for each key of v.
  [[nodiscard]] bool is_plain() const {
    return coder.makes_integers() && size_of(code_dtype) == 1 && folds_v_scales &&
           block.parts == 1 && terms.spans == 1;
  }

  template <class Team>
  ANYMUL_HD void operator()(const Team& team, int index) const;
};

/// The same, if `is_plain`. Knowing that takes half the registers, and lets loads overlap.
struct PlainSoftmaxPass : SoftmaxPass {
  template <class Team>
  ANYMUL_HD void operator()(const Team& team, int index) const;
};

template <bool kPlain>
class SoftmaxRow {
 public:
  ANYMUL_HD SoftmaxRow(const SoftmaxPass& pass, int index)
      : pass_(pass),
        block_(pass.block),
        row_(block_.row(index)),
        scores_(pass.scores + std::int64_t{index} * block_.keys) {}

  template <class Team>
  ANYMUL_HD void run(const Team& team) const {
    ValueRange range;
    const float share = exponentiate(team, largest_score(team), range);
    if constexpr (kPlain) {
      encode(team, 0, 0, share, pass_.coder.scale_of(shrunk(range, share), pass_.fixed));
    } else {
      encode_parts(team, range, share);
    }
  }

 private:
  /// `range` is the first part's.
  template <class Team>
  ANYMUL_HD void encode_parts(const Team& team, ValueRange range, float share) const {
    const SpanTerms& terms = pass_.terms;
    ANYMUL_ROLLED
    for (int part = 0; part < block_.parts; ++part) {
      if (part > 0) range = range_of(team, part, 0, block_.keys);
      BlockScale given = pass_.fixed;
      if (terms.row_scales != nullptr) {
        given.tensor_scale = pass_.row_coder.scale_of(shrunk(range, share), {}).scale;
        if (team.lane == 0) terms.row_scales[block_.span_index(row_, part, 1)] = given.tensor_scale;
      }
      if (terms.spans == 1) {
        encode(team, part, 0, share, pass_.coder.scale_of(shrunk(range, share), given));
        continue;
      }
      ANYMUL_ROLLED
      for (int span = team.lane; span < terms.spans; span += team.size) {
        const ValueRange own =
            range_of(Alone{}, part, span * pass_.span_keys, (span + 1) * pass_.span_keys);
        encode(Alone{}, part, span, share, pass_.coder.scale_of(shrunk(own, share), given));
      }
    }
  }

  /// In place of a masked key's weight.
  static constexpr float kMasked = -1;
  /// Weights add up as integers of this many units.
  static constexpr float kUnits = 0x1p38F;

  static ANYMUL_HD ValueRange shrunk(const ValueRange& range, float share) {
    ValueRange result;
    result.add(rounded_product(bit_cast<float>(range.largest_bits()), share));
    return result;
  }

  template <class T>
  static ANYMUL_HD void load(const T* data, const RunPlace& place, T (&to)[kRun]) {
    kPlain ? load_whole_run(data + place.first, to) : load_run(data, place, to);
  }

  [[nodiscard]] ANYMUL_HD RunPlace place_in_v(int part, RunPlace keys) const {
    if (!kPlain && pass_.v_is_uniform) return {0, 0, keys.count};
    keys.first +=
        ((std::int64_t{block_.first_head} + row_.head) * block_.parts + part) * block_.padded_keys +
        block_.first_key;
    return keys;
  }

  [[nodiscard]] ANYMUL_HD float folded(float weight, float v_scale) const {
    const float factor = kPlain || pass_.folds_v_scales || is_nan(v_scale) ? v_scale : 1;
    return weight == kMasked ? 0 : rounded_product(weight, factor);
  }

  template <class Team>
  [[nodiscard]] ANYMUL_HD float largest_score(const Team& team) const {
    const auto larger = [](float a, float b) { return a > b ? a : b; };
    const int step = team.size * kRun;
    float largest = -bit_cast<float>(kFloatInfinity);
    // This pass alone waits for memory, so it keeps two runs on their way.
    ANYMUL_ROLLED
    for (int key = (row_.begin / kRun + team.lane) * kRun; key < row_.end; key += 2 * step) {
      float runs[2][kRun];
      load_whole_run(scores_ + key, runs[0]);
      load_whole_run(scores_ + (key + step < row_.end ? key + step : key), runs[1]);
      for (int turn = 0; turn < 2; ++turn) {
        block_.apply_mask(row_, key + turn * step, runs[turn],
                          [&](int /*index*/, float score, bool is_seen) {
                            if (is_seen) largest = larger(score, largest);
                          });
      }
    }
    return team.reduce(largest, larger);
  }

  /// Replaces scores by weights, and returns the probability of a weight of 1. Also finds the range
  /// of the first part, which saves reading the row once more.
  template <class Team>
  ANYMUL_HD float exponentiate(const Team& team, float largest, ValueRange& range) const {
    std::int64_t total = 0;
    ANYMUL_ROLLED
    for (int key = team.lane * kRun; key < block_.keys; key += team.size * kRun) {
      float run[kRun];
      float v_scales[kRun];
      load_whole_run(scores_ + key, run);
      load(pass_.v_scales, place_in_v(0, {key}), v_scales);
      float weights[kRun];
      block_.apply_mask(row_, key, run, [&](int i, float score, bool is_seen) {
        weights[i] = is_seen ? decay(score - largest) : kMasked;
      });
      store_whole_run(scores_ + key, weights);
      for (int i = 0; i < kRun; ++i) {
        total +=
            static_cast<std::int64_t>(rounded_product(weights[i] > 0 ? weights[i] : 0, kUnits));
        range.add(folded(weights[i], v_scales[i]));
      }
    }
    range = range_of_team(team, range);
    total = team.reduce(total, [](std::int64_t a, std::int64_t b) { return a + b; });
    return total == 0 ? 1 : kUnits / static_cast<float>(total);
  }

  template <class Team>
  [[nodiscard]] ANYMUL_HD ValueRange range_of(const Team& team, int part, int begin,
                                              int end) const {
    ValueRange range;
    ANYMUL_ROLLED
    for (int key = begin + team.lane * kRun; key < end; key += team.size * kRun) {
      const RunPlace keys{key, 1, run_length(end - key)};
      float weights[kRun];
      float v_scales[kRun];
      load(scores_, keys, weights);
      load(pass_.v_scales, place_in_v(part, keys), v_scales);
      for (int i = 0; i < kRun; ++i) range.add(folded(weights[i], v_scales[i]));
    }
    return range_of_team(team, range);
  }

  template <class Team>
  ANYMUL_HD void encode(const Team& team, int part, int span, float share,
                        const BlockScale& by) const {
    const SpanTerms& terms = pass_.terms;
    const int end = (span + 1) * pass_.span_keys;
    // Under a scale that is NaN, the codes do not matter.
    const Quantizer quantizer =
        pass_.coder.quantizer(kPlain && !is_nan(by.scale) ? by : BlockScale{});
    std::int64_t zero_point_sum = 0;
    ANYMUL_ROLLED
    for (int key = span * pass_.span_keys + team.lane * kRun; key < end; key += team.size * kRun) {
      const RunPlace keys{key, 1, kPlain ? kRun : run_length(end - key)};
      float weights[kRun];
      float run[kRun];
      std::int32_t zero_points[kRun] = {};
      load(scores_, keys, weights);
      load(pass_.v_scales, place_in_v(part, keys), run);
      if (terms.zero_point_sums != nullptr)
        load(pass_.v_zero_points, place_in_v(part, keys), zero_points);
      for (int i = 0; i < kRun; ++i) run[i] = rounded_product(folded(weights[i], run[i]), share);

      const auto [chunk, in_chunk] = block_.chunk.divide(key);
      const std::int64_t to =
          block_.chunk_index(row_, part, chunk) * block_.chunk.value() + in_chunk;
      std::int32_t found[kRun];
      if constexpr (kPlain) {
        std::uint8_t bytes[kRun];
        for (int i = 0; i < kRun; ++i)
          bytes[i] = static_cast<std::uint8_t>(found[i] = quantizer(run[i]));
        store_whole_run(static_cast<std::uint8_t*>(pass_.codes) + to, bytes);
      } else {
        pass_.coder.encode(by, run, found);
        for (int i = 0; i < kRun; ++i)
          found[i] = weights[i] == kMasked ? pass_.masked_code : found[i];
        store_codes(pass_.codes, pass_.code_dtype, {to, 1, keys.count}, found);
      }
      for (int i = 0; i < kRun; ++i) zero_point_sum += std::int64_t{found[i]} * zero_points[i];
    }
    const std::int64_t at = block_.span_index(row_, part, terms.spans) + span;
    if (team.lane == 0) terms.scales[at] = by.scale;
    if (terms.zero_point_sums == nullptr) return;
    zero_point_sum =
        team.reduce(zero_point_sum, [](std::int64_t a, std::int64_t b) { return a + b; });
    if (team.lane == 0) terms.zero_point_sums[at] = zero_point_sum;
  }

  const SoftmaxPass& pass_;
  const AttentionBlock& block_;
  AttentionBlock::Row row_;
  float* scores_;
};

template <class Team>
ANYMUL_HD void SoftmaxPass::operator()(const Team& team, int index) const {
  SoftmaxRow<false>(*this, index).run(team);
}

template <class Team>
ANYMUL_HD void PlainSoftmaxPass::operator()(const Team& team, int index) const {
  SoftmaxRow<true>(*this, index).run(team);
}

}  // namespace anymul
