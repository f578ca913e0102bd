// The three Winograd transforms on the current device.
#pragma once

#include <cstdint>
#include <string>

#include "lowering/winograd/tiling.hpp"

namespace anymul::gpu {

/// Consecutive tiles of one group, and where their V or M lies: element (point, tile, channel) is
/// at point * plane + (tile - first) * pitch + channel.
struct WinogradPiece {
  std::int64_t group = 0;
  std::int64_t first = 0;
  std::int64_t tiles = 0;
  std::int64_t pitch = 0;
  std::int64_t plane = 0;
};

/// Why the kernels' 32-bit counters do not suffice for pieces of `tiles`; empty if they do.
std::string winograd_size_obstacle(const Geometry& geometry, const winograd::Tiling& tiling,
                                   std::int64_t tiles);

/// Channels from the last real one up to the pitch become zero.
void winograd_input(const Task& task, const winograd::Tiling& tiling, const WinogradPiece& piece,
                    const void* x, float* v, Stream stream);

/// Writes u[point][depth][filters], with zeros from the last real channel up to `depth`.
void winograd_filters(const Task& task, const winograd::Tiling& tiling, std::int64_t group,
                      std::int64_t depth, const void* w, float* u, Stream stream);

void winograd_output(const Task& task, const winograd::Tiling& tiling, const WinogradPiece& piece,
                     const float* m, const Epilogue& epilogue, Stream stream);

}  // namespace anymul::gpu
