// Writes an operand as a panel of words for the stepwise kernels.
#pragma once

#include <cstdint>

#include "core/geometry.hpp"
#include "passes/pass.hpp"
#include "passes/runs.hpp"
#include "stepwise/panel.hpp"

namespace anymul {

/// The operands of one sum. w comes as an x with an image for each filter, and one window on it.
struct Lines {
  Geometry geometry;
  stepwise::StepOrder order;
  FastDivisor column_taps;
  stepwise::WordReader reader;
  bool has_scales = false;
  bool has_zero_points = false;
  FastDivisor scale_channels;
  ImageStrides scale_strides;

  Source source;

  struct Operand {
    Pixel input;
    int channel;
    bool is_inside;
    std::int64_t offset;
  };

  [[nodiscard]] ANYMUL_HD Operand locate(const Pixel& line, int step) const {
    const auto [channel, tap] = order.place_of(step);
    const Pixel input = under(line, tap);
    return {input, channel,
            geometry.rows.inside(input.row) && geometry.columns.inside(input.column),
            offset_of(geometry, geometry.x, input) + channel * geometry.x.channel};
  }

  [[nodiscard]] ANYMUL_HD stepwise::Word word(const Pixel& line, int step) const {
    const Operand operand = locate(line, step);
    if (!operand.is_inside) return reader.padding(source);
    return reader.read(source, operand.offset,
                       reader.is_integer ? 0 : zero_point(operand.input, operand.channel));
  }

  /// Of a panel, which may be past the steps.
  [[nodiscard]] ANYMUL_HD stepwise::Word row(const Pixel& line, int index) const {
    const int extra = index - order.depth();
    if (extra < 0) return word(line, index);
    const auto [channel, tap] = order.start_of(extra / 2);
    const Pixel input = under(line, tap);
    if (extra % 2 == 1) return bit_cast<stepwise::Word>(zero_point(input, channel));
    return bit_cast<stepwise::Word>(has_scales ? source.scales.scales[scale_at(input, channel)]
                                               : 1.0F);
  }

 private:
  [[nodiscard]] ANYMUL_HD Pixel under(const Pixel& line, int tap) const {
    const auto [row, column] = column_taps.divide(tap);
    return {line.group, line.image, geometry.rows.source(line.row, row),
            geometry.columns.source(line.column, column)};
  }
  [[nodiscard]] ANYMUL_HD std::int64_t scale_at(const Pixel& input, int channel) const {
    return offset_of(geometry, scale_strides, input) +
           scale_channels.divide(channel).quotient * scale_strides.channel;
  }
  [[nodiscard]] ANYMUL_HD std::int32_t zero_point(const Pixel& input, int channel) const {
    return has_zero_points ? source.scales.zero_points[scale_at(input, channel)] : 0;
  }
};

/// A thread takes a run of rows of one line.
struct LineUpPass {
  Teams teams;
  Lines lines;
  stepwise::Panel panel;
  FastDivisor panel_lines;
  FastDivisor row_runs;
  stepwise::Word* words = nullptr;

  template <class Team>
  ANYMUL_HD void operator()(const Team& /*team*/, int index) const {
    const auto [position, line] = panel_lines.divide(index);
    const auto [group, run] = row_runs.divide(position);
    const bool exists = line < lines.geometry.pixels();
    const Pixel pixel = pixel_at(lines.geometry, group, line);
    stepwise::Word* to = words + panel.offset(group, line);
    ANYMUL_ROLLED
    for (int row = run * kRun; row < (run + 1) * kRun && row < panel.rows; ++row) {
      to[row * panel.block_lines] = exists ? lines.row(pixel, row) : 0;
    }
  }
};

}  // namespace anymul
