#include "cuda/cuda_core/netlist/solver.hpp"

#include <algorithm>
#include <utility>

#include "cuda/cuda_core/netlist/sums.hpp"
#include "cuda/cuda_core/shared/cost.hpp"
#include "multiplier/model.hpp"
#include "netlist/kernel.hpp"
#include "plan/backends.hpp"

namespace anymul::gpu {
namespace {

/// Of the planes of one sum's products.
std::size_t sum_bytes(const netlist::SlicedCall& call) {
  return sizeof(Plane) * call.outputs * call.x.runs();
}

/// The products of a batch of sums pass through the workspace. Adding them takes a thread for each
/// sum, so a batch should be large enough to fill the device.
std::int64_t batch_sums(const Task& task) {
  constexpr std::size_t kMostBytes = std::size_t{256} << 20;
  const netlist::SlicedCall call = netlist::call_of(task);
  const auto fitting =
      static_cast<std::int64_t>(std::min(kMostBytes, task.workspace_limit / 2) / sum_bytes(call));
  const std::int64_t batches = ceil_div(call.sum_count(), std::max<std::int64_t>(fitting, 1));
  const std::int64_t even = ceil_div(call.sum_count(), batches);
  // Whole warps keep each plane's row aligned.
  constexpr std::int64_t kWarp = 32;
  return even < kWarp ? even : round_up(even, kWarp);
}

class NetlistKernel final : public netlist::SlicedKernel {
 public:
  NetlistKernel(const Task& task, const DeviceInfo& device, std::int64_t batch_sums)
      : SlicedKernel(task, backend_of(device.device)),
        gates_(Netlist::of(task.multiplier().model().core())),
        batch_sums_(batch_sums) {}

 private:
  void add_slices(const netlist::SlicedCall& call, std::byte* scratch,
                  Stream stream) const override {
    run_slicing(call.x, stream);
    run_slicing(call.w, stream);
    for (std::int64_t first = 0; first < call.sum_count(); first += batch_sums_) {
      const SumBatch batch{first, std::min(batch_sums_, call.sum_count() - first),
                           reinterpret_cast<Plane*>(scratch)};
      gates_.run(call, batch, stream);
      run_sliced_sums(call, batch, stream);
    }
  }

  GateKernel gates_;
  std::int64_t batch_sums_;
};

Offer offer(const Task& task, const DeviceInfo& device) {
  if (std::string reason = netlist::obstacle(task); !reason.empty()) {
    return decline(std::move(reason));
  }
  const netlist::SlicedCall call = netlist::call_of(task);
  const std::int64_t batch = batch_sums(task);
  const auto sums = static_cast<double>(call.sum_count());
  constexpr double kInstructionsPerFloatRun = 1500;
  const double per_run = task.multiplier().model().core().parameters[0] +
                         (task.is_integer() ? 0 : kInstructionsPerFloatRun);
  Candidate candidate = NetlistKernel::candidate(task, device, backend_of(device.device));
  candidate.config[0] = static_cast<int>(batch);
  candidate.workspace_bytes += block_bytes(batch * sum_bytes(call));
  candidate.seconds +=
      sums * call.x.runs() * per_run / instruction_rate(device) / device.processors +
      2 * sums * static_cast<double>(sum_bytes(call)) / device.bytes_per_second +
      2 * (1 + sums / static_cast<double>(batch)) * costs_of(device).launch_seconds;
  return {{candidate}};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device, const Config& config) {
  return std::make_unique<NetlistKernel>(task, device, config[0]);
}

std::string describe(const Config& config) { return "batch=" + std::to_string(config[0]); }

}  // namespace

Solver netlist_solver() { return {"netlist", netlist::kSupported, offer, build, describe}; }

}  // namespace anymul::gpu
