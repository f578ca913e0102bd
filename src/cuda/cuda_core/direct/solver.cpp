#include "cuda/cuda_core/direct/solver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/cuda_core/direct/dots.hpp"
#include "cuda/cuda_core/direct/strips.hpp"
#include "cuda/cuda_core/shared/call.hpp"
#include "cuda/cuda_core/shared/cost.hpp"
#include "cuda/cuda_core/shared/truncation.hpp"

namespace anymul::gpu {
namespace direct {
namespace {

constexpr std::int64_t kMostThreads = std::numeric_limits<std::int32_t>::max();

/// A config is the method, then the `Lanes` of an output or the strips of a thread.
enum Method : std::uint8_t { kDots = 0, kStrips = 1 };

class DotsKernel final : public Kernel {
 public:
  DotsKernel(Task task, Lanes lanes)
      : task_(std::move(task)), core_(task_.multiplier()), lanes_(lanes) {}

  void run(const Arguments& arguments) const override {
    run_dots(task_, core_.get(), lanes_, arguments);
  }

 private:
  Task task_;
  DeviceCore core_;
  Lanes lanes_;
};

class StripsKernel final : public Kernel {
 public:
  StripsKernel(Task task, const DeviceInfo& device, int strips)
      : task_(std::move(task)),
        core_(task_.multiplier()),
        strips_(strips),
        method_(StripMethod::of(task_, device)) {
    if (method_.uses_plane) planes_.emplace(task_.multiplier());
  }

  void run(const Arguments& arguments) const override {
    run_strips(task_, core_.get(), planes_ ? &*planes_ : nullptr, method_, strips_, arguments);
  }

 private:
  Task task_;
  DeviceCore core_;
  std::optional<TablePlanes> planes_;
  int strips_;
  StripMethod method_;
};

/// What each thread of a launch does.
struct Work {
  double threads;
  double instructions;
  double waits;  ///< for memory, one after another
};

double seconds(const Task& task, const DeviceInfo& device, const Work& work) {
  const GpuCosts& costs = costs_of(device);
  const double alone =
      (work.waits * costs.cycles_per_wait + work.instructions * costs.cycles_per_instruction) /
      device.clock_hz;
  const double together =
      work.threads * work.instructions / (device.processors * instruction_rate(device));
  return costs.launch_seconds + std::max({alone, together, memory_seconds(task, device)});
}

double reading_instructions(const OperandType& type, const GpuCosts& costs) {
  return type.quantized ? costs.read_and_quantize : costs.read_operand;
}

void offer_dots(const Task& task, const DeviceInfo& device, std::vector<Candidate>& candidates) {
  const Geometry& geometry = task.geometry;
  const std::int64_t outputs = geometry.groups() * geometry.pixels() * geometry.filters;
  if (outputs > kMostThreads || geometry.taps() > kMostThreads) return;
  const bool ordered = task.precision() == Precision::ordered;
  if (ordered && geometry.channels > 1 && geometry.taps() > 1) return;

  const GpuCosts& costs = costs_of(device);
  const double per_batch =
      costs.dot_batch + kDotBatch * (reading_instructions(task.datapath.x, costs) +
                                     reading_instructions(task.datapath.w, costs) +
                                     instructions_per_product(task, costs));
  const int most = ordered ? 1 : kDotThreads;
  for (int taps = 1; taps <= most && taps < 2 * geometry.taps(); taps *= 2) {
    for (int channels = 1; channels * taps <= most && channels <= ceil_div(geometry.channels, 4);
         channels *= 2) {
      const auto turns = static_cast<double>(ceil_div(geometry.taps(), taps));
      const double batches =
          turns * static_cast<double>(ceil_div(geometry.channels, channels * kDotBatch));
      const Work work{static_cast<double>(outputs * channels * taps),
                      costs.dot_thread + costs.dot_tap * turns + batches * per_batch, batches};
      candidates.push_back({{kDots, channels, taps}, seconds(task, device, work)});
    }
  }
}

void offer_strips(const Task& task, const DeviceInfo& device, std::vector<Candidate>& candidates) {
  const Geometry& geometry = task.geometry;
  if (geometry.groups() != geometry.group_sizes[0] || !strips_reach(geometry)) return;

  const GpuCosts& costs = costs_of(device);
  const StripMethod method = StripMethod::of(task, device);
  const bool sliding = method.slides;
  const bool short_cut = ShortCut::of(task.multiplier().model().core()).has_value();
  const double multiplying = method.uses_plane ? costs.strip_plane_product
                             : short_cut       ? costs.strip_short_cut_product
                                               : instructions_per_product(task, costs);
  const double reading =
      reading_instructions(task.datapath.x, costs) + (short_cut ? costs.strip_short_cut_decode : 0);
  const auto depth = static_cast<double>(geometry.depth());
  const double reads = sliding ? costs.sliding_reads * static_cast<double>(geometry.rows.stride)
                               : costs.reads_per_tap * depth;
  const double per_strip =
      kStripRows * (costs.strip_output + reads * reading + depth * multiplying);
  for (const int strips : {1, 2, 4}) {
    const std::int64_t threads = strip_threads(geometry, strips);
    if (threads > kMostThreads || (strips > 1 && kStripRows * strips > geometry.rows.output))
      continue;
    const Work work{static_cast<double>(threads), costs.strip_thread + strips * per_strip,
                    strips * (sliding ? 2 : depth)};
    candidates.push_back({.config = {kStrips, strips},
                          .seconds = seconds(task, device, work),
                          .sums_windows = sliding});
  }
}

Offer offer(const Task& task, const DeviceInfo& device) {
  std::vector<Candidate> candidates;
  offer_dots(task, device, candidates);
  offer_strips(task, device, candidates);
  if (candidates.empty()) return decline("the problem is too large for 32-bit indices");
  return {cheapest(std::move(candidates))};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device, const Config& config) {
  if (config[0] == kDots) return std::make_unique<DotsKernel>(task, Lanes{config[1], config[2]});
  return std::make_unique<StripsKernel>(task, device, config[1]);
}

std::string describe(const Config& config) {
  if (config[0] == kStrips) return fmt::format("kernel=strips strips={}", config[1]);
  return fmt::format("kernel=dots channel_lanes={} tap_lanes={}", config[1], config[2]);
}

}  // namespace
}  // namespace direct

Solver direct_solver() {
  return {"direct", kAnyProductInOrder, direct::offer, direct::build, direct::describe};
}

}  // namespace anymul::gpu
