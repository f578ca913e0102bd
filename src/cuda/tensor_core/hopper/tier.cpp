#include "cuda/tensor_core/shared/tier.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cuda/costs.hpp"
#include "cuda/tensor_core/hopper/shape.hpp"
#include "cuda/tensor_core/hopper/tensor_maps.hpp"

namespace anymul::gpu {
namespace {

using namespace hopper;  // NOLINT(google-build-using-namespace)

std::string obstacle(MathKind math, const DeviceInfo& device) {
  if (device.compute_capability != 90) return "needs compute capability 9.0";
  return math == MathKind::f64 ? "wgmma has no float64" : "";
}

std::vector<TileShape> tiles(MathKind math, const DeviceInfo& /*device*/) {
  std::vector<TileShape> shapes{{64, 64},   {128, 64},  {192, 64},  {64, 128},
                                {128, 128}, {192, 128}, {128, 256}, {128, 256, 2}};
  std::erase_if(shapes, [&](const TileShape& tile) { return tile.filters > max_filters(math); });
  return shapes;
}

/// Of one stage. Once most multiprocessors copy, L2 limits them, and x costs more than w.
double cycles_per_chunk(const Load& load, const DeviceInfo& device) {
  const GpuCosts& costs = costs_of(device);
  const TileShape& tile = load.tile;
  double multiply = tile.pixels * tile.filters / costs.wgmma_sums_per_cycle;
  const double own_products = kWarpgroupPixels * tile.filters / costs.wgmma_sums_per_cycle;
  if (load.math == MathKind::looked_up_int8) {
    // One warpgroup's look-ups partly hide behind the others' products.
    multiply = std::max(std::hypot(multiply, costs.look_up_cycles_per_pixel * tile.pixels),
                        own_products + costs.look_up_latency);
  } else if (lifts_floats(load.math) || load.skewed) {
    multiply = std::max(multiply, own_products + costs.lifting_latency);
  }
  // Each overhang costs `ldmatrix` a bank conflict.
  if (load.slides())
    multiply += costs.sliding_cycles * std::pow(1.0 * load.x_rows / tile.pixels, 2);
  if (load.skewed) multiply += costs.skew_cycles_per_pixel * tile.pixels / load.products();

  const double busy =
      std::lerp(costs.least_l2_load, 1.0, std::min(load.tiles / device.processors, 1.0));
  const double x_bytes =
      load.x_rows * load.schedule.x_chunk_bytes * (load.skewed ? costs.skewed_traffic : 1);
  const double w_bytes = load.schedule.w_chunks * tile.filters * kChunkBytes;
  return std::max({load.products() * multiply, (x_bytes + w_bytes) / costs.tma_bytes_per_cycle,
                   busy * (x_bytes / costs.busy_x_bytes_per_cycle +
                           w_bytes / tile.cluster / costs.busy_w_bytes_per_cycle)});
}

double cycles(const Load& load, const DeviceInfo& device) {
  const GpuCosts& costs = costs_of(device);
  const TileShape& tile = load.tile;
  if ((load.slides() || load.skewed) &&
      (load.x_rows > kMaxChunkRows || tile.filters > kMaxFiltersBesideX)) {
    return std::numeric_limits<double>::infinity();
  }
  const double chunk = cycles_per_chunk(load, device) * (tile.cluster > 1 ? costs.cluster_time : 1);
  const double ending =
      costs.wgmma_cycles_per_tile + tile.pixels * tile.filters / costs.stored_sums_per_cycle;
  const double first =
      load.chunks * chunk + ending + (load.skewed ? costs.skew_cycles_per_tile : 0);
  const double later =
      std::max(first, costs.tile_latency + costs.tile_latency_per_filter * tile.filters);
  // Only such a block leaves registers to set up the next kernel's beside it.
  const bool is_small = tile.pixels == kWarpgroupPixels && tile.filters <= 128;
  return first + (std::ceil(load.tiles / device.processors) - 1) * later + chunk / 2 +
         (tile.cluster - 1) * costs.cycles_per_cluster +
         (is_small ? 0 : costs.unhidden_start_cycles);
}

SharedLayout shared_layout(MathKind math, const Work& work, int tiles_per_block) {
  const Schedule& schedule = work.schedule;
  const Tiling& tiling = work.tiling;
  const int blocks_bytes = tiling.pixels * kBlockFilters * 4;
  const int tables_bytes =
      math == MathKind::looked_up_int8 ? schedule.phase_count * kLookUpTableBytes : 0;
  const int barriers_bytes = 2 * kMaxStages * 8;

  const int x_bytes =
      work.x.chunk_rows(tiling.pixels, work.piece.columns.value()) * staged_row_bytes(work);
  const int w_bytes = schedule.w_chunks * tiling.filters * kChunkBytes;

  SharedLayout layout{.copied_bytes = x_bytes + w_bytes,
                      .w_at = round_up(x_bytes, kStageAlignment)};
  layout.stage_bytes = layout.w_at + w_bytes;
  const int fit =
      (kSharedLimit - blocks_bytes - tables_bytes - barriers_bytes) / layout.stage_bytes;
  // A block that takes no more than it fills leaves room to start the next kernel beside it.
  const std::int64_t filled = std::int64_t{tiles_per_block} * schedule.chunks();
  layout.stages = static_cast<int>(std::min<std::int64_t>({filled, fit, kMaxStages}));
  layout.blocks_at = layout.stages * layout.stage_bytes;
  layout.tables_at = layout.blocks_at + blocks_bytes;
  layout.barriers_at = layout.tables_at + tables_bytes;
  layout.bytes = layout.barriers_at + barriers_bytes;
  return layout;
}

void run_math(MathKind math, const Work& work, const DeviceInfo& device, Stream stream) {
  const Tiling& tiling = work.tiling;
  const int clusters = std::min(tiling.count, std::max(device.processors / tiling.cluster, 1));
  const Pipeline pipeline{map_x(math, work), map_w(math, work),
                          shared_layout(math, work, ceil_div(tiling.count, clusters))};
  with_math(math, [&]<MathKind kKind>() {
    if constexpr (kKind != MathKind::f64) {
      run<kKind>(pipeline, work, clusters * tiling.cluster, stream);
    }
  });
}

}  // namespace

const Tier kHopperTier{
    kTensorCoreWays,
    obstacle,
    tiles,
    can_map,
    [](const WeightRows& w, MathKind math) { return w.channel == 0 || element_bytes(math) == 2; },
    cycles,
    run_math};

}  // namespace anymul::gpu
