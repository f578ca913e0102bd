// Where the rows that a main loop reads come from: the caller's tensors, or packed copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "cuda/tensor_core/shared/scheme.hpp"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu {

/// The size of a box of output positions.
struct Box {
  std::int64_t groups = 1;
  std::int64_t images = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;

  static Box whole(const Geometry& geometry) {
    return {geometry.groups(), geometry.images, geometry.rows.output, geometry.columns.output};
  }
  [[nodiscard]] std::int64_t pixels() const { return images * rows * columns; }
};

/// A packed position holds all of its terms, each with all of its channels. Packed positions lie by
/// group, image, row and column, the padding among them.
struct RowFormat {
  /// A row spans the positions under a whole line of the window, so few channels still fill a
  /// chunk.
  bool spans_window = false;
  int term_elements = 0;  ///< the channels, and any zeros after them
  int position_bytes = 0;
  int x_bytes = 0;  ///< of one row
  int taps = 1;     ///< rows to a window
  int w_bytes = 0;  ///< of one packed row of w
  Schedule schedule;
};

RowFormat row_format(const Geometry& geometry, const Scheme& scheme, bool spans_window);

/// Packed position i of an axis is input position first + i * step.
struct PackedAxis {
  std::int64_t size = 1;
  std::int64_t step = 1;
};

struct PackedImages {
  PackedAxis rows;
  PackedAxis columns;
  ActivationRows view;  ///< without its address
  std::int64_t positions = 0;
  std::int64_t bytes = 0;
};

PackedImages packed_images(const Geometry& geometry, const RowFormat& format, const Box& box);

/// The largest box that `fits`, or else one position.
Box largest_box(const Geometry& geometry, const std::function<bool(const Box&)>& fits);

/// Whether a packed row of w has no gaps, and holds its terms as a packed position of x does.
bool packs_w_like_x(const Geometry& geometry, const Scheme& scheme, const RowFormat& format);
/// Whether w, to be met by look-ups, can be read as vectors of byte codes.
bool has_code_vectors(const Geometry& geometry, const Scheme& scheme, int alignment);

WeightRows packed_weights(const Geometry& geometry, const RowFormat& format);

/// Whether each position of a tensor of size `box` has dense channels, at a multiple of
/// `alignment`.
bool has_aligned_channels(const Geometry& geometry, const Box& box, const ImageStrides& strides,
                          const void* data, std::int64_t element_bytes, std::int64_t alignment);

/// The caller's tensors as rows, without their addresses, if their strides allow it.
std::optional<ActivationRows> x_in_place(const Task& task, const Scheme& scheme, bool skewed);
std::optional<WeightRows> w_in_place(const Task& task, const Scheme& scheme);

}  // namespace anymul::gpu
