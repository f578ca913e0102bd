// Operands as words, lined up in the order of their steps.
#pragma once

#include <cstdint>

#include "accumulator/running_sums.hpp"
#include "core/divide.hpp"
#include "stepwise/words.hpp"

namespace anymul::stepwise {

/// The order of a sum's products: (c, r, s), or else one group of scales after another. Such a
/// group is a run of channels under one tap.
struct StepOrder {
  struct Place {
    int channel;
    int tap;
  };

  int channels = 0;
  FastDivisor taps;
  bool has_groups = false;
  int group_channels = 1;
  FastDivisor run_steps;  ///< of one run of channels, under all taps

  [[nodiscard]] ANYMUL_HD int depth() const { return channels * taps.value(); }
  /// Without groups of scales the whole sum is the only one.
  [[nodiscard]] ANYMUL_HD int groups() const {
    return has_groups ? ceil_div(channels, group_channels) * taps.value() : 1;
  }
  [[nodiscard]] ANYMUL_HD Place start_of(int group) const {
    const auto [run, tap] = taps.divide(group);
    return {run * group_channels, tap};
  }
  [[nodiscard]] ANYMUL_HD StepRange steps_of(int group) const {
    if (!has_groups) return {0, depth()};
    const auto [channel, tap] = start_of(group);
    const int first = channel * taps.value() + tap * length_from(channel);
    return {first, first + length_from(channel)};
  }
  [[nodiscard]] ANYMUL_HD Place place_of(int step) const {
    if (taps.value() == 1) return {step, 0};
    const auto [run, rest] = run_steps.divide(step);
    if (!has_groups) return {run, rest};
    const int length = length_from(run * group_channels);
    return {run * group_channels + rest % length, rest / length};
  }

  // After the row of each step, a panel has two for each group of scales.
  [[nodiscard]] ANYMUL_HD int scale_row(int group) const { return depth() + 2 * group; }
  [[nodiscard]] ANYMUL_HD int zero_point_row(int group) const { return scale_row(group) + 1; }
  [[nodiscard]] ANYMUL_HD int rows() const { return scale_row(has_groups ? groups() : 0); }

 private:
  [[nodiscard]] ANYMUL_HD int length_from(int channel) const {
    return channels - channel < group_channels ? channels - channel : group_channels;
  }
};

/// Words as [group][block of lines][row][line of the block]. A line is a pixel of x or a filter of
/// w, and those that fill up the last block are zero.
struct Panel {
  std::int64_t rows = 0;
  std::int64_t block_lines = 1;
  std::int64_t blocks = 0;

  [[nodiscard]] ANYMUL_HD std::int64_t lines() const { return blocks * block_lines; }
  /// Of the line's first row. The others follow `block_lines` apart.
  [[nodiscard]] ANYMUL_HD std::int64_t offset(std::int64_t group, std::int64_t line) const {
    const std::int64_t block = blocks == 1 ? 0 : line / block_lines;
    return (group * blocks + block) * rows * block_lines + line - block * block_lines;
  }
};

}  // namespace anymul::stepwise
