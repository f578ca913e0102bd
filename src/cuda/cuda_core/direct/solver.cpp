#include "cuda/cuda_core/direct/solver.hpp"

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
enum Method : std::uint8_t { kDots, kStrips };

class DotsKernel final : public Kernel {
 public:
  DotsKernel(Task task, Lanes lanes)
      : task_(std::move(task)), core_(task_.multiplier), lanes_(lanes) {}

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
        core_(task_.multiplier),
        strips_(strips),
        method_(StripMethod::of(task_, device)) {
    if (method_.uses_plane) planes_.emplace(task_.multiplier);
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
  constexpr double kClocksPerWait = 400;
  constexpr double kClocksPerInstruction = 3;  // of a thread that nothing holds up
  const double alone =
      (work.waits * kClocksPerWait + work.instructions * kClocksPerInstruction) / device.clock_hz;
  const double together =
      work.threads * work.instructions / (device.processors * instruction_rate(device));
  return kLaunchSeconds + std::max({alone, together, memory_seconds(task, device)});
}

double reading_instructions(const OperandType& type) { return type.quantized ? 14 : 7; }

void offer_dots(const Task& task, const DeviceInfo& device, std::vector<Candidate>& candidates) {
  const Geometry& geometry = task.geometry;
  const std::int64_t outputs = geometry.groups() * geometry.pixels() * geometry.filters;
  if (outputs > kMostThreads || geometry.taps() > kMostThreads) return;
  const bool ordered = task.precision == Precision::ordered;
  if (ordered && geometry.channels > 1 && geometry.taps() > 1) return;

  const double per_batch =
      120 + kDotBatch * (reading_instructions(task.x) + reading_instructions(task.w) +
                         instructions_per_product(task));
  const int most = ordered ? 1 : kDotThreads;
  for (int taps = 1; taps <= most && taps < 2 * geometry.taps(); taps *= 2) {
    for (int channels = 1; channels * taps <= most && channels <= ceil_div(geometry.channels, 4);
         channels *= 2) {
      const auto turns = static_cast<double>(ceil_div(geometry.taps(), taps));
      const double batches =
          turns * static_cast<double>(ceil_div(geometry.channels, channels * kDotBatch));
      const Work work{static_cast<double>(outputs * channels * taps),
                      400 + 50 * turns + batches * per_batch, batches};
      candidates.push_back({{kDots, channels, taps}, seconds(task, device, work)});
    }
  }
}

void offer_strips(const Task& task, const DeviceInfo& device, std::vector<Candidate>& candidates) {
  const Geometry& geometry = task.geometry;
  if (geometry.groups() != geometry.group_sizes[0] || !strips_reach(geometry)) return;

  const StripMethod method = StripMethod::of(task, device);
  const bool sliding = method.slides;
  const bool short_cut = ShortCut::of(task.multiplier.model().core()).has_value();
  const double multiplying = method.uses_plane ? 10
                             : short_cut       ? 7
                                               : instructions_per_product(task);
  const double reading = reading_instructions(task.x) + (short_cut ? 45 : 0);
  const auto depth = static_cast<double>(geometry.depth());
  const double reads = sliding ? 3.6 * static_cast<double>(geometry.rows.stride) : 2.5 * depth;
  const double per_strip = kStripRows * (20 + reads * reading + depth * multiplying);
  for (const int strips : {1, 2, 4}) {
    const std::int64_t threads = strip_threads(geometry, strips);
    if (threads > kMostThreads || (strips > 1 && kStripRows * strips > geometry.rows.output))
      continue;
    const Work work{static_cast<double>(threads), 200 + strips * per_strip,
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

}  // namespace
}  // namespace direct

Solver direct_solver() { return {"direct", direct::offer, direct::build}; }

}  // namespace anymul::gpu
