#include "api/call.hpp"

#include "api/plan_cache.hpp"
#include "plan/plan.hpp"
#include "plan/pool.hpp"
#include "plan/tuned.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

std::optional<TensorSpec> given(const TensorSpec* spec) {
  return spec != nullptr ? std::optional(*spec) : std::nullopt;
}

}  // namespace

Problem Call::problem() const {
  return window ? Problem::conv2d(specs_of(operands), *window, options, given(out))
                : Problem::matmul(specs_of(operands), options, given(out));
}

PlanOptions Call::plan_options() const {
  return {where.algorithm, where.workspace_limit, where.weights != nullptr};
}

Plan Call::plan(bool keeps_packed) const {
  PlanOptions wanted = plan_options();
  wanted.prepared_weights |= keeps_packed;
  const Device on = operands.x.spec.device;
  // Mixed devices are the error to report, even if one of them is missing too.
  if (operands.w.spec.device != on || (out != nullptr && out->device != on)) {
    static_cast<void>(problem());
  }
  const DeviceScope device(on);
  return cached_plan({.datapath = Datapath::of(operands, options, window ? window->pad_value : 0),
                      .operands = specs_of(operands),
                      .out = given(out),
                      .window = window,
                      .algorithm = where.algorithm,
                      .prepared_weights = wanted.prepared_weights,
                      .workspace_limit = where.workspace_limit,
                      .context = device->context(),
                      .settings = device->settings(),
                      .tuning = tuning_epoch()},
                     [&] { return Plan(problem(), wanted); });
}

void Call::run(const Plan& plan, const TensorView& result, std::span<std::byte> workspace) const {
  const Scalars scalars = Scalars::of(plan.problem().details().operation, options);
  const DeviceScope device(operands.x.spec.device);
  const Stream stream = where.stream;
  const Plan::State& state = plan.state();
  state.check(device, operands, result, stream);
  if (where.weights != nullptr) state.prepare(device, *where.weights, scalars, stream);

  // A graph reads the plan's tables at each replay, long after the cache may have dropped it.
  const Queue queue = device->queue(stream);
  if (queue.capture != 0) device->attach_to_graph(stream, std::make_shared<Plan>(plan));
  Pool::Lease lease;
  if (workspace.empty() && plan.workspace_bytes() > 0) {
    lease = Pool::of(device).allocate(plan.workspace_bytes(), stream, queue);
    workspace = {lease.get(), plan.workspace_bytes()};
  }
  state.run(device, operands, result, scalars, {stream, workspace, where.weights});
}

}  // namespace anymul
