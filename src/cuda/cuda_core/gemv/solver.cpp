#include "cuda/cuda_core/gemv/solver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "cuda/costs.hpp"
#include "cuda/cuda_core/gemv/rows.hpp"
#include "cuda/cuda_core/lookup/planes.hpp"
#include "cuda/runtime.hpp"
#include "multiplier/model.hpp"

namespace anymul::gpu {
namespace gemv {
namespace {

constexpr int kWarp = 32;
constexpr std::int64_t kMostPixels = 256;
/// A lane adds 16-bit entries in 32 bits.
constexpr std::int64_t kMostChannels = std::int64_t{kWarp} << 16;

std::vector<std::int32_t> products_of(const Task& task) {
  if (!task.is_exact()) {
    const auto table = task.multiplier().model().byte_table();
    return {table.begin(), table.end()};
  }
  const auto code = [](const OperandType& type, int byte) {
    return type.is_signed() ? static_cast<std::int8_t>(byte) : byte;
  };
  std::vector<std::int32_t> products;
  for (int x = 0; x < kByteCodes; ++x) {
    for (int w = 0; w < kByteCodes; ++w)
      products.push_back(code(task.datapath.x, x) * code(task.datapath.w, w));
  }
  return products;
}

int blocks_for(const Geometry& geometry, const DeviceInfo& device, int lanes) {
  return static_cast<int>(
      std::min<std::int64_t>(ceil_div(team_count(geometry) * lanes, kWarp), device.processors));
}

class GemvKernel final : public Kernel {
 public:
  GemvKernel(Task task, const DeviceInfo& device, Settings settings)
      : task_(std::move(task)),
        settings_(settings),
        blocks_(blocks_for(task_.geometry, device, settings.lanes)) {
    const std::vector<std::int32_t> products = products_of(task_);
    const std::int32_t lowest = std::ranges::min(products);
    std::vector<std::uint16_t> entries(products.size());
    std::ranges::transform(products, entries.begin(),
                           [&](std::int32_t product) { return product - lowest; });
    entries_ = upload(std::as_bytes(std::span(entries)));
    table_ = {static_cast<const std::uint16_t*>(entries_.get()), lowest, entries[0]};
  }

  void run(const Arguments& arguments) const override {
    run_rows(task_, table_, settings_, blocks_, arguments);
  }

 private:
  Task task_;
  Settings settings_;
  int blocks_;
  std::shared_ptr<const void> entries_;
  Table table_;
};

std::string obstacle(const Task& task) {
  const Geometry& geometry = task.geometry;
  if (geometry.taps() > 1 || geometry.rows.reads_padding() || geometry.columns.reads_padding()) {
    return "it takes only matrix products, and 1x1 convolutions without padding";
  }
  if (geometry.pixels() > kMostPixels) return fmt::format("it takes at most {} rows", kMostPixels);
  if (geometry.channels > kMostChannels || team_count(geometry) > 1 << 30) {
    return "a size is beyond 32-bit indices";
  }
  for (const OperandType* type : {&task.datapath.x, &task.datapath.w}) {
    if (size_of(type->dtype) > 1) return "its codes must be stored as bytes";
    if (type->needs_masking() && type->format != OperandFormat::unsigned_int &&
        task.has(Feature::zero_points)) {
      return "it does not mask signed codes for zero points";
    }
  }
  const bool fits = task.is_exact() || TablePlanes::count_for(task.multiplier()) == 1;
  return fits ? "" : "the products span more than 16 bits";
}

double seconds(const Task& task, const DeviceInfo& device, const Settings& settings) {
  const GpuCosts& costs = costs_of(device);
  const Geometry& geometry = task.geometry;
  const bool is_dense = geometry.x.channel == 1 && geometry.w.channel == 1 &&
                        geometry.w.filter % kCodes == 0 &&
                        std::min(task.x_alignment, task.w_alignment) >= kCodes;
  const double steps =
      std::ceil(static_cast<double>(geometry.channels) / (settings.lanes * kCodes));
  const double warps = std::ceil(static_cast<double>(team_count(geometry) * settings.lanes) /
                                 kWarp / device.processors);
  const double step = kWarp * kCodes * kFilters / costs.gemv_products_per_cycle *
                      (settings.stages_table ? 1 : costs.gemv_unstaged_time);
  const double busy = warps * (steps * step + costs.gemv_cycles_per_row);
  const double waiting =
      std::ceil(warps * kWarp / kThreads) * (steps + 2) * costs.gemv_step_latency;
  const double cycles = std::max(busy, waiting) * (is_dense ? 1 : costs.gemv_strided_time) +
                        (settings.stages_table ? costs.gemv_staging_cycles : 0);
  const auto bytes = static_cast<double>(geometry.groups() * geometry.filters * geometry.channels);
  return costs.launch_seconds + std::max(cycles / device.clock_hz, moving_seconds(device, bytes));
}

Offer offer(const Task& task, const DeviceInfo& device) {
  if (std::string reason = obstacle(task); !reason.empty()) return decline(std::move(reason));
  // A lane finishes each filter, and fewer than eight would leave lines of the cache half read.
  const auto runs = static_cast<unsigned>(ceil_div<std::int64_t>(task.geometry.channels, kCodes));
  const int most = std::clamp(static_cast<int>(std::bit_floor(runs)), kFilters, kWarp);
  const int least = task.geometry.channels > kMostChannels / 4 ? most : std::min(most, 8);
  Offer offer;
  for (int lanes = most; lanes >= least; lanes /= 2) {
    for (const bool stages : {true, false}) {
      if (stages && device.shared_bytes < kTableBytes) continue;
      offer.candidates.push_back({.config = {lanes, stages ? 1 : 0},
                                  .seconds = seconds(task, device, {lanes, stages}),
                                  .sums_windows = true,
                                  .sums_filters = true});
    }
  }
  return offer;
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device, const Config& config) {
  return std::make_unique<GemvKernel>(task, device, Settings{config[0], config[1] != 0});
}

std::string describe(const Config& config) {
  return fmt::format("lanes={} table={}", config[0], config[1] != 0 ? "shared" : "global");
}

}  // namespace
}  // namespace gemv

Solver gemv_solver() {
  return {"gemv",
          kEpilogueSteps |
              Features{Feature::exact_integers, Feature::approximate_integers, Feature::wide_sums},
          gemv::offer, gemv::build, gemv::describe};
}

}  // namespace anymul::gpu
