#include "cpu/netlist.hpp"

#include <utility>

#include "cpu/simd/gates.hpp"
#include "cpu/threads.hpp"
#include "multiplier/model.hpp"
#include "netlist/kernel.hpp"
#include "plan/backends.hpp"

namespace anymul::cpu {
namespace {

Schedule schedule_of(const Task& task) {
  return Schedule(Netlist::of(task.multiplier().model().core()));
}

class NetlistKernel final : public netlist::SlicedKernel {
 public:
  NetlistKernel(const Task& task, const DeviceInfo& device)
      : SlicedKernel(task, backend_of(device.device)),
        schedule_(schedule_of(task)),
        add_(gate_functions().add_sums),
        threads_(device.processors) {}

 private:
  void add_slices(const netlist::SlicedCall& call, std::byte* scratch,
                  Stream /*stream*/) const override {
    for (const netlist::Sliced* side : {&call.x, &call.w}) {
      constexpr std::int64_t kShare = 256;
      const std::int64_t count = side->all_lines() * side->runs();
      parallel_for(ceil_div(count, kShare), threads_, [&](std::int64_t share, int /*worker*/) {
        const std::int64_t end = std::min(count, (share + 1) * kShare);
        for (std::int64_t index = share * kShare; index < end; ++index) side->slice(index);
      });
    }
    parallel_for(ceil_div<std::int64_t>(call.sum_count(), kSlotWords), threads_,
                 [&](std::int64_t share, int worker) {
                   add_(
                       call, share * kSlotWords, schedule_,
                       reinterpret_cast<Slot*>(scratch) + std::int64_t{worker} * schedule_.slots());
                 });
  }

  Schedule schedule_;
  decltype(GateFunctions::add_sums) add_;
  int threads_;
};

Offer offer(const Task& task, const DeviceInfo& device) {
  if (std::string reason = netlist::obstacle(task); !reason.empty()) {
    return decline(std::move(reason));
  }
  constexpr double kGatesPerCycle = 300;
  const netlist::SlicedCall call = netlist::call_of(task);
  const double cycles = task.multiplier().model().core().parameters[0] / kGatesPerCycle +
                        (task.is_integer() ? 3 : 20);
  const double lanes = static_cast<double>(round_up<std::int64_t>(call.sum_count(), kSlotWords)) *
                       call.x.runs() * kPlaneLanes;
  Candidate candidate = NetlistKernel::candidate(task, device, backend_of(device.device));
  candidate.workspace_bytes += sizeof(Slot) * schedule_of(task).slots() * device.processors;
  candidate.seconds += lanes * cycles / device.clock_hz / device.processors;
  return {{candidate}};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device,
                              const Config& /*config*/) {
  return std::make_unique<NetlistKernel>(task, device);
}

}  // namespace

Solver netlist_solver() { return {"netlist", netlist::kSupported, offer, build}; }

}  // namespace anymul::cpu
