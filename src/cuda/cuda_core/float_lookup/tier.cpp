// Any float multiplier of up to 8 bits, from a table of its significands' products.
#include "cuda/tensor_core/shared/tier.hpp"

#include <cmath>

#include "cuda/costs.hpp"
#include "cuda/cuda_core/float_lookup/kernel.hpp"

namespace anymul::gpu {
namespace {

constexpr Way kWays[]{Way::table};

std::string obstacle(MathKind math, const DeviceInfo& device) {
  if (device.shared_bytes < float_lookup::kSharedBytes) return "needs 96 KB of shared memory";
  return kMmaTier.obstacle(math, device);
}

double cycles(const Load& load, const DeviceInfo& device) {
  const GpuCosts& costs = costs_of(device);
  return std::ceil(load.tiles / device.processors) *
         (load.chunks * costs.float_lookup_cycles_per_chunk + costs.lookup_cycles_per_tile);
}

}  // namespace

const Tier kFloatLookupTier{
    kWays,
    obstacle,
    [](MathKind /*math*/, const DeviceInfo& /*device*/) {
      return std::vector<TileShape>{{float_lookup::kTilePixels, float_lookup::kTileFilters}};
    },
    is_plain_x,
    is_plain_w,
    cycles,
    [](MathKind /*math*/, const Work& work, const DeviceInfo& /*device*/, Stream stream) {
      float_lookup::run(work, stream);
    }};

}  // namespace anymul::gpu
