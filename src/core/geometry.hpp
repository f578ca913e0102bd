// The one shape that every solver sees: a grouped convolution with free strides.
//
// A matrix product is its special case with a 1x1 kernel. Rows are pixels, the inner dimension is
// the channels, columns are filters, and batch axes along which w changes are groups.
#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace anymul {

/// A matrix product's batch axes do not always merge into one.
inline constexpr int kGroupAxes = 3;

struct GroupStrides {
  std::int64_t along[kGroupAxes] = {};
};

/// Of x, of the output, and of anything in the output's shape. In elements.
struct ImageStrides {
  GroupStrides group;
  std::int64_t image = 0;
  std::int64_t channel = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
};

/// True convolution has negative `row` and `column`, from an `origin` at the last tap.
struct FilterStrides {
  GroupStrides group;
  std::int64_t origin = 0;
  std::int64_t filter = 0;
  std::int64_t channel = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
};

/// Of a value per output channel, such as the bias.
struct ChannelStrides {
  GroupStrides group;
  std::int64_t channel = 0;
};

/// One spatial axis. Output i and tap t read input i * stride + t * dilation - pad.
struct Axis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 0;

  [[nodiscard]] ANYMUL_HD std::int64_t source(std::int64_t out, std::int64_t tap) const {
    return out * stride + tap * dilation - pad;
  }
  [[nodiscard]] ANYMUL_HD bool inside(std::int64_t position) const {
    return position >= 0 && position < input;
  }
  /// How many positions, padding included, lie between the first and the last that are read.
  [[nodiscard]] ANYMUL_HD std::int64_t span() const {
    return (output - 1) * stride + (taps - 1) * dilation + 1;
  }
  [[nodiscard]] ANYMUL_HD bool reads_padding() const { return pad > 0 || span() - pad > input; }
};

struct Geometry {
  std::int64_t group_sizes[kGroupAxes] = {1, 1, 1};  ///< the first varies fastest
  std::int64_t images = 1;
  std::int64_t channels = 1;  ///< per group
  std::int64_t filters = 1;   ///< per group
  Axis rows;
  Axis columns;
  ImageStrides x;
  FilterStrides w;

  [[nodiscard]] ANYMUL_HD std::int64_t groups() const {
    return group_sizes[0] * group_sizes[1] * group_sizes[2];
  }
  /// Output positions per group, counted by image, then row, then column.
  [[nodiscard]] ANYMUL_HD std::int64_t pixels() const {
    return images * rows.output * columns.output;
  }
  [[nodiscard]] ANYMUL_HD std::int64_t taps() const { return rows.taps * columns.taps; }
  /// Products per sum.
  [[nodiscard]] ANYMUL_HD std::int64_t depth() const { return channels * taps(); }

  [[nodiscard]] ANYMUL_HD std::int64_t offset(const GroupStrides& strides,
                                              std::int64_t group) const {
    if (group < group_sizes[0]) return group * strides.along[0];
    const std::int64_t outer = group / group_sizes[0];
    return (group - outer * group_sizes[0]) * strides.along[0] +
           outer % group_sizes[1] * strides.along[1] + outer / group_sizes[1] * strides.along[2];
  }
};

/// w as an x with one image for each filter, from w's origin on. Passes over x then serve it too.
inline Geometry filters_as_images(Geometry geometry) {
  const FilterStrides& w = geometry.w;
  geometry.images = geometry.filters;
  geometry.rows = {geometry.rows.taps, geometry.rows.taps};
  geometry.columns = {geometry.columns.taps, geometry.columns.taps};
  geometry.x = {w.group, w.filter, w.channel, w.row, w.column};
  return geometry;
}

/// Where one sum's window lies: an output position without its filter.
struct Pixel {
  std::int64_t group = 0;
  std::int64_t image = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
};

ANYMUL_HD Pixel pixel_at(const Geometry& geometry, std::int64_t group, std::int64_t index) {
  const std::int64_t line = index / geometry.columns.output;
  const std::int64_t image = line / geometry.rows.output;
  return {group, image, line - image * geometry.rows.output,
          index - line * geometry.columns.output};
}

ANYMUL_HD std::int64_t offset_of(const Geometry& geometry, const ImageStrides& strides,
                                 const Pixel& pixel) {
  return geometry.offset(strides.group, pixel.group) + pixel.image * strides.image +
         pixel.row * strides.row + pixel.column * strides.column;
}

ANYMUL_HD std::int64_t offset_of(const Geometry& geometry, const ChannelStrides& strides,
                                 std::int64_t group, std::int64_t filter) {
  return geometry.offset(strides.group, group) + filter * strides.channel;
}

}  // namespace anymul
