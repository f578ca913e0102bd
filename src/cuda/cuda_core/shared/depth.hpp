// Steps through the products of one sum, several at a time, with no division.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "core/geometry.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// One product of a sum.
struct Tap {
  std::int64_t channel = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
};

enum class DepthOrder : std::uint8_t {
  channel_row_column,  ///< the order of the definition
  row_column_channel,
};

/// The order that follows x in memory, if the task leaves a choice.
inline DepthOrder depth_order(const Task& task) {
  const ImageStrides& x = task.geometry.x;
  return task.precision() != Precision::ordered && std::abs(x.channel) < std::abs(x.column)
             ? DepthOrder::row_column_channel
             : DepthOrder::channel_row_column;
}

class DepthWalk {
 public:
  /// `advance` will move on by `step` products.
  DepthWalk(const Geometry& geometry, DepthOrder order, std::int64_t step)
      : order_(order),
        // An empty sum is never walked, but must not divide by zero.
        sizes_(geometry.depth() == 0
                   ? Tap{1, 1, 1}
                   : Tap{geometry.channels, geometry.rows.taps, geometry.columns.taps}),
        step_(at(step)) {}

  /// Past the last product the outermost index goes on growing.
  [[nodiscard]] ANYMUL_HD Tap at(std::int64_t index) const {
    if (order_ == DepthOrder::channel_row_column) {
      const std::int64_t line = index / sizes_.column;
      return {line / sizes_.row, line % sizes_.row, index % sizes_.column};
    }
    const std::int64_t tap = index / sizes_.channel;
    return {index % sizes_.channel, tap / sizes_.column, tap % sizes_.column};
  }

  ANYMUL_HD void advance(Tap& tap) const {
    tap.channel += step_.channel;
    tap.row += step_.row;
    tap.column += step_.column;
    if (order_ == DepthOrder::channel_row_column) {
      carry(tap.column, sizes_.column, tap.row);
      carry(tap.row, sizes_.row, tap.channel);
    } else {
      carry(tap.channel, sizes_.channel, tap.column);
      carry(tap.column, sizes_.column, tap.row);
    }
  }

 private:
  ANYMUL_HD static void carry(std::int64_t& digit, std::int64_t size, std::int64_t& next) {
    if (digit >= size) {
      digit -= size;
      ++next;
    }
  }

  DepthOrder order_;
  Tap sizes_;
  Tap step_;
};

ANYMUL_HD std::int64_t offset_of(const FilterStrides& w, const Tap& tap) {
  return w.origin + tap.channel * w.channel + tap.row * w.row + tap.column * w.column;
}

/// The part of x that one output reads.
struct InputWindow {
  std::int64_t origin;  ///< of the first tap, which may lie in the padding
  std::int64_t row;
  std::int64_t column;

  ANYMUL_HD static InputWindow under(const Geometry& geometry, const Pixel& output) {
    const Pixel first{output.group, output.image, geometry.rows.source(output.row, 0),
                      geometry.columns.source(output.column, 0)};
    return {offset_of(geometry, geometry.x, first), first.row, first.column};
  }

  [[nodiscard]] ANYMUL_HD std::int64_t offset(const Geometry& geometry, const Tap& tap) const {
    return origin +
           (tap.channel * geometry.x.channel + tap.row * (geometry.rows.dilation * geometry.x.row) +
            tap.column * (geometry.columns.dilation * geometry.x.column));
  }

  [[nodiscard]] ANYMUL_HD bool inside(const Geometry& geometry, const Tap& tap) const {
    return geometry.rows.inside(row + tap.row * geometry.rows.dilation) &&
           geometry.columns.inside(column + tap.column * geometry.columns.dilation);
  }
};

}  // namespace anymul::gpu
