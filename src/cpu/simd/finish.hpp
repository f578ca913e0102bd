#pragma once

#include "arithmetic/epilogue.hpp"
#include "cpu/tiled/tile.hpp"

namespace anymul::cpu {

/// Does what `finish` does to each sum of a tile, with the same bits.
using TileFinisher = void(const Epilogue& epilogue, const Geometry& geometry, const Tile& tile,
                          const Sums& sums);

TileFinisher* tile_finisher();

}  // namespace anymul::cpu
