// Winograd convolution in pieces: transform some tiles, multiply them with another solver, and
// transform the products back.
#include "cuda/winograd/solver.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/costs.hpp"
#include "cuda/winograd/stages.hpp"
#include "solver/sub_plan.hpp"

namespace anymul::gpu {
namespace {

using winograd::Tiling;

constexpr std::size_t kMegabyte = 1'000'000;
constexpr int kMostMegabytes = 256;
constexpr std::int64_t kLeastDepth = 16;    // of a product on tensor cores
constexpr std::int64_t kRowAlignment = 4;   // floats in 16 bytes
constexpr std::int64_t kProductRows = 128;  // of a product's tile
constexpr int kProductChoices = 2;          // offered to the tuner for each size of piece

/// V[p] @ U[p] for every point p.
Task product_task(const Geometry& convolution, int points, std::int64_t tiles) {
  const std::int64_t depth = std::max(round_up(convolution.channels, kRowAlignment), kLeastDepth);
  const std::int64_t width = round_up(convolution.filters, kRowAlignment);
  const auto matrices = [&](std::int64_t pitch) {
    return ImageStrides{.group = {{tiles * pitch}},
                        .image = tiles * pitch,
                        .channel = 1,
                        .row = tiles * pitch,
                        .column = pitch};
  };
  Task task;
  task.geometry = {
      .group_sizes = {points, 1, 1},
      .channels = depth,
      .filters = convolution.filters,
      .columns = {.input = tiles, .output = tiles},
      .x = matrices(depth),
      .w = {.group = {{depth * convolution.filters}}, .filter = 1, .channel = convolution.filters}};
  task.epilogue.out_strides = matrices(width);
  task.prepared_weights = true;
  return task;
}

std::size_t block_of(int points, std::int64_t floats) {
  return block_bytes(points * floats * sizeof(float));
}

/// How the work is cut, and who multiplies. The workspace holds V, M and the product's own; the
/// packed weights hold, for each group, U and the product's form of it.
struct Schedule {
  Tiling tiling;
  SubPlan product;

