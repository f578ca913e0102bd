#include "cuda/tensor_core/hopper/own_sums.hpp"

#include <fmt/format.h>

#include <utility>

#include "cuda/costs.hpp"
#include "cuda/tensor_core/hopper/shape.hpp"
#include "plan/backends.hpp"
#include "stepwise/kernel.hpp"

namespace anymul::gpu::hopper {
namespace {

OwnTiles tiles_of(const Task& task, const OperandType& operand, std::int64_t lines,
                  int tile_lines) {
  const ElementFormat element = operand.float_element();
  const bool is_short = element.exponent_bits() == 5;
  const OwnType type = element.bits == 8    ? (is_short ? OwnType::e5m2 : OwnType::e4m3)
                       : element.bits == 16 ? (is_short ? OwnType::fp16 : OwnType::bf16)
                                            : OwnType::tf32;
  const int bytes = type == OwnType::tf32 ? 4 : element.bits / 8;
  return {type, tile_lines, static_cast<int>(ceil_div(lines, tile_lines)),
          static_cast<int>(ceil_div(task.geometry.depth() * bytes, kChunkBytes))};
}

OwnProduct product_of(const Task& task) {
  const Geometry& geometry = task.geometry;
  return {.x_tiles = tiles_of(task, task.datapath.x, geometry.pixels(), kOwnPixels),
          .w_tiles = tiles_of(task, task.datapath.w, geometry.filters, kOwnFilters),
          .groups = geometry.groups(),
          .sums = {DType::f32, geometry.pixels(), round_up(geometry.filters, kRun)}};
}

std::size_t bytes_of(const OwnProduct& product, const OwnTiles& tiles) {
  return static_cast<std::size_t>(product.groups) * tiles.tiles * tiles.chunks * tiles.tile_lines *
         kChunkBytes;
}

/// The workspace holds x's tiles and the raw sums.
class OwnSums final : public Kernel {
 public:
  OwnSums(Task task, const Backend& backend)
      : task_(std::move(task)),
        backend_(backend),
        product_(product_of(task_)),
        x_(stepwise::x_lines(task_)),
        w_(stepwise::w_lines(task_)),
        finish_(stepwise::finishing(task_, product_.sums)) {}

  [[nodiscard]] std::string weight_format() const override {
    return fmt::format("own tiles {}", static_cast<int>(product_.w_tiles.type));
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    Lines lines = w_;
    lines.source = stepwise::from_origin(task_, w);
    pack_own_tiles(lines, product_.w_tiles, packed, stream);
  }

  void run(const Arguments& arguments) const override {
    Lines lines = x_;
    lines.source = arguments.x;
    pack_own_tiles(lines, product_.x_tiles, arguments.workspace, arguments.stream);
    OwnProduct product = product_;
    product.x = arguments.workspace;
    product.w = arguments.packed_w;
    product.sums.data = arguments.workspace + bytes_of(product, product.x_tiles);
    run_own_sums(product, arguments.stream);
    FinishSumsPass finish = finish_;
    finish.sums = product.sums;
    finish.epilogue = arguments.epilogue;
    backend_.run(&finish, arguments.stream);
  }

 private:
  Task task_;
  const Backend& backend_;
  OwnProduct product_;
  Lines x_;
  Lines w_;
  FinishSumsPass finish_;
};

Offer offer(const Task& task, const DeviceInfo& device) {
  if (std::string reason = stepwise::obstacle(task); !reason.empty()) {
    return decline(std::move(reason));
  }
  if (device.compute_capability != 90) return decline("needs compute capability 9.0");
  if (task.datapath.options.accumulator != Accumulator("h100") || task.epilogue.start.present) {
    return decline("it takes only the accumulator h100, with no options and no start");
  }
  const OwnProduct product = product_of(task);
  Candidate candidate{.workspace_bytes = bytes_of(product, product.x_tiles) +
                                         stepwise::bytes_of(task, product.sums),
                      .packed_weight_bytes = bytes_of(product, product.w_tiles)};
  const std::size_t moved =
      candidate.workspace_bytes + (task.prepared_weights ? 0 : candidate.packed_weight_bytes);
  const std::int64_t waves =
      ceil_div(product.groups * product.x_tiles.tiles * product.w_tiles.tiles, device.processors);
  const double cycles = static_cast<double>(waves * product.x_tiles.chunks) * kOwnPixels *
                        kOwnFilters / costs_of(device).wgmma_sums_per_cycle;
  candidate.seconds =
      cycles / device.clock_hz +
      backend_of(device.device).pass_seconds(device, 2 * static_cast<double>(moved));
  return {{candidate}};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device,
                              const Config& /*config*/) {
  return std::make_unique<OwnSums>(task, backend_of(device.device));
}

}  // namespace

Solver own_sums_solver() {
  return {"hopper-sums",
          kEpilogueSteps | Features{Feature::exact_floats, Feature::coded_floats,
                                    Feature::ordered_sums, Feature::accumulator},
          offer, build};
}

}  // namespace anymul::gpu::hopper
