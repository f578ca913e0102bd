// What attention's passes know of one block of queries, and of the keys that it may see.
#pragma once

#include <cstdint>

#include "core/divide.hpp"
#include "core/geometry.hpp"
#include "passes/runs.hpp"

namespace anymul {

/// Of a tensor with the axes (batch, head of q, query, anything).
struct HeadStrides {
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t query = 0;
  std::int64_t last = 0;
};

/// Here a head is one of k's, counted through the batch. Its rows are the block's queries, each
/// with all the heads of q that share it. Keys count from the block's first.
struct AttentionBlock {
  /// -10,000, the mildest term that is in use as a mask, rounded to bf16.
  static constexpr float kMaskingTerm = -9984;

  struct Row {
    int head;  ///< within the block
    int index;
    std::int64_t batch;
    std::int64_t q_head;
    std::int64_t query;
    int begin;  ///< the keys that its position lets it see
    int end;

    [[nodiscard]] ANYMUL_HD std::int64_t offset(const HeadStrides& strides) const {
      return batch * strides.batch + q_head * strides.head + query * strides.query;
    }
  };

  int first_head = 0;
  int heads = 0;
  std::int64_t first_query = 0;
  FastDivisor rows;
  std::int64_t first_key = 0;
  int keys = 0;  ///< with any that only round the count up
  /// Each chunk of keys has sums of its own.
  FastDivisor chunk;
  int chunks = 1;

  FastDivisor heads_per_batch;
  FastDivisor sharing_heads;
  std::int64_t real_keys = 0;
  std::int64_t padded_keys = 0;  ///< of all blocks
  /// Query i sees the keys from i + nearest up to, but not including, i + farthest.
  std::int64_t nearest = 0;
  std::int64_t farthest = 0;
  /// v's channels come in parts, each with its own scales, and so with its own probabilities.
  int parts = 1;
  int part_channels = 0;

  const void* mask = nullptr;
  DType mask_dtype = DType::u8;
  HeadStrides mask_strides;

  [[nodiscard]] ANYMUL_HD Row row(int index) const {
    const auto [head, in_head] = rows.divide(index);
    const auto [in_block, sharing] = sharing_heads.divide(in_head);
    const auto [batch, in_batch] = heads_per_batch.divide(first_head + head);
    const std::int64_t query = first_query + in_block;
    const auto own = [&](std::int64_t key) {
      key = (key < real_keys ? key : real_keys) - first_key;
      return static_cast<int>(key < 0 ? 0 : key < keys ? key : keys);
    };
    return {head,
            in_head,
            batch,
            std::int64_t{in_batch} * sharing_heads.value() + sharing,
            query,
            own(query + nearest),
            own(query + farthest)};
  }

  /// What the mask adds to a run of scores from `key` on. Returns a bit for each key that is seen.
  ANYMUL_HD unsigned seen(const Row& row, int key, float (&terms)[kRun]) const {
    for (float& term : terms) term = 0;
    if (key >= row.end || key + kRun <= row.begin) return 0;
    const int count = run_length(row.end - key);
    unsigned bits = ((1U << count) - 1) & ~0U << (row.begin > key ? row.begin - key : 0);
    if (mask == nullptr) return bits;
    const RunPlace place{row.offset(mask_strides) + (first_key + key) * mask_strides.last,
                         mask_strides.last, count};
    if (mask_dtype == DType::u8) {
      std::int32_t flags[kRun];
      load_run(static_cast<const std::uint8_t*>(mask), place, flags);
      for (int i = 0; i < kRun; ++i) bits &= flags[i] == 0 ? ~(1U << i) : ~0U;
    } else {
      load_floats(mask, mask_dtype, place, terms);
      for (int i = 0; i < kRun; ++i) bits &= terms[i] <= kMaskingTerm ? ~(1U << i) : ~0U;
    }
    return bits;
  }

  /// Calls `visit(index, score with the mask's term, whether its key is seen)` for a run of scores.
  template <class Visit>
  ANYMUL_HD void apply_mask(const Row& row, int key, const float (&scores)[kRun],
                            const Visit& visit) const {
    if (mask == nullptr && key >= row.begin && key + kRun <= row.end) {
      for (int i = 0; i < kRun; ++i) visit(i, scores[i], true);
      return;
    }
    float terms[kRun];
    const unsigned bits = seen(row, key, terms);
    for (int i = 0; i < kRun; ++i) visit(i, scores[i] + terms[i], (bits >> i & 1) != 0);
  }

  /// The index of a row's chunk, as [head][part][chunk][row].
  [[nodiscard]] ANYMUL_HD std::int64_t chunk_index(const Row& row, int part, int index) const {
    return ((std::int64_t{row.head} * parts + part) * chunks + index) * rows.value() + row.index;
  }
  /// That of a span of keys that shares a scale, as [head][part][row][span].
  [[nodiscard]] ANYMUL_HD std::int64_t span_index(const Row& row, int part, int spans) const {
    return ((std::int64_t{row.head} * parts + part) * rows.value() + row.index) * spans;
  }
};

}  // namespace anymul
