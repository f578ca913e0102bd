// From the sums of probabilities times values to attention's output.
//
// A masked key has the probability code 0, and a circuit's T(0, w) need not be 0. The product ran
// over those keys too, so what they added is taken out again here, exactly.
#pragma once

#include <cstdint>

#include "passes/attention_block.hpp"
#include "passes/softmax.hpp"

namespace anymul {

/// Running sums of T(0, v) along the keys, for each line of v's codes: a head's channel.
struct ZeroProducts {
  const std::int64_t* table = nullptr;  ///< by the code's low bits; null if all are 0
  std::int32_t code_mask = 0;
  const void* codes = nullptr;  ///< as [line][key]
  DType code_dtype = DType::u8;
  std::int64_t keys = 0;
  std::int64_t* sums = nullptr;  ///< before each run of keys, and after the last

  [[nodiscard]] ANYMUL_HD std::int64_t sums_per_line() const { return keys / kRun + 1; }

  /// Of the `count` keys from `key` on.
  [[nodiscard]] ANYMUL_HD std::int64_t of_run(std::int64_t line, std::int64_t key,
                                              int count) const {
    std::int32_t run[kRun];
    load_codes(codes, code_dtype, {line * keys + key, 1, count}, run);
    std::int64_t sum = 0;
    for (int i = 0; i < kRun; ++i) sum += i < count ? table[run[i] & code_mask] : 0;
    return sum;
  }
  [[nodiscard]] ANYMUL_HD std::int64_t before(std::int64_t line, std::int64_t key) const {
    const auto rest = static_cast<int>(key % kRun);
    return sums[line * sums_per_line() + key / kRun] + of_run(line, key - rest, rest);
  }
};

/// Fills `ZeroProducts::sums`. A thread takes a line.
struct PrefixPass {
  Teams teams;
  ZeroProducts products;

  template <class Team>
  ANYMUL_HD void operator()(const Team& /*team*/, int line) const {
    std::int64_t* sums = products.sums + line * products.sums_per_line();
    std::int64_t sum = *sums = 0;
    for (std::int64_t key = 0; key < products.keys; key += kRun) {
      *++sums = sum += products.of_run(line, key, kRun);
    }
  }
};

/// A thread takes a run of channels of one row.
struct MixPass {
  Teams teams;
  AttentionBlock block;
  FastDivisor runs;  ///< of a row
  FastDivisor part_runs;
  SpanTerms terms;
  ZeroProducts zero_products;

  const void* sums = nullptr;  ///< by `chunk_index` and channel
  DType sum_dtype = DType::i32;
  bool sums_are_scaled = false;  ///< a float product applies the scales of groups itself
  // The scale that all of v shares: the product of these two.
  float v_scale = 1;
  const float* found_v_scale = nullptr;
  void* out = nullptr;
  DType out_dtype = DType::f32;
  HeadStrides out_strides;

  template <class Team>
  ANYMUL_HD void operator()(const Team& /*team*/, int index) const {
    const auto [position, run] = runs.divide(index);
    const auto [part, run_in_part] = part_runs.divide(run);
    const AttentionBlock::Row row = block.row(position);
    const int in_part = run_in_part * kRun;
    const int channel = part * block.part_channels + in_part;
    const int count = run_length(block.part_channels - in_part);
    const auto place = [&, part = part](int chunk) {
      return RunPlace{block.chunk_index(row, part, chunk) * block.part_channels + in_part, 1,
                      count};
    };
    const std::int64_t first_span = block.span_index(row, part, terms.spans);

    float values[kRun] = {};
    if (sum_dtype == DType::f32) {
      load_run(static_cast<const float*>(sums), place(0), values);
      scale(values, sums_are_scaled ? 1 : terms.scales[first_span]);
    }
    const int chunks = block.chunks / terms.spans;
    const int keys = block.keys / terms.spans;
    for (int span = 0; sum_dtype != DType::f32 && span < terms.spans; ++span) {
      std::int64_t totals[kRun];
      for (std::int64_t& total : totals)
        total = terms.zero_point_sums ? -terms.zero_point_sums[first_span + span] : 0;
      for (int chunk = span * chunks; chunk < (span + 1) * chunks; ++chunk) {
        std::int64_t own[kRun];
        if (sum_dtype == DType::i32) {
          load_run(static_cast<const std::int32_t*>(sums), place(chunk), own);
        } else {
          load_run(static_cast<const std::int64_t*>(sums), place(chunk), own);
        }
        for (int i = 0; i < kRun; ++i) totals[i] += own[i];
      }
      ANYMUL_ROLLED
      for (int one = 0; zero_products.table != nullptr && one < count; ++one) {
        const std::int64_t masked =
            masked_products(row, channel + one, span * keys, (span + 1) * keys);
        // Indexing by `one` would move a kernel's totals out of its registers.
        for (int i = 0; i < kRun; ++i) totals[i] -= i == one ? masked : 0;
      }
      for (int i = 0; i < kRun; ++i)
        values[i] +=
            rounded_product(static_cast<float>(totals[i]), terms.scales[first_span + span]);
    }
    if (terms.row_scales != nullptr)
      scale(values, terms.row_scales[block.span_index(row, part, 1)]);
    scale(values, found_v_scale != nullptr ? *found_v_scale : v_scale);
    store_floats(out, out_dtype,
                 {row.offset(out_strides) + channel * out_strides.last, out_strides.last, count},
                 values);
  }

 private:
  static ANYMUL_HD void scale(float (&values)[kRun], float factor) {
    for (float& value : values) value = rounded_product(value, factor);
  }

  /// Of the keys from `begin` to `end`: all their products with 0, less those of the keys seen.
  [[nodiscard]] ANYMUL_HD std::int64_t masked_products(const AttentionBlock::Row& row, int channel,
                                                       int begin, int end) const {
    const std::int64_t line =
        (std::int64_t{block.first_head} + row.head) * block.parts * block.part_channels + channel;
    const auto between = [&](int first, int last) {
      if (first >= last) return std::int64_t{0};
      return zero_products.before(line, block.first_key + last) -
             zero_products.before(line, block.first_key + first);
    };
    const int first = row.begin > begin ? row.begin : begin;
    const int last = row.end < end ? row.end : end;
    std::int64_t sum = between(begin, end);
    // A stretch of keys that are seen ends at each masked one.
    int stretch = first;
    for (int key = first; block.mask != nullptr && key < last; key += kRun) {
      float unused[kRun];
      const int count = run_length(last - key);
      const unsigned masked = ~block.seen(row, key, unused) & ((1U << count) - 1);
      ANYMUL_ROLLED
      for (int i = 0; masked >> i != 0; ++i) {
        if ((masked >> i & 1) == 0) continue;
        sum -= between(stretch, key + i);
        stretch = key + i + 1;
      }
    }
    return sum - between(stretch, last);
  }
};

}  // namespace anymul
