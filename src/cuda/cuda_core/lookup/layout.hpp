// How the look-up solver divides a task, and what it keeps in the workspace.
//
// The work is a grid of tiles, each up to `kTilePixels` pixels by `kTileFilters` filters. A tile
// advances in steps of one tap and one chunk of `kChunk` channels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/geometry.hpp"
#include "solver/task.hpp"

namespace anymul::gpu::lookup {

inline constexpr int kChunk = 8;
inline constexpr int kTileFilters = 8;
inline constexpr int kTeamThreads = 256;
inline constexpr int kTeams = 2;  ///< in a block, each with its own tile
inline constexpr int kThreadPixels = 7;
inline constexpr int kTilePixels = kTeamThreads * kThreadPixels;
/// So many steps of 16-bit entries still add up within 32 bits.
inline constexpr int kMostSteps = 65536 / kChunk;

/// A box of outputs, with all their filters, that goes through the workspace at once.
struct Piece {
  Pixel first;
  std::int64_t groups = 1;
  std::int64_t images = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;

  [[nodiscard]] ANYMUL_HD std::int64_t pixels() const { return images * rows * columns; }
};

/// x's codes for one piece, padding included: [group][chunk][image][row][column][kChunk].
struct CodeShape {
  std::int64_t chunks;
  std::int64_t images;
  std::int64_t rows;
  std::int64_t columns;

  [[nodiscard]] ANYMUL_HD std::int64_t positions() const { return images * rows * columns; }
};

/// The convolution that the tiles see.
struct Packing {
  /// The taps of a row have become channels, as (tap, channel), so that few channels fill a chunk.
  bool folded;
  std::int64_t channels;
  Axis rows;
  Axis columns;

  static Packing of(const Geometry& geometry);

  [[nodiscard]] ANYMUL_HD std::int64_t chunks() const { return ceil_div(channels, kChunk); }
  [[nodiscard]] ANYMUL_HD std::int64_t steps() const { return chunks() * rows.taps * columns.taps; }
  [[nodiscard]] CodeShape shape(const Piece& piece) const;
};

/// Weights are rows of the table: [group][filter tile][step][kChunk][kTileFilters] of 16 bits.
std::size_t packed_weight_bytes(const Geometry& geometry);

struct Layout {
  Packing packing;
  Piece piece;  ///< the first, which no other exceeds
  int planes;
  int splits;  ///< of the steps, among tiles
  /// The tiles' sums are the result. Otherwise they go through the workspace, as
  /// [plane][split][group] and then pixels and filters in the output's order.
  bool writes_output;
  bool adds_floats = false;
  std::size_t code_bytes;
  std::size_t sum_bytes;

  /// Empty if not even one output fits the workspace.
  static std::optional<Layout> of(const Task& task, int planes, int splits);
};

}  // namespace anymul::gpu::lookup
