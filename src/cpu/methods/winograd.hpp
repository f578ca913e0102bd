// The steps that the Winograd solvers and the public transforms share.
#pragma once

#include "cpu/simd/winograd.hpp"
#include "cpu/tiled/method.hpp"

namespace anymul::cpu {

/// Transforms the squares of `side` outputs that make up a tile. They are counted by image, row and
/// column, and a transformed value lies at `point * strides.row + square * strides.column +
/// channel`.
class WinogradSteps {
 public:
  explicit WinogradSteps(int side) : side_(side), kernels_(winograd_kernels(side)) {}

  [[nodiscard]] Index squares(const Tile& tile) const {
    return tile.images.count * ceil_div(tile.rows.count, side_) *
           ceil_div(tile.columns.count, side_);
  }

  void transform_input(const Tile& tile, const Patch& patch, float* v, Strides strides) const;
  /// Writes `u[point * strides.row + channel * strides.column + filter]`, for at most 64 filters.
  /// Where that leaves room after them, `padded` fills it with zeros.
  void transform_filters(const Task& task, const Source& w, const Panel& panel, float* u,
                         Strides strides, bool padded) const;
  /// Adds to the sums of `filters`, which are counted within the tile.
  void transform_output(const Tile& tile, const float* m, Strides strides, Range filters,
                        const Sums& sums) const;

 private:
  Index side_;
  const WinogradKernels& kernels_;
};

}  // namespace anymul::cpu
