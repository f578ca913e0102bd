#include "api/repeat.hpp"

#include "core/fail.hpp"
#include "plan/plan.hpp"
#include "plan/pool.hpp"
#include "plan/tuned.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

// NOLINTBEGIN(performance-no-int-to-ptr): a binding has addresses as numbers

void* checked(std::uintptr_t address, const TensorSpec& spec, std::string_view name) {
  if (address % static_cast<std::uintptr_t>(spec.alignment) != 0) {
    fail("{} is not aligned to {} bytes, as it was when the call was planned", name,
         spec.alignment);
  }
  return reinterpret_cast<void*>(address);
}

std::byte* aligned_block(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(round_up(address, kBlockAlignment));
}

// NOLINTEND(performance-no-int-to-ptr)

/// Without their specs, which a run does not read.
Operands operands_at(Repeat::Addresses addresses, const OperandSpecs& specs) {
  std::size_t used = 0;
  const auto next = [&](std::string_view name, const TensorSpec& spec) {
    if (used == addresses.size()) fail("the address of {} is missing", name);
    return checked(addresses[used++], spec, name);
  };
  Operands operands;
  operands.x.data = next("x", specs.x);
  operands.w.data = next("w", specs.w);
  for_each_optional(
      [&](std::string_view name, const auto& spec, auto& view) {
        if (spec) view.emplace().data = next(name, *spec);
      },
      specs, operands);
  if (used != addresses.size()) fail("the call has {} operands, not {}", used, addresses.size());
  return operands;
}

}  // namespace

Repeat::Repeat(const Call& call, bool keeps_packed)
    : plan_(call.plan(keeps_packed)),
      scalars_(Scalars::of(plan_.problem().details().operation, call.options)),
      tuning_(tuning_epoch()),
      settings_(backend_of(call.operands.x.spec.device).settings()),
      limits_(Pool::limits_set()) {
  const std::size_t bytes = plan_.state().choice().candidate.packed_weight_bytes;
  if (keeps_packed && bytes > 0) packed_bytes_ = bytes + kBlockAlignment;
}

bool Repeat::is_stale() const {
  return tuning_ != tuning_epoch() || limits_ != Pool::limits_set() ||
         settings_ != backend_of(plan_.problem().output().device).settings();
}

void Repeat::pack(Addresses operands, std::uintptr_t packed, Stream stream) const {
  if (packed_bytes_ == 0) return;
  const Problem& problem = plan_.problem();
  const DeviceScope device(problem.output().device);
  const Plan::State& state = plan_.state();
  state.pack(
      state.choice().task.arguments(operands_at(operands, problem.operands()), nullptr, scalars_).w,
      aligned_block(packed), stream);
}

void Repeat::run(Addresses operands, std::uintptr_t out, std::uintptr_t workspace,
                 std::uintptr_t packed, Stream stream) const {
  const Problem& problem = plan_.problem();
  const DeviceScope device(problem.output().device);
  const Plan::State& state = plan_.state();
  Arguments arguments = state.choice().task.arguments(
      operands_at(operands, problem.operands()), checked(out, problem.output(), "out"), scalars_);
  arguments.workspace = aligned_block(workspace);
  arguments.packed_w = aligned_block(packed);
  arguments.stream = stream;
  // A graph reads the plan's tables at each replay.
  if (device->queue(stream).capture != 0)
    device->attach_to_graph(stream, std::make_shared<Plan>(plan_));
  state.launch(device, arguments);
}

}  // namespace anymul
