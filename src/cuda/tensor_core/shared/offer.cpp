// The cost model of the tensor-core solvers.

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "cuda/costs.hpp"
#include "cuda/tensor_core/shared/route.hpp"

namespace anymul::gpu {
namespace {

constexpr std::int64_t kMaxCount = std::int64_t{1} << 30;
constexpr std::int64_t kMaxRowBytes = std::int64_t{1} << 27;
constexpr std::size_t kMaxCandidates = 16;

bool indices_fit(const Geometry& geometry, const Scheme& scheme) {
  const auto fits = [](const Axis& axis) {
    return axis.stride < (1 << 20) && axis.dilation < (1 << 20) &&
           axis.taps * axis.dilation < kMaxCount / 64;
  };
  const double row_bytes = static_cast<double>(geometry.channels + kChunkBytes) * scheme.w.terms *
                           scheme.element_bytes * static_cast<double>(geometry.columns.taps);
  return fits(geometry.rows) && fits(geometry.columns) && geometry.filters < kMaxCount &&
         geometry.groups() < kMaxCount && row_bytes < kMaxRowBytes &&
         row_bytes * static_cast<double>(geometry.rows.taps) < kMaxCount;
}

class Estimator {
 public:
  Estimator(const Tier& tier, const Task& task, const DeviceInfo& device, const Scheme& scheme,
            const Route& route)
      : tier_(tier),
        task_(task),
        device_(device),
        costs_(costs_of(device)),
        scheme_(scheme),
        route_(route) {}

  [[nodiscard]] std::optional<Candidate> candidate(const Choice& choice) const {
    const std::int64_t filters = task_.geometry.filters;
    const std::int64_t tiles = tile_count(route_.box, filters, choice) * choice.tile.cluster;
    const std::size_t partial = partial_sum_bytes(route_.box, filters, scheme_, choice.splits);
    if (tiles > kMaxCount ||
        (choice.splits > route_.least_splits && partial > route_.spare_bytes)) {
      return {};
    }

    const auto launches = static_cast<double>(std::max<std::size_t>(scheme_.planes.size(), 1));
    const Load load{scheme_.math,
                    choice.tile,
                    static_cast<double>(tiles),
                    std::ceil(route_.format.schedule.chunks() / launches / choice.splits),
                    route_.x.chunk_rows(choice.tile.pixels, static_cast<int>(route_.box.columns)),
                    route_.x.skewed,
                    route_.format.schedule};
    const double loop = launches * tier_.cycles(load, device_) / device_.clock_hz;
    if (std::isinf(loop)) return {};
    const double memory = streaming(loop_bytes(), load.tiles);
    double piece = launches * costs_.launch_seconds + std::max(loop, memory) +
                   costs_.exposed_share * std::min(loop, memory);
    if (!route_.x_in_place) {
      piece += costs_.pass_seconds + moving(x_bytes() + static_cast<double>(route_.packed_x_bytes));
    }
    if (route_.code_sum_bytes > 0 && task_.geometry.taps() > 1) piece += costs_.pass_seconds;
    if (partial > 0) {
      piece +=
          costs_.pass_seconds + moving(costs_.partial_sum_traffic * static_cast<double>(partial));
    }
    return Candidate{choice.config(), piece * static_cast<double>(route_.pieces) + packing_w(),
                     route_.packed_x_bytes + route_.code_sum_bytes + partial,
                     route_.packed_w_bytes + route_.constant_bytes, route_.code_sum_bytes > 0};
  }

 private:
  [[nodiscard]] double moving(double bytes) const { return moving_seconds(device_, bytes); }

  /// Beyond L2, memory is half idle during the first tiles' loads and the last ones' stores.
  [[nodiscard]] double streaming(double bytes, double tiles) const {
    if (bytes <= static_cast<double>(device_.cache_bytes)) return moving(bytes);
    return moving(bytes) * (1 + costs_.idle_waves / std::ceil(tiles / device_.processors));
  }

  /// Of the caller's x, for one piece.
  [[nodiscard]] double x_bytes() const {
    const Geometry& geometry = task_.geometry;
    return static_cast<double>(geometry.groups() * geometry.images * geometry.rows.input *
                               geometry.columns.input * geometry.channels) *
           static_cast<double>(size_of(task_.datapath.x.dtype)) /
           static_cast<double>(route_.pieces);
  }

