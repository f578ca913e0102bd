// The accumulator `h100` on an H100: one chain of `wgmma` for each sum, in the order of its steps.
#pragma once

#include <cstddef>
#include <cstdint>

#include "passes/finish_sums.hpp"
#include "passes/line_up.hpp"
#include "solver/solver.hpp"

namespace anymul::gpu::hopper {

Solver own_sums_solver();

enum class OwnType : std::uint8_t { e4m3, e5m2, fp16, bf16, tf32 };

inline constexpr int kOwnPixels = 128;
inline constexpr int kOwnFilters = 256;

/// An operand as [group][tile][chunk][line of the tile], where a line of a chunk is 128 swizzled
/// bytes. So one plain copy fills a stage.
struct OwnTiles {
  OwnType type = OwnType::e4m3;
  int tile_lines = 0;
  int tiles = 0;  ///< of a group
  int chunks = 0;
};

void pack_own_tiles(const Lines& lines, const OwnTiles& layout, std::byte* to, Stream stream);

struct OwnProduct {
  OwnTiles x_tiles;
  OwnTiles w_tiles;
  std::int64_t groups = 1;
  const std::byte* x = nullptr;
  const std::byte* w = nullptr;
  RawSums sums;
};

void run_own_sums(const OwnProduct& product, Stream stream);

}  // namespace anymul::gpu::hopper
