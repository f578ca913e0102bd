#include <cstdlib>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "problem/accumulators.hpp"
#include "problem/details.hpp"
#include "problem/formats.hpp"

namespace anymul {
namespace {

constexpr std::int64_t kLargestStep = (std::int64_t{1} << 31) - 1;

Axis make_axis(std::string_view name, std::int64_t input, std::int64_t taps, std::int64_t stride,
               std::int64_t dilation, std::int64_t before, std::int64_t after) {
  const auto expect = [&](std::string_view what, std::int64_t value, std::int64_t least) {
    if (value < least || value > kLargestStep) {
      fail("conv2d: the {} along the {} is {}; expected {} to {}", what, name, value, least,
           kLargestStep);
    }
  };
  expect("stride", stride, 1);
  expect("dilation", dilation, 1);
  expect("padding", before, 0);
  expect("padding", after, 0);
  expect("kernel size", taps, 1);
  if (input == 0) fail("conv2d: x has a {} of 0; expected at least 1", name);
  const std::int64_t padded = before + input + after;
  const std::int64_t reach = (taps - 1) * dilation + 1;
  if (reach > padded) {
    fail(
        "conv2d: the kernel is larger than the input: it spans {} along the {}, and x with its "
        "padding spans {}",
        reach, name, padded);
  }
  const std::int64_t output = (padded - reach) / stride + 1;
  return {input, output, taps, stride, taps == 1 ? 1 : dilation, before};
}

ImageStrides image_strides(const Shape& strides, std::int64_t groups, std::int64_t channels) {
  return {
      {{groups == 1 ? 0 : channels * strides[1]}}, strides[0], strides[1], strides[2], strides[3]};
}

FilterStrides filter_strides(const Shape& strides, const Geometry& geometry, bool flip) {
  FilterStrides filter{{{geometry.groups() == 1 ? 0 : geometry.filters * strides[0]}},
                       0,
                       strides[0],
                       strides[1],
                       strides[2],
                       strides[3]};
  if (flip) {
    filter.origin =
        (geometry.rows.taps - 1) * filter.row + (geometry.columns.taps - 1) * filter.column;
    filter.row = -filter.row;
    filter.column = -filter.column;
  }
  return filter;
}

/// With the axes (image, group, channel, row, column), so that scales' groups start anew in each.
TensorSpec by_groups(TensorSpec spec, std::int64_t groups) {
  if (spec.shape[1] == 1) groups = 1;
  spec.shape[1] /= groups;
  spec.shape.insert(spec.shape.begin() + 1, groups);
  spec.strides.insert(spec.strides.begin() + 1, spec.shape[2] * spec.strides[1]);
  return spec;
}

ImageStrides strides_by_groups(const TensorSpec& spec) {
  const Shape strides = lowering::broadcast_strides(spec);
  return {{{strides[1]}}, strides[0], strides[2], strides[3], strides[4]};
}

problem::QuantizedSpecs x_by_groups(const Problem::Details& details, std::int64_t groups) {
  const OperandSpecs& operands = details.operands;
  problem::QuantizedSpecs specs{by_groups(operands.x, groups), operands.x_scales};
  if (is_float(operands.x.dtype)) return specs;
  const Format& format = details.task.datapath.options.x_format.value();
  const std::int64_t channels = operands.x.shape[1] / groups;
  for (std::optional<TensorSpec>* spec : {&specs.scales.scales, &specs.scales.zero_points}) {
    if (!*spec) continue;
    if (groups > 1 && (*spec)->shape[1] > 1 && channels % format.details().scaling.group != 0) {
      fail(
          "conv2d: x has codes of {}; expected its group to divide the {} channels of each of the "
          "convolution's groups",
          format.name(), channels);
    }
    *spec = by_groups(**spec, groups);
  }
  return specs;
}

/// Turns the geometry into that of the codes.
void apply_formats(Problem::Details& details, const Window& window) {
  const Axes summed{1, 2, 3};
  problem::check_formats(details, summed, summed);
  const bool pads = problem::needs_explicit_padding(details);
  const auto& [x, w] = problem::encode(details, {x_by_groups(details, window.groups), {2, 1, 3, 4}},
                                       {{details.operands.w, details.operands.w_scales}, summed},
                                       pads ? window.padding : Padding{});

  Task& task = details.task;
  Geometry& geometry = task.geometry;
  geometry.x = strides_by_groups(x.specs().codes);
  geometry.w = filter_strides(w.specs().codes.strides, geometry, window.flip);
  geometry.rows.input = x.specs().codes.shape[3];
  geometry.columns.input = x.specs().codes.shape[4];
  if (pads) geometry.rows.pad = geometry.columns.pad = 0;
  if (const auto& scales = x.specs().scales.scales)
    task.x_groups.strides = strides_by_groups(*scales);
  if (const auto& scales = w.specs().scales.scales) {
    task.w_groups.strides =
        filter_strides(lowering::broadcast_strides(*scales), geometry, window.flip);
  }
}

Layout layout_of(const TensorSpec& x) {
  const std::int64_t channel = std::abs(x.strides[1]);
  const bool innermost = channel <= std::abs(x.strides[3]) && channel < std::abs(x.strides[2]);
  const bool by_size = x.shape[1] > 1 && x.shape[3] > 1 && channel < std::abs(x.strides[3]);
  return channel != 0 && (innermost || by_size) ? Layout::channels_last : Layout::row_major;
}

void check_shapes(const TensorSpec& x, const TensorSpec& w, std::int64_t groups) {
  if (x.shape.size() != 4) {
    fail("conv2d: x has shape {}; expected 4 axes: batch, channels, height, width",
         to_string(x.shape));
  }
  if (w.shape.size() != 4) {
    fail("conv2d: w has shape {}; expected 4 axes: filters, channels, height, width",
         to_string(w.shape));
  }
  if (groups < 1) fail("conv2d: groups is {}; expected at least 1", groups);
  if (x.shape[1] % groups != 0 || w.shape[0] % groups != 0) {
    fail("conv2d: groups is {}; expected it to divide x's {} channels and w's {} filters", groups,
         x.shape[1], w.shape[0]);
  }
  if (w.shape[1] != x.shape[1] / groups) {
    fail("conv2d: w of shape {} takes {} channels, but x of shape {} has {}{}", to_string(w.shape),
         w.shape[1], to_string(x.shape), x.shape[1] / groups,
         groups == 1 ? "" : fmt::format(" in each of {} groups", groups));
  }
}

}  // namespace

Problem Problem::conv2d(const OperandSpecs& operands, const Window& window, const Options& options,
                        const std::optional<TensorSpec>& out) {
  Details details = problem::begin("conv2d", operands, window, options, out);
  const TensorSpec& x = operands.x;
  const TensorSpec& w = operands.w;
  const std::int64_t groups = window.groups;
  check_shapes(x, w, groups);

  Geometry& geometry = details.task.geometry;
  geometry.group_sizes[0] = groups;
  geometry.images = x.shape[0];
  geometry.channels = w.shape[1];
  geometry.filters = w.shape[0] / groups;
  geometry.rows = make_axis("height", x.shape[2], w.shape[2], window.stride[0], window.dilation[0],
                            window.padding.top, window.padding.bottom);
  geometry.columns = make_axis("width", x.shape[3], w.shape[3], window.stride[1],
                               window.dilation[1], window.padding.left, window.padding.right);
  geometry.x = image_strides(x.strides, groups, geometry.channels);
  geometry.w = filter_strides(w.strides, geometry, window.flip);
  if (problem::has_formats(details)) apply_formats(details, window);

  const DType dtype = problem::choose_types(details, geometry.depth(), out);
  problem::choose_output(details, dtype,
                         {x.shape[0], w.shape[0], geometry.rows.output, geometry.columns.output},
                         layout_of(x), w.shape[0], out);
  Epilogue& epilogue = details.task.epilogue;
  epilogue.out_strides = image_strides(details.output.strides, groups, geometry.filters);
  if (operands.residual) {
    epilogue.residual.strides = image_strides(operands.residual->strides, groups, geometry.filters);
  }
  epilogue.start.strides =
      image_strides(problem::broadcast_start(details).strides, groups, geometry.filters);
  problem::complete_task(details, groups == 1 ? 0 : geometry.filters);
  return Problem(std::make_shared<const Details>(std::move(details)));
}

}  // namespace anymul
