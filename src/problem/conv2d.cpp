#include <cstdlib>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "problem/details.hpp"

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
  FilterStrides& filter = geometry.w;
  filter = {{{groups == 1 ? 0 : geometry.filters * w.strides[0]}},
            0,
            w.strides[0],
            w.strides[1],
            w.strides[2],
            w.strides[3]};
  if (window.flip) {
    filter.origin = (w.shape[2] - 1) * filter.row + (w.shape[3] - 1) * filter.column;
    filter.row = -filter.row;
    filter.column = -filter.column;
  }

  const DType dtype = problem::choose_types(details, geometry.depth(), out);
  problem::choose_output(details, dtype,
                         {x.shape[0], w.shape[0], geometry.rows.output, geometry.columns.output},
                         layout_of(x), w.shape[0], out);
  Epilogue& epilogue = details.task.epilogue;
  epilogue.out_strides = image_strides(details.output.strides, groups, geometry.filters);
  if (operands.residual) {
    epilogue.residual.strides = image_strides(operands.residual->strides, groups, geometry.filters);
  }
  problem::complete_task(details, groups == 1 ? 0 : geometry.filters);
  return Problem(std::make_shared<const Details>(std::move(details)));
}

}  // namespace anymul