  [[nodiscard]] std::int64_t piece_tiles() const { return product.task.geometry.pixels(); }
  [[nodiscard]] std::int64_t pieces() const { return ceil_div(tiling.tiles(), piece_tiles()); }
  [[nodiscard]] std::size_t v_bytes() const {
    return block_of(tiling.points(), product.task.geometry.x.group.along[0]);
  }
  [[nodiscard]] std::size_t m_bytes() const {
    return block_of(tiling.points(), product.task.epilogue.out_strides.group.along[0]);
  }
  [[nodiscard]] std::size_t u_bytes() const {
    return block_of(tiling.points(), product.task.geometry.w.group.along[0]);
  }
  [[nodiscard]] std::size_t workspace_bytes() const {
    return v_bytes() + m_bytes() + product.candidate.workspace_bytes;
  }
  [[nodiscard]] std::size_t group_weight_bytes() const {
    return u_bytes() + block_bytes(product.candidate.packed_weight_bytes);
  }
};

/// The size of equal pieces of at most `most` tiles, in whole tiles of the product if they fit.
std::int64_t even_piece(std::int64_t tiles, std::int64_t most) {
  if (tiles <= most) return tiles;
  const std::int64_t unit = most >= kProductRows ? kProductRows : 1;
  return round_up(ceil_div(tiles, ceil_div(tiles, most / unit * unit)), unit);
}

/// The ways to work within `megabytes` of workspace, the fastest product first.
std::vector<Schedule> schedules(const Task& task, const DeviceInfo& device, int side,
                                int megabytes) {
  const Tiling tiling(task.geometry, side);
  const auto cut = [&](std::int64_t tiles) {
    return Schedule{tiling, {.task = product_task(task.geometry, tiling.points(), tiles)}};
  };
  const auto limit = std::min(megabytes * kMegabyte, task.workspace_limit);
  const std::size_t tile_bytes = cut(1).workspace_bytes();
  // A little is left for the product's own workspace.
  const auto most = static_cast<std::int64_t>((limit - limit / 64) / tile_bytes);
  if (most == 0) return {};

  Schedule bare = cut(even_piece(tiling.tiles(), most));
  bare.product.task.workspace_limit = limit - std::min(limit, bare.workspace_bytes());
  std::vector<Schedule> result;
  for (SubPlan& product : sub_plans(bare.product.task, device)) {
    result.push_back({tiling, std::move(product)});
  }
  return result;
}

/// Weights that are not prepared lie in the workspace too: U, and its high and low parts.
int most_megabytes(const Task& task, int side) {
  if (task.prepared_weights) return kMostMegabytes;
  const Tiling tiling(task.geometry, side);
  const Schedule least{tiling, {.task = product_task(task.geometry, tiling.points(), 1)}};
  const std::size_t weights = 3 * task.geometry.groups() * least.u_bytes();
  return kMostMegabytes -
         static_cast<int>(std::min<std::size_t>(ceil_div(weights, kMegabyte), kMostMegabytes / 2));
}

double estimate(const Task& task, const DeviceInfo& device, const Schedule& schedule) {
  const GpuCosts& costs = costs_of(device);
  const Geometry& geometry = task.geometry;
  const double bandwidth = costs.transform_efficiency * device.bytes_per_second;
  const auto pixel_bytes = geometry.channels * size_of(task.datapath.x.dtype) +
                           geometry.filters * size_of(task.epilogue.out_dtype);
  const double piece = 2 * costs.pass_seconds + schedule.product.candidate.seconds +
                       static_cast<double>(schedule.v_bytes() + schedule.m_bytes()) / bandwidth;
  double group = static_cast<double>(schedule.pieces()) * piece +
                 static_cast<double>(geometry.pixels() * pixel_bytes) / bandwidth;
  if (!task.prepared_weights) {
    group +=
        2 * costs.pass_seconds + 2 * static_cast<double>(schedule.group_weight_bytes()) / bandwidth;
  }
  return static_cast<double>(geometry.groups()) * group;
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(Task task, Schedule schedule)
      : task_(std::move(task)),
        schedule_(std::move(schedule)),
        product_(schedule_.product.build()) {}

  [[nodiscard]] std::string weight_format() const override {
    return fmt::format("winograd {} for {}", schedule_.tiling.side, product_->weight_format());
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    for (std::int64_t group = 0; group < task_.geometry.groups(); ++group) {
      std::byte* u = packed + group * schedule_.group_weight_bytes();
      winograd_filters(task_, schedule_.tiling, group, schedule_.product.task.geometry.channels,
                       w.data, reinterpret_cast<float*>(u), stream);
      if (schedule_.product.candidate.packed_weight_bytes > 0) {
        product_->pack_weights({u}, u + schedule_.u_bytes(), stream);
      }
    }
  }

  void run(const Arguments& arguments) const override {
    const Tiling& tiling = schedule_.tiling;
    auto* v = reinterpret_cast<float*>(arguments.workspace);
    auto* m = reinterpret_cast<float*>(arguments.workspace + schedule_.v_bytes());
    Arguments product = schedule_.product.task.arguments(v, nullptr, m);
    product.workspace = arguments.workspace + schedule_.v_bytes() + schedule_.m_bytes();
    product.stream = arguments.stream;
    for (std::int64_t group = 0; group < task_.geometry.groups(); ++group) {
      const std::byte* u = arguments.packed_w + group * schedule_.group_weight_bytes();
      product.w.data = u;
      product.packed_w = u + schedule_.u_bytes();
      for (std::int64_t first = 0; first < tiling.tiles(); first += schedule_.piece_tiles()) {
        // After a short last piece, the product also multiplies rows that nobody reads.
        const std::int64_t tiles = std::min(schedule_.piece_tiles(), tiling.tiles() - first);
        const auto piece = [&](const ImageStrides& strides) {
          return WinogradPiece{group, first, tiles, strides.column, strides.group.along[0]};
        };
        winograd_input(task_, tiling, piece(schedule_.product.task.geometry.x), arguments.x.data, v,
                       arguments.stream);
        product_->run(product);
        winograd_output(task_, tiling, piece(product.epilogue.out_strides), m, arguments.epilogue,
                        arguments.stream);
      }
    }
  }

 private:
  Task task_;
  Schedule schedule_;
  std::unique_ptr<Kernel> product_;
};

std::string describe(const Config& config) {
  return fmt::format("most_megabytes={} product_rank={}", config[0], config[1]);
}

template <int Side>
Offer offer(const Task& task, const DeviceInfo& device) {
  std::string reason = winograd::obstacle(task.geometry);
  if (reason.empty()) reason = winograd_size_obstacle(task.geometry, {task.geometry, Side}, 1);
  if (!reason.empty()) return decline(reason);

  Offer offer{.only_by_name = winograd::only_by_name(task)};
  const auto cache = static_cast<int>(device.cache_bytes / kMegabyte);
  std::int64_t last_piece = 0;
  const int most = most_megabytes(task, Side);
  for (const int wanted : {most, 2 * cache, cache, 2 * cache / 3, cache / 2, cache / 3}) {
    const int megabytes = std::min(wanted, most);
    const auto ways = schedules(task, device, Side, megabytes);
    if (ways.empty() || ways[0].piece_tiles() == last_piece) continue;
    last_piece = ways[0].piece_tiles();
    for (int rank = 0; rank < kProductChoices && rank < std::ssize(ways); ++rank) {
      const Schedule& way = ways[rank];
      offer.candidates.push_back({{megabytes, rank},
                                  estimate(task, device, way),
                                  way.workspace_bytes(),
                                  task.geometry.groups() * way.group_weight_bytes()});
    }
  }
  if (offer.candidates.empty()) return decline("one Winograd tile exceeds the workspace limit");
  return offer;
}

template <int Side>
std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device, const Config& config) {
  return std::make_unique<WinogradKernel>(task,
                                          schedules(task, device, Side, config[0]).at(config[1]));
}

}  // namespace

Solver winograd_solver() {
  return {"winograd", winograd::kSupported, offer<4>, build<4>, describe};
}

Solver winograd_2x2_solver() {
  return {"winograd-2x2", winograd::kSupported, offer<2>, build<2>, describe};
}

}  // namespace anymul::gpu
