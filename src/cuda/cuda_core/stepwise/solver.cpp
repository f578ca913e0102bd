#include "cuda/cuda_core/stepwise/solver.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cuda/cuda_core/shared/cost.hpp"
#include "cuda/cuda_core/stepwise/shortcuts.hpp"
#include "cuda/runtime.hpp"
#include "plan/backends.hpp"
#include "stepwise/kernel.hpp"

namespace anymul::gpu {
namespace {

constexpr stepwise::PanelShape kShape{0, 0, kQuad};

struct Way {
  std::string_view name;
  double instructions;  ///< for each product
};

/// By `Shortcut`.
constexpr std::array<Way, 8> kWays{{{"general", 90},
                                    {"clamped", 2.2},
                                    {"clamped-table", 10},
                                    {"fused", 1.2},
                                    {"split", 5},
                                    {"halves", 1.4},
                                    {"blocks", 8},
                                    {"split-table", 12}}};
constexpr double kGeneralIntegerInstructions = 20;

class Stepwise final : public stepwise::StepwiseKernel {
 public:
  Stepwise(const Task& task, const DeviceInfo& device, const ShortcutCall& shortcut)
      : StepwiseKernel(task, kShape, backend_of(device.device)),
        shortcut_(shortcut),
        table_(upload(table_for(task, shortcut))) {
    shortcut_.table = table_.get();
  }

 private:
  void add_up(const stepwise::SumsCall& call, Stream stream) const override {
    const bool has_shortcut = shortcut_.kind != Shortcut::none;
    if (has_shortcut) run_step_tiles(call, shortcut_, stream);
    if (!has_shortcut || !call.is_integer) run_general_steps(call, has_shortcut, stream);
  }

  ShortcutCall shortcut_;
  std::shared_ptr<const void> table_;
};

double seconds_of(const Task& task, const DeviceInfo& device, Shortcut shortcut) {
  const Geometry& geometry = task.geometry;
  const bool is_general = shortcut == Shortcut::none;
  const double instructions = is_general && task.is_integer()
                                  ? kGeneralIntegerInstructions
                                  : kWays.at(static_cast<std::size_t>(shortcut)).instructions;
  // What keeps a multiprocessor busy: a tile, or a quad of sums for each of many threads.
  constexpr std::int64_t kGeneralShare = 512 * kQuad;
  const std::int64_t share = is_general ? kGeneralShare : kStepTile * kStepTile;
  const std::int64_t outputs = geometry.groups() *
                               round_up(geometry.pixels(), is_general ? 1 : kStepTile) *
                               round_up(geometry.filters, is_general ? kQuad : kStepTile);
  const auto own = static_cast<double>(round_up(ceil_div(outputs, device.processors), share));
  return own * static_cast<double>(geometry.depth()) * instructions / instruction_rate(device);
}

Offer offer(const Task& task, const DeviceInfo& device) {
  if (std::string reason = stepwise::obstacle(task); !reason.empty()) {
    return decline(std::move(reason));
  }
  Offer offer;
  for (const Shortcut shortcut : {shortcut_for(task, device).kind, Shortcut::none}) {
    Candidate candidate = Stepwise::candidate(task, kShape, device, backend_of(device.device));
    candidate.config[0] = static_cast<int>(shortcut);
    candidate.seconds += seconds_of(task, device, shortcut);
    offer.candidates.push_back(candidate);
    if (shortcut == Shortcut::none) break;
  }
  return offer;
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device, const Config& config) {
  return std::make_unique<Stepwise>(task, device,
                                    config[0] == 0 ? ShortcutCall{} : shortcut_for(task, device));
}

std::string describe(const Config& config) {
  return "steps=" + std::string(kWays.at(static_cast<std::size_t>(config[0])).name);
}

}  // namespace

Solver stepwise_solver() { return {"stepwise", stepwise::kSupported, offer, build, describe}; }

}  // namespace anymul::gpu
