#include "cpu/tiled/tiling.hpp"

#include <algorithm>

namespace anymul::cpu {
namespace {

/// Tiles under a tall window are kept this narrow, so that patches overlap less.
constexpr Index kWidestTile = 64;

bool is_pointwise(const Axis& axis) {
  return axis.taps == 1 && axis.pad == 0 && axis.input == axis.output &&
         (axis.stride == 1 || axis.output == 1);
}

bool merge_into_columns(Task& task, Index size, Index ImageStrides::*outer) {
  Axis& columns = task.geometry.columns;
  bool is_even = true;
  const auto merge = [&](ImageStrides& strides) {
    if (columns.output == 1) strides.column = strides.*outer;
    is_even = is_even && (size == 1 || strides.*outer == strides.column * columns.output);
  };
  merge(task.geometry.x);
  for_each_image_strides(merge, task.epilogue);
  if (!is_even) return false;
  columns = {.input = columns.output * size, .output = columns.output * size};
  return true;
}

/// The size of the fewest equal pieces of at most `most`, in whole multiples.
Index even_piece(Index total, Index most, Index multiple = 1) {
  const Index pieces = ceil_div(total, std::max(most / multiple * multiple, multiple));
  return std::min(total, round_up(ceil_div(total, pieces), multiple));
}

}  // namespace

Task with_long_lines(Task task) {
  Geometry& geometry = task.geometry;
  if (is_pointwise(geometry.rows) && is_pointwise(geometry.columns) &&
      merge_into_columns(task, geometry.rows.output, &ImageStrides::row)) {
    geometry.rows = {};
    if (merge_into_columns(task, geometry.images, &ImageStrides::image)) geometry.images = 1;
  }
  return task;
}

Tiling::Tiling(const Task& task, const Method& method, Index most_pixels, Index most_filters)
    : geometry_(task.geometry),
      recipe_(method.recipe()),
      widens_(recipe_.sum == DType::i32 && !task.sums_fit_int32()),
      prepared_weights_(task.prepared_weights) {
  const Geometry& g = geometry_;
  const Index side = recipe_.side_multiple;
  const Index widest = g.rows.taps > 1 ? std::min(kWidestTile, most_pixels / side) : most_pixels;
  const Index columns = even_piece(g.columns.output, widest, side);
  const Index rows = even_piece(g.rows.output, most_pixels / round_up(columns, side), side);
  const Index images =
      even_piece(g.images, most_pixels / (round_up(rows, side) * round_up(columns, side)));
  const Index filters = even_piece(g.filters, most_filters, recipe_.panels.panel_filters);
  largest_ = {0, {0, images}, {0, rows}, {0, columns}, {0, filters}};
  tiles_per_group_ = ceil_div(g.images, images) * ceil_div(g.rows.output, rows) *
                     ceil_div(g.columns.output, columns) * ceil_div(g.filters, filters);

  const bool used_once = tiles_per_group_ == ceil_div(g.filters, filters);
  const bool too_large = static_cast<std::size_t>(recipe_.panels.bytes()) >
                         std::min(task.workspace_limit / 2, kLargestShare);
  if (!prepared_weights_ && (used_once || too_large)) {
    Panels& panels = step_panels_.emplace(recipe_.panels);
    panels.groups = 1;
    panels.channels = panels.chunk_channels;
    panels.filters = filters;
  }

  const auto reserve = [&](Index bytes) {
    const Index offset = workspace_.bytes;
    workspace_.bytes += round_up(bytes, 64);
    return offset;
  };
  const Patch largest_patch = patch(largest_, recipe_.panels.chunk(0));
  const Index sums = padded_pixels(largest_) * padded_filters(largest_);
  workspace_.windows = reserve(padded_pixels(largest_) * bytes_of(DType::i32));
  workspace_.patch = reserve(
      largest_patch.positions() * largest_patch.pitch * bytes_of(recipe_.element) + kSlackBytes);
  workspace_.sums = reserve(sums * bytes_of(recipe_.sum) + kSlackBytes);
  workspace_.wide_sums = reserve(widens_ ? sums * bytes_of(DType::i64) + kSlackBytes : 0);
  workspace_.weights = reserve(step_panels_ ? step_panels_->bytes() : 0);
  workspace_.scratch = reserve(method.scratch_bytes(largest_, largest_patch));
}

Tile Tiling::tile(Index index) const {
  const auto take = [&index](Index total, Index size) {
    const Index pieces = ceil_div(total, size);
    const Index first = index % pieces * size;
    index /= pieces;
    return Range{first, std::min(size, total - first)};
  };
  Tile tile;
  // Neighbours in time share what is dearer to fetch: cache lines of x, or else the weights.
  if (recipe_.input_stride) tile.filters = take(geometry_.filters, largest_.filters.count);
  tile.columns = take(geometry_.columns.output, largest_.columns.count);
  tile.rows = take(geometry_.rows.output, largest_.rows.count);
  tile.images = take(geometry_.images, largest_.images.count);
  if (!recipe_.input_stride) tile.filters = take(geometry_.filters, largest_.filters.count);
  tile.group = index;
  return tile;
}

Patch Tiling::patch(const Tile& tile, Range channels) const {
  return {.images = tile.images.count,
          .rows = {geometry_.rows, round_up(tile.rows.count, recipe_.side_multiple)},
          .columns = {geometry_.columns, round_up(tile.columns.count, recipe_.side_multiple)},
          .channels = channels,
          .pitch = recipe_.input_stride ? padded_filters(tile)
                                        : round_up(channels.count, recipe_.panels.word_channels)};
}

Index Tiling::padded_pixels(const Tile& tile) const {
  return round_up(tile.pixels(), recipe_.pixel_multiple);
}

Index Tiling::padded_filters(const Tile& tile) const {
  return round_up(tile.filters.count, recipe_.panels.lanes);
}

double Tiling::cycles(std::size_t cache_bytes) const {
  constexpr double kPerTile = 400;
  constexpr double kPerLine = 60;
  constexpr double kPerInput = 0.3;
  constexpr double kPerOutput = 0.6;
  constexpr double kPerPackedByte = 0.15;  // They go to memory and back.
  const Panels& panels = recipe_.panels;
  const Patch shape = patch(largest_, panels.chunk(0));
  const Index side = recipe_.side_multiple;
  const Index squares = largest_.images.count * ceil_div(largest_.rows.count, side) *
                        ceil_div(largest_.columns.count, side);
  const auto pixels = static_cast<double>(round_up(squares, recipe_.pixel_multiple) * side * side);
  const auto filters = static_cast<double>(padded_filters(largest_));
  const auto channels = static_cast<double>(panels.words(panels.channels) * panels.word_channels);
  const auto chunks = static_cast<double>(panels.chunks());
  const double weights = filters * channels * static_cast<double>(geometry_.taps());
  const double inputs =
      static_cast<double>(shape.positions()) * channels * (recipe_.input_stride ? filters : 1);
  const auto lines = static_cast<double>(shape.images * shape.rows.size() * shape.columns.runs);

  const double tile = kPerTile + weights * (pixels * recipe_.per_product + recipe_.per_weight) +
                      inputs * (kPerInput + recipe_.per_input) + chunks * lines * kPerLine +
                      pixels * filters * (kPerOutput + chunks * recipe_.per_sum);
  // The weights need room in the cache too.
  const double crowding = static_cast<double>(workspace_.bytes) / static_cast<double>(cache_bytes);
  const double computing =
      static_cast<double>(tiles()) * tile * (1 + 0.15 * std::clamp(crowding - 0.5, 0.0, 4.0));
  if (prepared_weights_) return computing;
  if (step_panels_)
    return computing + static_cast<double>(tiles()) * weights * recipe_.per_packed_weight;
  return computing + kPerPackedByte * static_cast<double>(panels.bytes()) +
         static_cast<double>(panels.groups * panels.filters * geometry_.depth()) *
             recipe_.per_packed_weight;
}

}  // namespace anymul::cpu
