#include <algorithm>
#include <cmath>

#include "cuda/costs.hpp"
#include "cuda/tensor_core/products/kernels.hpp"
#include "cuda/tensor_core/shared/tier.hpp"

namespace anymul::gpu {
namespace {

constexpr Way kLogarithmicWays[]{Way::added, Way::added_on_tensor_cores};
constexpr Way kTruncatedWays[]{Way::truncated};

std::string obstacle(MathKind math, const DeviceInfo& device) {
  return kMmaTier.obstacle(math, device);
}

std::vector<TileShape> tiles(MathKind /*math*/, const DeviceInfo& /*device*/) {
  return {{mma_tier::kTilePixels, products::kTileFilters}};
}

double sums_per_cycle(MathKind math, const GpuCosts& costs) {
  if (math == MathKind::truncated_f32) return costs.truncated_sums_per_cycle;
  return math == MathKind::added_f32 ? costs.added_fma_sums_per_cycle
                                     : costs.added_mma_sums_per_cycle;
}

double cycles(const Load& load, const DeviceInfo& device) {
  const GpuCosts& costs = costs_of(device);
  const double chunk = load.tile.pixels * load.tile.filters / sums_per_cycle(load.math, costs);
  const double blocks = std::max(std::ceil(load.tiles / device.processors), costs.mma_least_waves);
  return blocks * (load.chunks * chunk + costs.mma_cycles_per_tile);
}

void run(MathKind math, const Work& work, const DeviceInfo& /*device*/, Stream stream) {
  if (math == MathKind::truncated_f32) return products::multiply_truncated(work, stream);
  products::add_logarithms(math, work, stream);
}

}  // namespace

const Tier kLogarithmicTier{kLogarithmicWays, obstacle, tiles, is_plain_x, is_plain_w, cycles, run};
const Tier kTruncatedTier{kTruncatedWays, obstacle, tiles, is_plain_x, is_plain_w, cycles, run};

}  // namespace anymul::gpu
