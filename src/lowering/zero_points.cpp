// A product with zero points is one without, and two sums of codes that the epilogue takes out.
#include <algorithm>
#include <utility>

#include "lowering/chain.hpp"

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
    if (task.epilogue.filter_offset.present && !candidate.sums_filters) {
      filter_offsets = sums(geometry.filters);
    }
    if (task.epilogue.window_sum.present && !candidate.sums_windows) {
      window_sums = sums(geometry.pixels());
      scratch = block_bytes(backend.window_sums_scratch_bytes(geometry));
    }
  }
};

class ZeroPoints final : public Kernel {
 public:
  ZeroPoints(std::unique_ptr<Kernel> product, const Candidate& own, const Task& task,
             const Backend& backend)
      : product_(std::move(product)),
        geometry_(task.geometry),
        backend_(backend),
        sizes_(own, task, backend),
        product_weight_bytes_(block_bytes(own.packed_weight_bytes)),
        product_workspace_bytes_(block_bytes(own.workspace_bytes)) {}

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

Candidate with_passes(Candidate candidate, const Task& task, const Target& target) {
  const Geometry& g = task.geometry;
  const Sizes sizes(candidate, task, target.backend);
  const auto moving = [&](std::size_t bytes) {
    return target.backend.pass_seconds(target.device, static_cast<double>(bytes));
  };
  if (sizes.filter_offsets > 0) {
    candidate.packed_weight_bytes =
        block_bytes(candidate.packed_weight_bytes) + sizes.filter_offsets;
    if (!task.prepared_weights) {
      candidate.seconds +=
          moving(g.groups() * g.filters * g.depth() * size_of(task.datapath.w.dtype));
    }
  }
  if (sizes.window_sums > 0) {
    candidate.workspace_bytes =
        block_bytes(candidate.workspace_bytes) + sizes.window_sums + sizes.scratch;
    candidate.seconds += moving(g.groups() * g.images * g.channels * g.rows.input *
                                g.columns.input * size_of(task.datapath.x.dtype));
    if (sizes.scratch > 0) candidate.seconds += moving(sizes.scratch + sizes.window_sums);
  }
  return candidate;
}

}  // namespace

Answer with_zero_points(const Target& target, const Task& task) {
  if (std::string reason = refusal(target.solver.supports, task.features()); !reason.empty()) {
    return {.declined = std::move(reason)};
  }
  const auto rest = std::make_shared<Task>(task);
  rest->workspace_limit -=
      std::min(task.workspace_limit, Route{with_passes({}, task, target)}.bytes(task));
  Offer offer = target.solver.offer(*rest, target.device);
  Answer answer{.declined = std::move(offer.declined), .only_by_name = offer.only_by_name};
  for (const Candidate& own : offer.candidates) {
    const auto build = [own, rest, &solver = target.solver, device = target.device,
                        &backend = target.backend]() -> std::unique_ptr<Kernel> {
      std::unique_ptr<Kernel> kernel = solver.build(*rest, device, own.config);
      const Sizes sizes(own, *rest, backend);
      if (sizes.filter_offsets + sizes.window_sums == 0) return kernel;
      return std::make_unique<ZeroPoints>(std::move(kernel), own, *rest, backend);
    };
    answer.routes.push_back({with_passes(own, task, target), build});
  }
  return answer;
}

}  // namespace anymul::lowering
