#include "api/random_operands.hpp"

#include <algorithm>

#include "anymul/quantize.hpp"
#include "arithmetic/format.hpp"
#include "core/layout.hpp"
#include "problem/details.hpp"

namespace anymul {

RandomOperands::RandomOperands(Problem problem) : problem_(std::move(problem)) {
  const Options& options = problem_.details().task.datapath.options;
  const auto operand = [&](const TensorSpec& spec, const std::optional<Format>& format,
                           measure::Role role) {
    if (!format || is_float(spec.dtype)) {
      return place(spec, pattern(spec.dtype,
                                 measure::distribution_for(options.multiplier, spec.dtype, role)));
    }
    // Random bytes would hold NaN, or lie outside a short format.
    const std::string element = format->details().element.name();
    return place(spec, Quantized(pattern(DType::f32, {}), element).codes());
  };
  const auto small = [&](const TensorSpec& spec) {
    return place(spec, pattern(spec.dtype, {0, 1, 0, 0}));
  };
  operands_ = {operand(problem_.operands().x, options.x_format, measure::Role::x),
               operand(problem_.operands().w, options.w_format, measure::Role::w)};
  for_each_optional(
      [&](std::string_view /*name*/, const auto& spec, auto& view) {
        if (spec) view = small(*spec);
      },
      problem_.operands(), operands_);
  out_ = small(problem_.output());
}

double RandomOperands::time(const Choice& choice, const measure::TimerOptions& options) const {
  const Plan plan = make_plan(problem_, choice);
  Operands operands = operands_;
  // Fresh ones, so that the forms of the candidates do not pile up.
  std::optional<PreparedWeights> weights;
  if (choice.task.prepared_weights) {
    plan.prepare(weights.emplace(operands_.w, operands_.w_scales, Stream{}));
    operands.w = weights->view();
    operands.w_scales = weights->scales();
  }
  const Device device = out_.spec.device;
  const std::size_t bytes = plan.workspace_bytes();
  const Tensor workspace(TensorSpec::dense(DType::u8, {static_cast<std::int64_t>(bytes)}, device));
  const auto call = [&](Stream stream) {
    plan.run(
        operands, out_,
        {stream, {static_cast<std::byte*>(workspace.data), bytes}, weights ? &*weights : nullptr});
  };
  return measure::time_call(device, call, options).median;
}

Tensor RandomOperands::pattern(DType dtype, const measure::Distribution& distribution) const {
  return measure::random_pattern(dtype, distribution, static_cast<std::uint32_t>(tensors_.size()));
}

TensorView RandomOperands::place(const TensorSpec& spec, const ConstTensorView& values) {
  const Extent extent = extent_of(spec);
  const std::int64_t before = round_up(-extent.begin, 16) + spec.alignment % 16;
  const auto elements = (before + extent.end) / static_cast<std::int64_t>(size_of(spec.dtype));
  const Tensor& memory = tensors_.emplace_back(
      TensorSpec::dense(spec.dtype, {std::max<std::int64_t>(elements, 1)}, spec.device));
  measure::fill(memory, values);
  return {static_cast<std::byte*>(memory.data) + before, spec};
}

}  // namespace anymul
