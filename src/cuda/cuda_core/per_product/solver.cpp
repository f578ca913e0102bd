#include "cuda/cuda_core/per_product/solver.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "cuda/cuda_core/per_product/tiles.hpp"
#include "cuda/cuda_core/shared/call.hpp"
#include "cuda/cuda_core/shared/cost.hpp"
#include "cuda/cuda_core/shared/truncation.hpp"

namespace anymul::gpu {
namespace {

class PerProductKernel final : public Kernel {
 public:
  explicit PerProductKernel(Task task) : task_(std::move(task)), core_(task_.multiplier()) {}

  void run(const Arguments& arguments) const override {
    run_product_tiles(task_, core_.get(), arguments);
  }

 private:
  Task task_;
  DeviceCore core_;
};

Offer offer(const Task& task, const DeviceInfo& device) {
  const GpuCosts& costs = costs_of(device);
  const double per_product = costs.tile_fetch + (ShortCut::of(task.multiplier().model().core())
                                                     ? costs.tile_short_cut_product
                                                     : instructions_per_product(task, costs));
  const double per_tile =
      kProductTile * kProductTile *
      (costs.tile_output + per_product * static_cast<double>(task.geometry.depth()));
  const double rounds =
      std::max(costs.tile_least_waves,
               static_cast<double>(ceil_div(product_tile_count(task.geometry), device.processors)));
  const double seconds =
      std::max(rounds * per_tile / instruction_rate(device), memory_seconds(task, device));
  return {{{.seconds = costs.launch_seconds + seconds}}};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& /*device*/,
                              const Config& /*config*/) {
  return std::make_unique<PerProductKernel>(task);
}

}  // namespace

Solver per_product_solver() {
  return {"per-product", kAnyProductInOrder | Features{Feature::float_ports}, offer, build};
}

}  // namespace anymul::gpu
