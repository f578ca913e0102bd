// What the Winograd solvers of every device, and the public transforms, have in common.
#pragma once

#include <cstdint>
#include <string>

#include "lowering/winograd/arithmetic.hpp"
#include "solver/task.hpp"

namespace anymul::winograd {

/// It adds operands before it multiplies them, and has the accuracy of fp32.
inline constexpr Features kSupported = Features{Feature::exact_floats} | kFilterSteps;

/// Why the window rules Winograd out; empty if it does not. Groups are left to the caller.
std::string obstacle(const Geometry& geometry);

/// Winograd has its own error bound, which a caller accepts by name or through the precision.
inline bool only_by_name(const Task& task) { return task.precision() != Precision::fast; }

/// The output, cut into squares. Those at the bottom and right may overhang it.
struct Tiling {
  int side = 4;
  std::int64_t images = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  Tiling(const Geometry& geometry, int tile_side)
      : side(tile_side),
        images(geometry.images),
        rows(ceil_div(geometry.rows.output, side)),
        columns(ceil_div(geometry.columns.output, side)) {}

  /// Per group, counted by image, then row, then column.
  [[nodiscard]] std::int64_t tiles() const { return images * rows * columns; }
  /// The elements of a transformed tile, and so the number of matrix products.
  [[nodiscard]] int points() const { return (side + kTaps - 1) * (side + kTaps - 1); }
};

/// G g Gt of the filter and channel whose first tap is `w[first]`. It is computed in fp64, so that
/// each element is rounded once when it is stored.
template <int Side>
ANYMUL_HD void transform_filter(const void* w, DType type, const FilterStrides& strides,
                                std::int64_t first, double (&u)[kSpan<Side>][kSpan<Side>]) {
  double taps[kTaps][kTaps];
  for (int row = 0; row < kTaps; ++row) {
    for (int column = 0; column < kTaps; ++column) {
      taps[row][column] =
          load_as<float>(w, type, first + row * strides.row + column * strides.column);
    }
  }
  transform<FilterLine>(taps, u);
}

/// One device's side of `WinogradTransforms`: an ungrouped task with no empty axis, and dense V, U
/// and M at any address.
struct Stages {
  void (*input)(const Task& task, const Tiling& tiling, const void* x, float* v, Stream stream);
  void (*filters)(const Task& task, const Tiling& tiling, const void* w, float* u, Stream stream);
  void (*output)(const Task& task, const Tiling& tiling, const float* m, const Epilogue& epilogue,
                 Stream stream);
};

const Stages& cpu_stages();
const Stages& gpu_stages();

}  // namespace anymul::winograd
