// Finds the scale of each block of values, and writes their codes.
#pragma once

#include <cstdint>

#include "arithmetic/operand.hpp"
#include "arithmetic/scaling.hpp"
#include "passes/nest.hpp"
#include "passes/pass.hpp"
#include "passes/runs.hpp"

namespace anymul {

template <class Team>
ANYMUL_HD ValueRange range_of_team(const Team& team, const ValueRange& own) {
  return team.reduce(own, [](ValueRange range, const ValueRange& other) {
    range.add(other);
    return range;
  });
}

/// A team takes a block. Where blocks are few and large, several teams take a part each, and the
/// pass runs twice.
struct QuantizePass {
  enum Role : std::uint8_t { kValues, kCodes, kScale, kChannel, kRoles };
  enum class Stage : std::uint8_t { whole, measure_parts, encode_parts };
  /// The last two are floats: the codes less their zero point, and what the codes stand for.
  enum class Output : std::uint8_t { codes, elements, values };
  using Loops = Nest<kRoles>;

  Teams teams;
  Loops blocks;
  Loops runs;  ///< of one block
  FastDivisor block_count;
  int parts = 1;
  int runs_per_part = 0;
  Stage stage = Stage::whole;
  std::int64_t channels = 0;
  std::int64_t block_channels = 0;
  std::int64_t value_stride = 1;  ///< along the channels
  std::int64_t code_stride = 1;
  DType value_dtype = DType::f32;
  DType code_dtype = DType::u8;
  Output output = Output::codes;
  BlockCoder coder;

  const void* values = nullptr;
  BlockScale fixed;
  ScaleAddresses given;  ///< single values that take the place of `fixed`
  // Each of these may be null.
  void* codes = nullptr;
  float* scales = nullptr;
  std::int32_t* zero_points = nullptr;
  ValueRange* part_ranges = nullptr;

  template <class Team>
  ANYMUL_HD void operator()(const Team& team, int index) const {
    const auto [part, block] = block_count.divide(index);
    const Loops::Offsets origin = blocks.at(block);
    ValueRange range;
    if (stage == Stage::encode_parts) {
      for (int other = team.lane; other < parts; other += team.size) {
        range.add(part_ranges[other * block_count.value() + block]);
      }
    } else if (coder.looks_at_values()) {
      for_each_run(team, origin, part, [&](const float(&run)[kRun], const RunPlace& /*to*/) {
        for (const float value : run) range.add(value);
      });
    }
    range = range_of_team(team, range);
    if (stage == Stage::measure_parts) {
      if (team.lane == 0) part_ranges[index] = range;
      return;
    }

    const BlockScale by =
        coder.scale_of(range, {given.scales ? *given.scales : fixed.scale,
                               given.zero_points ? *given.zero_points : fixed.zero_point,
                               given.tensor_scale ? *given.tensor_scale : 1});
    if (part == 0 && team.lane == 0) {
      if (scales != nullptr) scales[origin[kScale]] = by.scale;
      if (zero_points != nullptr) zero_points[origin[kScale]] = by.zero_point;
    }
    if (codes == nullptr) return;
    for_each_run(team, origin, part, [&](float(&run)[kRun], const RunPlace& to) {
      std::int32_t found[kRun];
      coder.encode(by, run, found);
      if (output == Output::codes) return store_codes(codes, code_dtype, to, found);
      const BlockScale back = output == Output::values ? by : BlockScale{1, by.zero_point};
      for (int i = 0; i < kRun; ++i) run[i] = coder.value(found[i], back);
      store_floats(codes, code_dtype, to, run);
    });
  }

 private:
  template <class Team, class Visit>
  ANYMUL_HD void for_each_run(const Team& team, const Loops::Offsets& origin, int part,
                              const Visit& visit) const {
    const std::int64_t block_end = origin[kChannel] + block_channels;
    const std::int64_t end = block_end < channels ? block_end : channels;
    const int first = part * runs_per_part;
    const int last = runs.count() - first < runs_per_part ? runs.count() : first + runs_per_part;
    ANYMUL_ROLLED
    for (int index = first + team.lane; index < last; index += team.size) {
      const Loops::Offsets at = runs.at(index, origin);
      if (at[kChannel] >= end) continue;
      const int count = run_length(end - at[kChannel]);
      float run[kRun];
      load_floats(values, value_dtype, {at[kValues], value_stride, count}, run);
      visit(run, RunPlace{at[kCodes], code_stride, count});
    }
  }
};

}  // namespace anymul
