// A wrapping sum is the exact sum, wrapped. A saturating one is the exact sum, clamped, if it only
// ever grows or is too short to reach a limit.
#include "stepwise/closed_form.hpp"

#include <algorithm>
#include <utility>

#include "lowering/chain.hpp"
#include "plan/backends.hpp"
#include "solver/sub_plan.hpp"

namespace anymul::stepwise {
namespace {

bool follows_from_exact_sum(const Task& task) {
  const StepRule& rule = task.steps;
  const std::int64_t depth = task.geometry.depth();
  if (rule.watch != Watch::nothing || task.epilogue.start.present) return false;
  if (rule.chunk > 0 && rule.chunk < depth) return false;
  if (rule.kind != StepKind::saturate) return rule.kind == StepKind::wrap;
  return !task.has_negative_products ||
         (rule.is_signed &&
          static_cast<double>(depth) * task.largest_product < static_cast<double>(rule.most));
}

RawSums sums_of(const Task& task) {
  return {task.sums_fit_int32() ? DType::i32 : DType::i64, task.geometry.pixels(),
          task.geometry.filters};
}

Task exact_task(const Task& whole) {
  const RawSums sums = sums_of(whole);
  Task task = lowering::leaving(whole, bytes_of(whole, sums));
  task.datapath.options.accumulator = {};
  task.steps = {};
  task.may_be_cut = false;
  const Geometry& geometry = task.geometry;
  const std::int64_t line = geometry.columns.output * geometry.filters;
  const std::int64_t group = geometry.pixels() * geometry.filters;
  const std::int64_t* sizes = geometry.group_sizes;
  task.epilogue = {.out_dtype = sums.dtype,
                   .out_strides = {{{group, group * sizes[0], group * sizes[0] * sizes[1]}},
                                   geometry.rows.output * line,
                                   1,
                                   line,
                                   geometry.filters}};
  return task;
}

/// The workspace holds the exact sums, and then their product's own.
class ClosedForm final : public Kernel {
 public:
  ClosedForm(const Task& task, const SubPlan& product, const Backend& backend)
      : name_(product.solver->name),
        product_(product.build()),
        plain_(product.task.epilogue),
        finish_(finishing(task, sums_of(task))),
        sum_bytes_(bytes_of(task, finish_.sums)),
        backend_(backend) {
    finish_.closing = task.steps;
  }

  [[nodiscard]] std::string weight_format() const override {
    return name_ + " " + product_->weight_format();
  }
  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    product_->pack_weights(w, packed, stream);
  }

  void run(const Arguments& arguments) const override {
    Arguments call = arguments;
    call.epilogue = plain_;
    call.epilogue.out = arguments.workspace;
    call.workspace += sum_bytes_;
    product_->run(call);
    FinishSumsPass finish = finish_;
    finish.sums.data = arguments.workspace;
    finish.epilogue = arguments.epilogue;
    backend_.run(&finish, arguments.stream);
  }

 private:
  std::string name_;
  std::unique_ptr<Kernel> product_;
  Epilogue plain_;
  FinishSumsPass finish_;
  std::size_t sum_bytes_;
  const Backend& backend_;
};

}  // namespace

Offer offer_closed_form(const Task& task, const DeviceInfo& device) {
  if (std::string reason = obstacle(task); !reason.empty()) return decline(std::move(reason));
  if (!follows_from_exact_sum(task))
    return decline("the result does not follow from the exact sum");
  const std::vector<SubPlan> ways = sub_plans(exact_task(task), device);
  if (ways.empty()) return decline("no solver makes the exact sums within the workspace limit");
  const Candidate& product = ways.front().candidate;
  const std::size_t bytes = bytes_of(task, sums_of(task));
  return {
      {{.seconds = product.seconds +
                   backend_of(device.device).pass_seconds(device, 2 * static_cast<double>(bytes)),
        .workspace_bytes = bytes + product.workspace_bytes,
        .packed_weight_bytes = product.packed_weight_bytes}}};
}

std::unique_ptr<Kernel> build_closed_form(const Task& task, const DeviceInfo& device,
                                          const Config& /*config*/) {
  return std::make_unique<ClosedForm>(task, sub_plans(exact_task(task), device).at(0),
                                      backend_of(device.device));
}

}  // namespace anymul::stepwise
