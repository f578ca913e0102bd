#include "anymul/operations.hpp"

#include <bit>

#include "anymul/error.hpp"
#include "api/call.hpp"
#include "plan/pool.hpp"

namespace anymul {
namespace {

/// `window` is empty for a matrix product.
void run(const Operands& operands, const TensorView& out, const std::optional<Window>& window,
         const Options& options, CallOptions where) {
  const Call call{operands, &out.spec, window, options, where};
  Plan plan = call.plan();
  if (const auto room = Pool::of(DeviceScope(out.spec.device)).room();
      room && plan.workspace_bytes() > *room) {
    // Powers of two keep the number of plans small.
    where.workspace_limit = std::bit_floor(*room);
    try {
      plan = call.plan();
    } catch (const InvalidArgument&) {
      // The named algorithm cannot do with less. The pool will say what it lacks.
    }
  }
  call.run(plan, out);
}

}  // namespace

void conv2d(const Operands& operands, const TensorView& out, const Window& window,
            const Options& options, const CallOptions& call) {
  run(operands, out, window, options, call);
}

void matmul(const Operands& operands, const TensorView& out, const Options& options,
            const CallOptions& call) {
  run(operands, out, std::nullopt, options, call);
}

}  // namespace anymul
