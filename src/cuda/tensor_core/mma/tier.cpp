#include "cuda/tensor_core/shared/tier.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/costs.hpp"
#include "cuda/tensor_core/mma/shape.hpp"

namespace anymul::gpu {
namespace {

using namespace mma_tier;  // NOLINT(google-build-using-namespace)

std::string obstacle(MathKind math, const DeviceInfo& device) {
  if (math == MathKind::looked_up_int8) return "does not look up in its main loop";
  return device.compute_capability < 80 ? "needs compute capability 8.0" : "";
}

std::vector<TileShape> tiles(MathKind math, const DeviceInfo& device) {
  std::vector<TileShape> shapes{{kTilePixels, kWarpFilters}};
  if (has_wide_tile(math) && shared_bytes(2 * kWarpFilters) <= device.shared_bytes) {
    shapes.push_back({kTilePixels, 2 * kWarpFilters});
  }
  return shapes;
}

/// The sums to which one multiprocessor adds a chunk in a cycle.
double sums_per_cycle(MathKind math, const GpuCosts& costs) {
  if (math == MathKind::f64) return costs.mma_f64_sums_per_cycle;
  return math == MathKind::int8 ? costs.mma_int8_sums_per_cycle : costs.mma_float_sums_per_cycle;
}

double cycles(const Load& load, const DeviceInfo& device) {
  const GpuCosts& costs = costs_of(device);
  const TileShape& tile = load.tile;
  const double multiply =
      load.products() * tile.pixels * tile.filters / sums_per_cycle(load.math, costs);
  const double copy = (tile.pixels + load.schedule.w_chunks * tile.filters) * kChunkBytes /
                      costs.mma_bytes_per_cycle;
  const double blocks = std::max(std::ceil(load.tiles / device.processors), costs.mma_least_waves);
  return blocks * (load.chunks * std::max(multiply, copy) + costs.mma_cycles_per_tile);
}

}  // namespace

const Tier kMmaTier{
    obstacle,
    tiles,
    [](const ActivationRows& x, const Box& /*box*/) { return !x.slides && !x.skewed; },
    [](const WeightRows& w, MathKind /*math*/) { return w.channel == 0; },
    cycles,
    [](MathKind math, const Work& work, const DeviceInfo& /*device*/, Stream stream) {
      with_math(math, [&]<MathKind kKind> {
        if constexpr (kKind != MathKind::looked_up_int8) run<kKind>(work, stream);
      });
    }};

}  // namespace anymul::gpu
