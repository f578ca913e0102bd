// The CPU's side of the public Winograd transforms.
#include <algorithm>

#include "cpu/methods/winograd.hpp"
#include "cpu/simd/finish.hpp"
#include "cpu/threads.hpp"
#include "cpu/tiled/patch_reader.hpp"
#include "lowering/winograd/tiling.hpp"

namespace anymul::cpu {
namespace {

constexpr Index kStripColumns = 32;
constexpr Index kStripChannels = 64;

/// Calls `body(tile, square)` in parallel, for strips of squares that fit a thread's stack. A
/// tile's filters stand for `kStripChannels` of the `channels`, and `square` is the number of its
/// first.
template <class Body>
void for_each_strip(const Geometry& geometry, const winograd::Tiling& tiling, Index channels,
                    const Body& body) {
  parallel_for(tiling.images * tiling.rows, num_threads(), [&](Index line, int /*worker*/) {
    const Index row = line % tiling.rows * tiling.side;
    Tile tile{.images = {line / tiling.rows, 1},
              .rows = {row, std::min<Index>(tiling.side, geometry.rows.output - row)}};
    for (Index column = 0; column < geometry.columns.output; column += kStripColumns) {
      tile.columns = {column, std::min(kStripColumns, geometry.columns.output - column)};
      for (Index channel = 0; channel < channels; channel += kStripChannels) {
        tile.filters = {channel, std::min(kStripChannels, channels - channel)};
        body(tile, line * tiling.columns + column / tiling.side);
      }
    }
  });
}

void input(const Task& task, const winograd::Tiling& tiling, const void* x, float* v,
           Stream /*stream*/) {
  const Geometry& g = task.geometry;
  const PatchReader reader(task, DType::f32);
  const WinogradSteps steps(tiling.side);
  for_each_strip(g, tiling, g.channels, [&](const Tile& tile, Index square) {
    alignas(64) std::byte inputs[winograd::kSpan<4> * winograd::kSpan<kStripColumns> *
                                 kStripChannels * sizeof(float)];
    const Range channels = tile.filters;
    const Patch patch{inputs,
                      1,
                      {g.rows, tiling.side},
                      {g.columns, round_up(tile.columns.count, tiling.side)},
                      channels,
                      channels.count};
    reader.read({x}, tile, patch, channels.first * g.x.channel, g.x.channel, channels.count,
                inputs);
    steps.transform_input(tile, patch, v + square * g.channels + channels.first,
                          {tiling.tiles() * g.channels, g.channels});
  });
}

void filters(const Task& task, const winograd::Tiling& tiling, const void* w, float* u,
             Stream /*stream*/) {
  const Geometry& g = task.geometry;
  const WinogradSteps steps(tiling.side);
  parallel_for(
      ceil_div(g.filters, kStripChannels), num_threads(), [&](Index strip, int /*worker*/) {
        const Index first = strip * kStripChannels;
        steps.transform_filters(
            task, {w}, {0, {0, g.channels}, {first, std::min(kStripChannels, g.filters - first)}},
            u + first, {g.channels * g.filters, g.filters}, false);
      });
}

void output(const Task& task, const winograd::Tiling& tiling, const float* m,
            const Epilogue& epilogue, Stream /*stream*/) {
  const Geometry& g = task.geometry;
  const WinogradSteps steps(tiling.side);
  TileFinisher* finish_tile = tile_finisher();
  for_each_strip(g, tiling, g.filters, [&](const Tile& tile, Index square) {
    alignas(64) float outputs[4 * kStripColumns * kStripChannels] = {};
    const Sums sums{outputs, DType::f32, {kStripChannels, 1}};
    steps.transform_output(tile, m + square * g.filters + tile.filters.first,
                           {tiling.tiles() * g.filters, g.filters}, {0, tile.filters.count}, sums);
    finish_tile(epilogue, g, tile, sums);
  });
}

}  // namespace
}  // namespace anymul::cpu

const anymul::winograd::Stages& anymul::winograd::cpu_stages() {
  static constexpr Stages kStages{cpu::input, cpu::filters, cpu::output};
  return kStages;
}
