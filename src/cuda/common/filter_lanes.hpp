#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/geometry.hpp"

namespace anymul::gpu {

/// How many neighbouring threads add up one filter: a power of two, up to a warp. Attention has so
/// many short filters that a warp for each would spend its time finding them.
inline int lanes_per_filter(const Geometry& geometry) {
  constexpr std::int64_t kChannelsPerLane = 32;
  constexpr std::int64_t kEnoughThreads = 1 << 17;
  const std::int64_t filters = std::max<std::int64_t>(geometry.groups() * geometry.filters, 1);
  const std::int64_t lanes =
      std::max(geometry.channels / kChannelsPerLane, kEnoughThreads / filters);
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(lanes, 1, 32))));
}

}  // namespace anymul::gpu
