#include "cuda/tensor_core/shared/route.hpp"

#include <algorithm>

namespace anymul::gpu {
namespace {

constexpr int kWidestTile = 256;
/// Leaves the plan room for its own additions within 256 MB.
constexpr std::size_t kMaxWorkspace = std::size_t{240} << 20;

std::int64_t pieces_of(const Box& whole, const Box& piece) {
  return ceil_div(whole.groups, piece.groups) * ceil_div(whole.images, piece.images) *
         ceil_div(whole.rows, piece.rows) * ceil_div(whole.columns, piece.columns);
}

/// The sums of each packed position, and then those of each window if that has more than one.
std::size_t code_sum_bytes(const Task& task, const Box& box, const PackedImages& images) {
  if (!task.epilogue.window_sum.present || task.datapath.x.needs_masking()) return 0;
  const std::int64_t windows = task.geometry.taps() > 1 ? box.groups * box.pixels() : 0;
  return block_bytes((images.positions + windows) * sizeof(std::int64_t));
}

int least_splits(const Scheme& scheme, const Schedule& schedule) {
  int splits = 1;
  for (int index = 0; scheme.longest_split > 0 && index < schedule.phase_count; ++index) {
    splits = std::max(splits, ceil_div(schedule.phases[index].chunks.value() * schedule.taps,
                                       scheme.longest_split));
  }
  return splits;
}

}  // namespace

std::optional<Route> route_for(const Tier& tier, const Task& task, const Scheme& scheme,
                               Reach reach) {
  const Geometry& geometry = task.geometry;
  const Axis& columns = geometry.columns;
  const bool spans = reach == Reach::span;
  const bool slides = reach == Reach::slide || reach == Reach::skew_and_slide;
  const bool skewed = reach == Reach::skew || reach == Reach::skew_and_slide;
  if ((spans || slides) && columns.taps == 1) return {};
  if (skewed && (task.x_alignment >= kVectorBytes || scheme.looks_up())) return {};
  if (spans && columns.dilation != 1) return {};
  if (slides &&
      (columns.stride != 1 || lifts_in_registers(scheme.math) || scheme.longest_split > 0)) {
    return {};
  }

  Route route{row_format(geometry, scheme, spans)};
  route.box = Box::whole(geometry);
  route.least_splits = least_splits(scheme, route.format.schedule);
  const auto take = [&](const ActivationRows& x) {
    route.x = x;
    route.x.slides = slides;
    return tier.reads_x(route.x, route.box);
  };
  if (slides) {
    Schedule& schedule = route.format.schedule;
    schedule.taps = static_cast<int>(geometry.rows.taps);
    schedule.w_chunks = static_cast<int>(columns.taps);
    schedule.taps_per_row = FastDivisor(1);
  }
  if (!spans) {
    const std::optional<ActivationRows> x = x_in_place(task, scheme, skewed);
    const bool needs_vectors = tier.reads_whole_vectors && scheme.math == MathKind::int8;
    route.x_in_place = x && (!needs_vectors || x->bytes % kVectorBytes == 0) && take(*x);
    route.w_in_place = w_in_place(task, scheme);
  }
  if (route.w_in_place && !tier.reads_w(*route.w_in_place, scheme.math)) route.w_in_place.reset();
  if (skewed && !route.x_in_place) return {};
  // Products whose x comes from registers take no transposed w.
  if ((slides || skewed) && route.w_in_place && route.w_in_place->channel != 0) {
    route.w_in_place.reset();
  }

  if (!route.w_in_place) {
    route.packed_w_bytes =
        block_bytes(geometry.groups() * packed_weights(geometry, route.format).group);
  }
  if (scheme.has_filter_constants) {
    route.constant_bytes =
        block_bytes((geometry.groups() * round_up(geometry.filters, 2) + kWidestTile) *
                    (scheme.has_wide_sums() ? 8 : 4));
  }

  // The plan puts weights that are not prepared into the workspace too. If they alone are too many,
  // small pieces would gain nothing.
  std::size_t budget = task.workspace_limit;
  const std::size_t taken =
      2 * kBlockAlignment +
      (task.prepared_weights ? 0 : route.packed_w_bytes + route.constant_bytes);
  if (taken < budget) {
    budget = std::max(budget - taken, kBlockAlignment) / kBlockAlignment * kBlockAlignment;
  }
  budget = std::min(budget, kMaxWorkspace);

  if (!route.x_in_place) {
    route.box = largest_box(geometry, [&](const Box& box) {
      const PackedImages images = packed_images(geometry, route.format, box);
      return block_bytes(images.bytes) + code_sum_bytes(task, box, images) +
                 partial_sum_bytes(box, geometry.filters, scheme, route.least_splits) <=
             budget;
    });
    const PackedImages images = packed_images(geometry, route.format, route.box);
    if (!take(images.view) || (slides && route.box.columns != columns.output)) return {};
    route.packed_x_bytes = block_bytes(images.bytes);
    route.code_sum_bytes = code_sum_bytes(task, route.box, images);
    route.pieces = pieces_of(Box::whole(geometry), route.box);
  }
  route.spare_bytes = budget - std::min(budget, route.packed_x_bytes + route.code_sum_bytes);
  return route;
}

std::int64_t tile_count(const Box& box, std::int64_t filters, const Choice& choice) {
  const TileShape& tile = choice.tile;
  return box.groups * ceil_div(box.pixels(), std::int64_t{tile.pixels} * tile.cluster) *
         ceil_div(filters, tile.filters) * choice.splits;
}

Tiling tiling_for(const Box& box, std::int64_t filters, const Choice& choice) {
  const TileShape& tile = choice.tile;
  const std::int64_t down = ceil_div(box.pixels(), std::int64_t{tile.pixels} * tile.cluster);
  const std::int64_t across = ceil_div(filters, tile.filters);
  return {tile.pixels,
          tile.filters,
          tile.cluster,
          static_cast<int>(down),
          static_cast<int>(tile_count(box, filters, choice)),
          FastDivisor(choice.splits),
          FastDivisor(down * across),
          FastDivisor(Tiling::kBand * across),
          FastDivisor((down - 1) % Tiling::kBand + 1)};
}

std::size_t partial_sum_bytes(const Box& box, std::int64_t filters, const Scheme& scheme,
                              int splits) {
  if (splits == 1 && scheme.planes.empty()) return 0;
  return std::max<std::size_t>(scheme.planes.size(), 1) * splits * box.groups *
         round_up(box.pixels(), kBlockPixels) * round_up(filters, kBlockFilters) *
         (scheme.math == MathKind::f64 ? 8 : 4);
}

}  // namespace anymul::gpu
