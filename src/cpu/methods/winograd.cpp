#include "cpu/methods/winograd.hpp"

#include <algorithm>

#include "cpu/methods/methods.hpp"
#include "cpu/simd/dot_products.hpp"
#include "cpu/tiled/reader.hpp"
#include "lowering/winograd/arithmetic.hpp"

namespace anymul::cpu {

using winograd::kTaps;

void WinogradSteps::transform_input(const Tile& tile, const Patch& patch, float* v,
                                    Strides strides) const {
  const Strides steps{patch.columns.size() * patch.pitch, patch.pitch};
  for (Index image = 0; image < tile.images.count; ++image) {
    for (Index row = 0; row < tile.rows.count; row += side_) {
      const float* line = reinterpret_cast<const float*>(patch.data) +
                          (image * patch.rows.size() + row) * steps.row;
      for (Index column = 0; column < tile.columns.count; column += side_, v += strides.column) {
        kernels_.input(line + column * steps.column, steps, patch.channels.count, v, strides.row);
      }
    }
  }
}

void WinogradSteps::transform_filters(const Task& task, const Source& w, const Panel& panel,
                                      float* u, Strides strides, bool padded) const {
  const auto& [group, channels, filters] = panel;
  constexpr Index kPieceChannels = 8;
  constexpr Index kPitch = 64;
  const FilterStrides& steps = task.geometry.w;
  const Reader reader(task.datapath.w, DType::f32);
  float taps[kTaps * kTaps][kPieceChannels][kPitch] = {};
  for (Index channel = 0; channel < channels.count; channel += kPieceChannels) {
    const Index count = std::min(kPieceChannels, channels.count - channel);
    const Index first = steps.origin + task.geometry.offset(steps.group, group) +
                        (channels.first + channel) * steps.channel + filters.first * steps.filter;
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      reader.read(w, first + tap / kTaps * steps.row + tap % kTaps * steps.column,
                  {steps.channel, steps.filter}, {count, filters.count}, taps[tap], kPitch);
    }
    for (Index i = 0; i < count; ++i) {
      kernels_.filters(&taps[0][i][0], kPieceChannels * kPitch,
                       padded ? strides.column : filters.count, u + (channel + i) * strides.column,
                       strides.row);
    }
  }
}

void WinogradSteps::transform_output(const Tile& tile, const float* m, Strides strides,
                                     Range filters, const Sums& sums) const {
  const Strides steps{tile.columns.count * sums.strides.row, sums.strides.row};
  for (Index image = 0; image < tile.images.count; ++image) {
    for (Index row = 0; row < tile.rows.count; row += side_) {
      float* line = static_cast<float*>(sums.data) + (image * tile.rows.count + row) * steps.row +
                    filters.first;
      for (Index column = 0; column < tile.columns.count; column += side_, m += strides.column) {
        kernels_.output(m, strides.row, filters.count, line + column * steps.column, steps,
                        {tile.rows.count - row, tile.columns.count - column});
      }
    }
  }
}

namespace {

/// A tile's inputs are transformed once. Then each panel of filters takes its matrix products and
/// its output transform while they are still in the cache.
class Winograd final : public Method {
 public:
  Winograd(const Task& task, int side)
      : Method(task), steps_(side), kernel_(dot_kernels().products.f32) {
    constexpr Index kChunkChannels = 128;
    Panels& panels = recipe_.panels;
    panels.taps = Index{side + kTaps - 1} * (side + kTaps - 1);
    panels.lanes = kernel_.lanes;
    panels.panel_filters = kernel_.panel_filters;
    limit_chunks(kChunkChannels);
    recipe_.weight_format = side == 2 ? "winograd-2x2" : "winograd";
    recipe_.pixel_multiple = kDotPixels;
    recipe_.side_multiple = side;

    const double growth = static_cast<double>(panels.taps) / (kTaps * kTaps);
    const double transform = (side == 2 ? 14.0 : 10.0) / static_cast<double>(kernel_.lanes);
    recipe_.per_product = 1.1 * kernel_.cycles_per_product * growth / (side * side);
    recipe_.per_weight = 0.2 * growth;
    recipe_.per_input =
        transform +
        (panels.channels % kernel_.lanes == 0 ? 0 : 100.0 / static_cast<double>(panels.channels));
    recipe_.per_packed_weight = 1 + 0.5 * growth;
    recipe_.per_sum = 1.5 * transform;
  }

  [[nodiscard]] Index scratch_bytes(const Tile& tile, const Patch& patch) const override {
    const Index rows = padded_squares(tile);
    const Index planes = plane(rows, patch.pitch) + plane(rows, kernel_.panel_filters);
    return (recipe_.panels.taps * planes + rows) * bytes_of(DType::f32);
  }

  void pack(const Task& task, const Source& w, const Panel& panel, std::byte* packed,
            Panels::Place place) const override {
    const Index width = round_up(panel.filters.count, kernel_.lanes);
    steps_.transform_filters(task, w, panel, reinterpret_cast<float*>(packed + place.words),
                             {panel.channels.count * width, width}, true);
  }

  void accumulate(const Step& step) const override {
    const Index points = recipe_.panels.taps;
    const Index channels = step.patch.pitch;
    const Index squares = steps_.squares(step.tile);
    const Index rows = padded_squares(step.tile);
    const Strides v_strides{plane(rows, channels), channels};
    const Strides m_strides{plane(rows, kernel_.panel_filters), kernel_.panel_filters};
    auto* v = reinterpret_cast<float*>(step.scratch);
    float* m = v + points * v_strides.row;
    auto* windows = reinterpret_cast<std::int32_t*>(m + points * m_strides.row);
    for (Index i = 0; i < rows; ++i)
      windows[i] = static_cast<std::int32_t>(std::min(i, squares - 1));

    steps_.transform_input(step.tile, step.patch, v, v_strides);
    const auto* u = reinterpret_cast<const float*>(step.panels());
    for (Index filter = 0; filter < step.tile.filters.count; filter += kernel_.panel_filters) {
      const Index width = round_up(
          std::min(kernel_.panel_filters, step.tile.filters.count - filter), kernel_.lanes);
      for (Index point = 0; point < points; ++point, u += channels * width) {
        kernel_.run({.x = v + point * v_strides.row,
                     .windows = windows,
                     .pitch = channels,
                     .pixels = squares,
                     .runs = {.length = channels},
                     .w = u,
                     .filters = width,
                     .sums = m + point * m_strides.row,
                     .sums_pitch = m_strides.column,
                     .overwrite = true,
                     .next_w = u + channels * width});
      }
      steps_.transform_output(step.tile, m, m_strides, {filter, width}, step.sums);
    }
  }

 private:
  [[nodiscard]] Index padded_squares(const Tile& tile) const {
    return round_up(steps_.squares(tile), kDotPixels);
  }
  /// An odd number of cache lines, so that a square's points fall into different cache sets.
  static Index plane(Index rows, Index width) { return round_up(rows * width, 32) + 16; }

  WinogradSteps steps_;
  DotKernel kernel_;
};

}  // namespace

std::unique_ptr<Method> make_winograd(const Task& task, int side) {
  return std::make_unique<Winograd>(task, side);
}

}  // namespace anymul::cpu
