#include "cuda/tensor_core/shared/tier.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/costs.hpp"
#include "cuda/tensor_core/mma/shape.hpp"

namespace anymul::gpu {
namespace {

using namespace mma_tier;  // NOLINT(google-build-using-namespace)

std::string obstacle(MathKind /*math*/, const DeviceInfo& device) {
  return device.compute_capability < 80 ? "needs compute capability 8.0" : "";
}

std::vector<TileShape> tiles(MathKind math, const DeviceInfo& device) {
  std::vector<TileShape> shapes;
  for (const TileSize& tile : kTiles) {
    if (has_tile(math, tile) &&
        shared_bytes(math, tile.pixels, tile.filters) <= device.shared_bytes)
      shapes.push_back({tile.pixels, tile.filters});
  }
  return shapes;
}

/// The sums to which one multiprocessor adds a chunk in a cycle.
double sums_per_cycle(MathKind math, const GpuCosts& costs) {
  if (math == MathKind::f64) return costs.mma_f64_sums_per_cycle;
  return is_integer(math) ? costs.mma_int8_sums_per_cycle : costs.mma_float_sums_per_cycle;
}

double cycles(const Load& load, const DeviceInfo& device) {
  const GpuCosts& costs = costs_of(device);
  const TileShape& tile = load.tile;
  const double look_ups =
      load.math == MathKind::looked_up_int8 ? costs.mma_look_up_cycles_per_pixel * tile.pixels : 0;
  const double multiply =
      load.products() * (tile.pixels * tile.filters / sums_per_cycle(load.math, costs) + look_ups);
  const double copy = (tile.pixels * load.schedule.x_chunk_bytes +
                       load.schedule.w_chunks * tile.filters * kChunkBytes) /
                      costs.mma_bytes_per_cycle;
  // Blocks run in pairs, so the last of an odd number is alone.
  const double count = std::ceil(load.tiles / device.processors);
  const double blocks = count + std::fmod(count, 2) * (costs.mma_least_waves - 1);
  return blocks * (load.chunks * std::max(multiply, copy) + costs.mma_cycles_per_tile);
}

}  // namespace

const Tier kMmaTier{kTensorCoreWays,
                    obstacle,
                    tiles,
                    is_plain_x,
                    is_plain_w,
                    cycles,
                    [](MathKind math, const Work& work, const DeviceInfo& device, Stream stream) {
                      with_math(math, [&]<MathKind kKind>() { run<kKind>(work, device, stream); });
                    },
                    /*reads_whole_vectors=*/true};

}  // namespace anymul::gpu
