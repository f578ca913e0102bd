#pragma once

#include "multiplier/core.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// A block computes this many pixels by this many filters.
inline constexpr int kProductTile = 64;

inline std::int64_t product_tile_count(const Geometry& geometry) {
  return geometry.groups() * ceil_div(geometry.pixels(), kProductTile) *
         ceil_div(geometry.filters, kProductTile);
}

/// Runs any task. `core` has its data on the device.
void run_product_tiles(const Task& task, const Core& core, const Arguments& arguments);

}  // namespace anymul::gpu
