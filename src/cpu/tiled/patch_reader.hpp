#pragma once

#include "cpu/tiled/reader.hpp"
#include "cpu/tiled/tile.hpp"
#include "solver/task.hpp"

namespace anymul::cpu {

/// Copies x into patches.
class PatchReader {
 public:
  /// `element` is as for `Reader`.
  PatchReader(const Task& task, DType element);

  /// Fills `to` as `patch` describes, for the tile's first pixel on. The channel at `x[first]`
  /// comes first, and `count` of them follow each other by `stride`.
  void read(const Source& x, const Tile& tile, const Patch& patch, Index first, Index stride,
            Index count, std::byte* to) const;

 private:
  void pad(std::byte* to, Index elements) const;

  Geometry geometry_;
  Reader reader_;
  DType element_;
  std::int32_t pad_code_;
};

}  // namespace anymul::cpu
