// What convolution and the matrix product share.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "problem/accumulators.hpp"
#include "problem/details.hpp"
#include "problem/formats.hpp"

namespace anymul {
namespace {

/// An axis of one element has no stride of its own. Giving it the one that a dense tensor would
/// have lets solvers recognise a layout by its strides alone.
void settle_unit_axes(ImageStrides& strides, std::int64_t images, std::int64_t channels,
                      std::int64_t rows, std::int64_t columns) {
  if (channels == 1) strides.channel = 1;
  if (columns == 1) {
    strides.column = rows > 1               ? strides.row
                     : strides.channel != 1 ? 1
                     : images > 1           ? strides.image
                                            : channels;
  }
  if (rows == 1) strides.row = columns * strides.column;
  if (images == 1) {
    strides.image = strides.channel == 1 ? rows * strides.row : channels * strides.channel;
  }
}

void describe_input(ChannelInput& input, const std::optional<TensorSpec>& spec,
                    std::int64_t group_step) {
  if (!spec) return;
  input = {true, spec->dtype, {{{group_step * spec->strides[0]}}, spec->strides[0]}};
}

std::string describe(const TensorSpec& spec) {
  std::string text = fmt::format("{}[{}]", to_string(spec.dtype), fmt::join(spec.shape, "x"));
  if (!same_layout(spec, TensorSpec::dense(spec.dtype, spec.shape, spec.device))) {
    Shape strides = spec.strides;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (spec.shape[axis] == 1) strides[axis] = 0;
    }
    text += fmt::format("/{}", fmt::join(strides, ","));
  }
  if (spec.alignment < 16) text += fmt::format("@{}", spec.alignment);
  return text;
}

std::string describe(const Window& window) {
  std::string text;
  const Window plain;
  const auto [top, bottom, left, right] = window.padding;
  if (window.stride != plain.stride)
    text += fmt::format(" stride={}", fmt::join(window.stride, ","));
  if (window.dilation != plain.dilation) {
    text += fmt::format(" dilation={}", fmt::join(window.dilation, ","));
  }
  if (top + bottom + left + right > 0) {
    text += fmt::format(" padding={},{},{},{}", top, bottom, left, right);
  }
  if (window.groups != 1) text += fmt::format(" groups={}", window.groups);
  if (window.pad_value != 0) text += fmt::format(" pad_value={}", window.pad_value);
  if (window.flip) text += " flip";
  return text;
}

}  // namespace

namespace problem {

Problem::Details begin(std::string_view operation, const OperandSpecs& operands,
                       const std::optional<Window>& window, const Options& options,
                       const std::optional<TensorSpec>& out) {
  const auto check = [&](std::string_view name, const std::optional<TensorSpec>& spec) {
    if (!spec) return;
    check_spec(*spec, operation, name);
    if (spec->device != operands.x.device) {
      fail("{}: x is on {} but {} is on {}; expected all tensors on one device", operation,
           to_string(operands.x.device), name, to_string(spec->device));
    }
  };
  check("x", operands.x);
  check("w", operands.w);
  for_each_optional(check, operands);
  check("out", out);
  return {.operation = operation,
          .operands = operands,
          .window = window,
          .scalars = Scalars::of(operation, options),
          .task = {.datapath = Datapath::of(operands, options, window ? window->pad_value : 0)}};
}

void choose_output(Problem::Details& problem, DType dtype, const Shape& shape, Layout layout,
                   std::int64_t channels, const std::optional<TensorSpec>& out) {
  const auto expect = [&](std::string_view name, const std::optional<TensorSpec>& spec,
                          const Shape& expected, std::string_view why) {
    if (spec && spec->shape != expected) {
      fail("{}: {} has shape {}; expected {}{}", problem.operation, name, to_string(spec->shape),
           to_string(expected), why);
    }
  };
  check_spec({dtype, shape, Shape(shape.size())}, problem.operation, "the output");
  expect("out", out, shape, "");
  const OperandSpecs& operands = problem.operands;
  constexpr std::string_view kPerChannel = ", one value per output channel";
  expect("bias", operands.bias, {channels}, kPerChannel);
  expect("scale", operands.scale, {channels}, kPerChannel);
  expect("w_zero_point", operands.w_zero_point, {channels}, kPerChannel);
  expect("residual", operands.residual, shape, ", the output's shape");
  problem.output = out ? *out : TensorSpec::dense(dtype, shape, problem.device(), layout);
  check_output_spec(problem.output, problem.operation);
}

void complete_task(Problem::Details& problem, std::int64_t group_step) {
  const OperandSpecs& operands = problem.operands;
  Task& task = problem.task;
  const Datapath& datapath = task.datapath;
  Geometry& geometry = task.geometry;
  Epilogue& epilogue = task.epilogue;
  task.x_alignment =
      std::min((task.encodings ? task.encodings->x.specs().codes : operands.x).alignment, 16);
  task.w_alignment =
      std::min((task.encodings ? task.encodings->w.specs().codes : operands.w).alignment, 16);

  settle_unit_axes(geometry.x, geometry.images, geometry.channels, geometry.rows.input,
                   geometry.columns.input);
  const auto settle_like_output = [&](ImageStrides& strides) {
    settle_unit_axes(strides, geometry.images, geometry.filters, geometry.rows.output,
                     geometry.columns.output);
  };
  settle_like_output(epilogue.out_strides);
  if (operands.residual) {
    epilogue.residual.present = true;
    epilogue.residual.dtype = operands.residual->dtype;
    settle_like_output(epilogue.residual.strides);
  }

  epilogue.out_dtype = problem.output.dtype;
  epilogue.steps = datapath.features() - kSumFeatures;
  epilogue.activation = datapath.options.activation;
  epilogue.common_x_zero_point = datapath.x.codes.zero_point;
  epilogue.common_w_zero_point = datapath.w.codes.zero_point;
  describe_input(epilogue.scale, operands.scale, group_step);
  describe_input(epilogue.bias, operands.bias, group_step);
  describe_input(epilogue.w_zero_point, operands.w_zero_point, group_step);

  if (task.encodings) place_scales(task);
  complete_accumulator(problem);
  task.lay_out_code_sums();
}

}  // namespace problem

std::string describe(const Problem::Details& problem, const Scalars* scalars) {
  std::string text = fmt::format("{} {} x={} w={}", problem.operation, to_string(problem.device()),
                                 describe(problem.operands.x), describe(problem.operands.w));
  for_each_optional(
      [&](std::string_view name, const std::optional<TensorSpec>& spec) {
        if (spec) text += fmt::format(" {}={}", name, describe(*spec));
      },
      problem.operands);
  text += " out=" + describe(problem.output);
  if (problem.window) text += describe(*problem.window);
  return text + ' ' + problem.task.datapath.to_string(scalars);
}

OperandSpecs specs_of(const Operands& operands) {
  OperandSpecs specs{operands.x.spec, operands.w.spec};
  for_each_optional(
      [](std::string_view /*name*/, const auto& view, auto& spec) {
        if (view) spec = view->spec;
      },
      operands, specs);
  return specs;
}

Problem::Problem(std::shared_ptr<const Details> details) : details_(std::move(details)) {}

const OperandSpecs& Problem::operands() const { return details_->operands; }

const TensorSpec& Problem::output() const { return details_->output; }

double Problem::products() const { return details_->task.products(); }

std::string Problem::to_string() const { return describe(*details_, &details_->scalars); }

}  // namespace anymul
