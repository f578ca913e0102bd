// How the input and output transforms find their tiles.
#pragma once

#include "core/divide.hpp"
#include "cuda/winograd/stages.hpp"

namespace anymul::gpu {

/// A block that transposes through shared memory holds this many tiles of this many channels.
inline constexpr int kBlockTiles = 8;
inline constexpr int kBlockChannels = 32;
inline constexpr int kBlockThreads = kBlockTiles * kBlockChannels;

/// The first output of a tile.
struct Corner {
  int image;
  int row;
  int column;
};

/// A `WinogradPiece` for device code.
struct PieceMap {
  int first;
  int tiles;
  std::int64_t plane;
  FastDivisor pitch;
  FastDivisor channel_blocks;
  FastDivisor tile_rows;
  FastDivisor tile_columns;

  PieceMap(const winograd::Tiling& tiling, const WinogradPiece& piece)
      : first(static_cast<int>(piece.first)),
        tiles(static_cast<int>(piece.tiles)),
        plane(piece.plane),
        pitch(piece.pitch),
        channel_blocks(ceil_div(piece.pitch, kBlockChannels)),
        tile_rows(tiling.rows),
        tile_columns(tiling.columns) {}

  [[nodiscard]] int blocks() const { return ceil_div(tiles, kBlockTiles) * channel_blocks.value(); }

  struct Origin {
    int tile;
    int channel;
  };
  __device__ Origin block_origin() const {
    const auto [tile_block, channel_block] = channel_blocks.divide(blockIdx.x);
    return {tile_block * kBlockTiles, channel_block * kBlockChannels};
  }

  template <int Side>
  __device__ Corner corner(int tile) const {
    const auto [line, column] = tile_columns.divide(first + tile);
    const auto [image, row] = tile_rows.divide(line);
    return {image, row * Side, column * Side};
  }
};

}  // namespace anymul::gpu
