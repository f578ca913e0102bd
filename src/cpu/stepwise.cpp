#include "cpu/stepwise.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/methods/product_function.hpp"
#include "cpu/simd/steps.hpp"
#include "cpu/threads.hpp"
#include "plan/backends.hpp"
#include "stepwise/kernel.hpp"

namespace anymul::cpu {
namespace {

constexpr stepwise::PanelShape kShape{1, kStepLanes};

class Stepwise final : public stepwise::StepwiseKernel {
 public:
  Stepwise(const Task& task, const DeviceInfo& device)
      : StepwiseKernel(task, kShape, backend_of(device.device)),
        function_(task),
        add_(step_function(task.is_integer())),
        threads_(device.processors) {
    if (task.is_integer() || stepwise::product_kind(task) != stepwise::WordProducts::Kind::core) {
      return;
    }
    function_.prepare();
    multiply_each_ = function_.kernel(DType::f32).multiply_each;
  }

 private:
  void add_up(const stepwise::SumsCall& call, Stream /*stream*/) const override {
    constexpr Index kStepsPerShare = 1 << 13;
    const Index pixels = call.geometry.pixels();
    const Index each = ceil_div(kStepsPerShare, call.geometry.depth() + 8);
    const Index shares = ceil_div(pixels, each);
    // Pixels change fastest, so that a block of weights stays in the cache.
    parallel_for(call.geometry.groups() * call.w_panel.blocks * shares, threads_,
                 [&](Index index, int /*worker*/) {
                   const Index block = index / shares;
                   const Index first = index % shares * each;
                   add_({call,
                         multiply_each_,
                         function_.core(),
                         block / call.w_panel.blocks,
                         {first, std::min(each, pixels - first)},
                         block % call.w_panel.blocks * kStepLanes});
                 });
  }

  ProductFunction function_;
  decltype(ProductKernel::multiply_each) multiply_each_ = nullptr;
  StepFunction* add_;
  int threads_;
};

Offer offer(const Task& task, const DeviceInfo& device) {
  if (std::string reason = stepwise::obstacle(task); !reason.empty()) {
    return decline(std::move(reason));
  }
  const double cycles = task.is_integer() ? 1 : 4;
  const auto filters = static_cast<double>(task.geometry.filters);
  const double lanes = static_cast<double>(round_up<Index>(task.geometry.filters, kStepLanes));
  Candidate candidate = Stepwise::candidate(task, kShape, device, backend_of(device.device));
  candidate.seconds +=
      task.products() * lanes / filters * cycles / device.clock_hz / device.processors;
  return {{candidate}};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device,
                              const Config& /*config*/) {
  return std::make_unique<Stepwise>(task, device);
}

}  // namespace

Solver stepwise_solver() {
  return {"stepwise", stepwise::kSupported | Features{Feature::netlist}, offer, build};
}

}  // namespace anymul::cpu
