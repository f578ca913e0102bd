#pragma once

#include <cstddef>

#include "anymul/device.hpp"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu::float_lookup {

inline constexpr int kThreads = 512;
inline constexpr int kThreadPixels = 2;
inline constexpr int kTilePixels = kThreads * kThreadPixels;
inline constexpr int kTileFilters = kBlockFilters;

/// The table, and its expansion for the two weights in a word of each filter.
inline constexpr std::size_t kSharedBytes =
    kTableFractions * (kTableFractions + 2 * kTileFilters) * sizeof(float);

/// Leaves every sum in `Work::partial_sums`.
void run(const Work& work, Stream stream);

}  // namespace anymul::gpu::float_lookup
