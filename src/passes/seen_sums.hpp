// Attention's p @ v under an accumulator, in which a masked key takes no step.
#pragma once

#include <cstdint>

#include "accumulator/running_sums.hpp"
#include "passes/attention_block.hpp"
#include "passes/pass.hpp"
#include "stepwise/words.hpp"

namespace anymul {

/// A team takes a row. It lists the keys that are seen, and then each thread takes some channels.
/// A chunk of the block is a span of keys that shares a scale.
struct SeenSumsPass {
  static constexpr int kLanes = kOnDevice ? 2 : 8;

  Teams teams;
  AttentionBlock block;
  bool is_integer = false;
  StepRule rule;
  stepwise::WordProducts products;
  stepwise::WordReader p_reader;
  stepwise::WordReader v_reader;

  Source p;  ///< by `chunk_index` and key
  Source v;  ///< as [head][channel][key], from the block's first head and key
  int spans = 1;
  const float* span_scales = nullptr;  ///< null unless a float sum must apply them
  std::int32_t* keys = nullptr;        ///< room for `block.keys` for each row
  void* sums = nullptr;                ///< int64 by `chunk_index`, or fp32 by that of chunk 0

  template <class Team>
  ANYMUL_HD void operator()(const Team& team, int index) const {
    const AttentionBlock::Row row = block.row(index);
    std::int32_t* seen = keys + std::int64_t{index} * block.keys;
    const int count =
        team.reduce(team.lane == 0 ? list(row, seen) : 0, [](int a, int b) { return a + b; });
    const int runs = ceil_div(block.part_channels, kLanes);
    ANYMUL_ROLLED
    for (int run = team.lane; run < block.parts * runs; run += team.size) {
      const Channels channels{row, run / runs, run % runs * kLanes};
      is_integer ? add<std::int64_t>(channels, seen, count) : add<double>(channels, seen, count);
    }
  }

 private:
  struct Channels {
    const AttentionBlock::Row& row;
    int part;
    int first;
  };

  ANYMUL_HD int list(const AttentionBlock::Row& row, std::int32_t* seen) const {
    int count = 0;
    ANYMUL_ROLLED
    for (int key = row.begin; key < row.end; key += kRun) {
      float unused[kRun];
      const unsigned bits = block.seen(row, key, unused);
      for (int i = 0; i < kRun; ++i) {
        if ((bits >> i & 1) != 0) seen[count++] = key + i;
      }
    }
    return count;
  }

  template <class Sum>
  ANYMUL_HD void add(const Channels& channels, const std::int32_t* seen, int count) const {
    using Total = typename RunningSums<Sum, kLanes>::Total;
    const AttentionBlock::Row& row = channels.row;
    const int lanes = block.part_channels - channels.first;
    const std::int64_t line =
        (std::int64_t{row.head} * block.parts + channels.part) * block.part_channels +
        channels.first;
    const auto load = [&](std::int64_t step, stepwise::Word& x, stepwise::Word(&w)[kLanes]) {
      const int key = seen[step];
      const auto [chunk, in_chunk] = block.chunk.divide(key);
      x = p_reader.read(
          p, block.chunk_index(row, channels.part, chunk) * block.chunk.value() + in_chunk, 0);
      for (int lane = 0; lane < kLanes; ++lane) {
        w[lane] = v_reader.read(v, (line + (lane < lanes ? lane : 0)) * block.padded_keys + key, 0);
      }
    };

    RunningSums<Sum, kLanes> running(rule, 0);
    float scaled[kLanes] = {};
    StepRange steps{0, 0};
    ANYMUL_ROLLED
    for (int span = 0; span < spans; ++span, steps.first = steps.end) {
      while (steps.end < count && seen[steps.end] < (span + 1) * (block.keys / spans)) ++steps.end;
      Total totals[kLanes];
      running.add_up(
          stepwise::WordTerms<kLanes, decltype(load), stepwise::WordProducts>{load, products},
          steps, totals);
      Total* to =
          static_cast<Total*>(sums) + channels.first +
          block.chunk_index(row, channels.part, is_integer ? span : 0) * block.part_channels;
      for (int lane = 0; lane < kLanes; ++lane) {
        if constexpr (!std::is_integral_v<Sum>) {
          const float scale =
              span_scales ? span_scales[block.span_index(row, channels.part, spans) + span] : 1;
          totals[lane] = scaled[lane] = with_group(scaled[lane], totals[lane], scale, 1);
        }
        if (lane < lanes) to[lane] = totals[lane];
      }
    }
  }
};

}  // namespace anymul
