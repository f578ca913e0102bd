#include "lowering/zero_points.hpp"

#include <utility>

namespace anymul::lowering {
namespace {

/// What the passes need. It follows the solver's own share of each kind of memory.
struct Sizes {
  std::size_t filter_offsets = 0;
  std::size_t window_sums = 0;
  std::size_t scratch = 0;

  Sizes(const Candidate& candidate, const Task& task, const Backend& backend) {
    const Geometry& geometry = task.geometry;
    const auto sums = [&](std::int64_t per_group) {
      return block_bytes(geometry.groups() * per_group * sizeof(std::int64_t));
    };
    if (task.epilogue.filter_offset.present) filter_offsets = sums(geometry.filters);
    if (task.epilogue.window_sum.present && !candidate.sums_windows) {
      window_sums = sums(geometry.pixels());
      scratch = block_bytes(backend.window_sums_scratch_bytes(geometry));
    }
  }
};

class ZeroPoints final : public Kernel {
 public:
  ZeroPoints(std::unique_ptr<Kernel> product, const Candidate& candidate, const Task& task,
             const Backend& backend)
      : product_(std::move(product)),
        geometry_(task.geometry),
        backend_(backend),
        sizes_(candidate, task, backend),
        product_weight_bytes_(candidate.packed_weight_bytes - sizes_.filter_offsets),
        product_workspace_bytes_(candidate.workspace_bytes - sizes_.window_sums - sizes_.scratch) {}

  [[nodiscard]] std::string weight_format() const override {
    return product_->weight_format() + (sizes_.filter_offsets > 0 ? ", with offsets" : "");
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    if (product_weight_bytes_ > 0) product_->pack_weights(w, packed, stream);
    if (sizes_.filter_offsets == 0) return;
    auto* offsets = reinterpret_cast<std::int64_t*>(packed + product_weight_bytes_);
    backend_.filter_offsets(geometry_, w, offsets, stream);
  }

  void run(const Arguments& arguments) const override {
    Arguments call = arguments;
    if (sizes_.filter_offsets > 0) {
      call.epilogue.filter_offset.data = call.packed_w + product_weight_bytes_;
    }
    if (sizes_.window_sums > 0) {
      std::byte* sums = call.workspace + product_workspace_bytes_;
      backend_.window_sums(geometry_, call.x, reinterpret_cast<std::int64_t*>(sums),
                           sums + sizes_.window_sums, call.stream);
      call.epilogue.window_sum.data = sums;
    }
    product_->run(call);
  }

 private:
  std::unique_ptr<Kernel> product_;
  Geometry geometry_;
  const Backend& backend_;
  Sizes sizes_;
  std::size_t product_weight_bytes_;
  std::size_t product_workspace_bytes_;
};

}  // namespace

Candidate with_zero_points(Candidate candidate, const Task& task, const DeviceInfo& device,
                           const Backend& backend) {
  const Geometry& g = task.geometry;
  const Sizes sizes(candidate, task, backend);
  const auto reading = [&](const OperandType& operand, std::int64_t per_group) {
    return backend.pass_seconds(device, static_cast<double>(g.groups() * per_group) *
                                            static_cast<double>(size_of(operand.dtype)));
  };
  if (sizes.filter_offsets > 0) {
    candidate.packed_weight_bytes =
        block_bytes(candidate.packed_weight_bytes) + sizes.filter_offsets;
    if (!task.prepared_weights)
      candidate.seconds += reading(task.datapath.w, g.filters * g.depth());
  }
  if (sizes.window_sums > 0) {
    candidate.workspace_bytes =
        block_bytes(candidate.workspace_bytes) + sizes.window_sums + sizes.scratch;
    candidate.seconds +=
        reading(task.datapath.x, g.images * g.channels * g.rows.input * g.columns.input);
    if (sizes.scratch > 0) {
      candidate.seconds +=
          backend.pass_seconds(device, static_cast<double>(sizes.scratch + sizes.window_sums));
    }
  }
  return candidate;
}

std::unique_ptr<Kernel> with_zero_points(std::unique_ptr<Kernel> kernel, const Candidate& candidate,
                                         const Task& task, const Backend& backend) {
  const Sizes sizes(candidate, task, backend);
  if (sizes.filter_offsets + sizes.window_sums == 0) return kernel;
  return std::make_unique<ZeroPoints>(std::move(kernel), candidate, task, backend);
}

}  // namespace anymul::lowering
