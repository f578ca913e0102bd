#include "arrays.hpp"

namespace anymul::cli {
namespace {

Operands views_of(const OperandSet<Tensor>& tensors) {
  Operands views{tensors.x, tensors.w, tensors.bias, tensors.scale, tensors.residual};
  views.start = tensors.start;
  return views;
}

}  // namespace

Arrays Arrays::map(const std::function<Tensor(const Tensor&)>& change) const {
  const auto if_present = [&](const std::optional<Tensor>& tensor) {
    return tensor ? std::optional(change(*tensor)) : std::nullopt;
  };
  return {{.x = change(operands.x),
           .w = change(operands.w),
           .bias = if_present(operands.bias),
           .scale = if_present(operands.scale),
           .residual = if_present(operands.residual),
           .start = if_present(operands.start)},
          if_present(initial)};
}

Arrays Arrays::to(Device device) const {
  return map([&](const Tensor& tensor) {
    return tensor.spec.device == device ? tensor : tensor.to(device);
  });
}

Problem Arrays::problem(const Describe& describe, const Options& options) const {
  return describe(specs_of(views_of(operands)), options,
                  initial ? std::optional(initial->spec) : std::nullopt);
}

Tensor Arrays::run(const Plan& plan) const {
  const Tensor out(plan.problem().output());
  if (initial) copy(*initial, out);
  const Tensor workspace(TensorSpec::dense(
      DType::u8, {static_cast<std::int64_t>(plan.workspace_bytes())}, out.spec.device));
  plan.run(views_of(operands), out,
           {.workspace = {static_cast<std::byte*>(workspace.data), plan.workspace_bytes()}});
  return out.spec.device == Device::cpu() ? out : out.to(Device::cpu());
}

}  // namespace anymul::cli