  [[nodiscard]] double loop_bytes() const {
    const auto filters = static_cast<double>(route_.box.groups * task_.geometry.filters);
    const auto out_bytes = static_cast<double>(size_of(task_.epilogue.out_dtype));
    return (route_.x_in_place ? x_bytes() : static_cast<double>(route_.packed_x_bytes)) +
           filters * (static_cast<double>(route_.format.taps) * route_.format.w_bytes +
                      static_cast<double>(route_.box.pixels()) * out_bytes);
  }

  [[nodiscard]] double packing_w() const {
    if (task_.prepared_weights || route_.w_in_place) return 0;
    const auto bytes = static_cast<double>(route_.packed_w_bytes);
    const Geometry& geometry = task_.geometry;
    if (packs_w_like_x(geometry, scheme_, route_.format) ||
        has_code_vectors(geometry, scheme_, task_.w_alignment)) {
      return costs_.pass_seconds + moving(bytes + bytes / scheme_.w.terms);
    }
    return costs_.pass_seconds + moving(bytes) +
           bytes / scheme_.element_bytes * costs_.pack_cycles_per_weight /
               (device_.processors * device_.clock_hz);
  }

  const Tier& tier_;
  const Task& task_;
  const DeviceInfo& device_;
  const GpuCosts& costs_;
  const Scheme& scheme_;
  const Route& route_;
};

bool is_cheaper(const Candidate& a, const Candidate& b) { return a.seconds < b.seconds; }

/// The tile with the splits that `choice` has, and with the best higher number.
void add_candidates(const Estimator& estimator, Choice choice, int chunks,
                    std::vector<Candidate>& candidates) {
  if (const auto whole = estimator.candidate(choice)) candidates.push_back(*whole);
  std::optional<Candidate> best;
  // Each split keeps two chunks or more. The steps grow, since near counts differ little in time.
  for (++choice.splits; choice.splits <= std::min(chunks / 2, 256);
       choice.splits += 1 + choice.splits / 12) {
    const auto split = estimator.candidate(choice);
    if (split && (!best || is_cheaper(*split, *best))) best = split;
  }
  if (best) candidates.push_back(*best);
}

/// Adds the candidates of one scheme, or says why it has none.
std::string add_scheme(const Tier& tier, const Task& task, const DeviceInfo& device, Way way,
                       std::vector<Candidate>& candidates) {
  const Scheme scheme = scheme_for(task, way);
  if (!scheme.declined.empty()) return scheme.declined;
  if (std::string reason = tier.obstacle(scheme.math, device); !reason.empty()) return reason;
  if (!indices_fit(task.geometry, scheme)) return "a size is beyond 32-bit indices";

  std::optional<std::int64_t> least_depth;
  for (const Reach reach :
       {Reach::tap, Reach::skew, Reach::slide, Reach::skew_and_slide, Reach::span}) {
    const std::optional<Route> route = route_for(tier, task, scheme, reach);
    if (!route) continue;
    const std::int64_t depth = packed_weights(task.geometry, route->format).filter;
    if (reach == Reach::span && least_depth && depth >= *least_depth) continue;
    least_depth = depth;
    const Estimator estimator(tier, task, device, scheme, *route);
    for (const TileShape& tile : tier.tiles(scheme.math, device)) {
      add_candidates(estimator, {tile, route->least_splits, reach, way},
                     route->format.schedule.chunks(), candidates);
    }
  }
  return least_depth ? "there are too many tiles"
                     : "the window's stride or reach is beyond the copy engine";
}

}  // namespace

Offer offer_tier(const Tier& tier, const Task& task, const DeviceInfo& device) {
  std::vector<Candidate> candidates;
  std::string reason = add_scheme(tier, task, device, tier.ways.front(), candidates);
  for (const Way way : tier.ways.subspan(1)) add_scheme(tier, task, device, way, candidates);
  if (candidates.empty()) return decline(std::move(reason));
  std::ranges::stable_sort(candidates, is_cheaper);
  candidates.resize(std::min(candidates.size(), kMaxCandidates));
  return {std::move(candidates)};
}

}  // namespace anymul::gpu
