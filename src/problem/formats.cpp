#include "problem/formats.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace anymul::problem {
namespace {

ElementFormat check_operand(std::string_view operation, std::string_view name,
                            const QuantizedSpecs& specs, const std::optional<Format>& format,
                            const Axes& summed) {
  const DType dtype = specs.codes.dtype;
  if (format && !is_float(dtype)) {
    lowering::check_quantized(specs, *format, summed, operation, name);
  } else if (format && format->details().is_static) {
    lowering::check_static(specs.scales, *format, operation, name);
  } else if (specs.scales != ScaleSet<TensorSpec>{}) {
    fail("{0}: {1} has scales; expected it as the codes of {1}_format", operation, name);
  } else if (!format && (!is_float(dtype) || dtype == DType::f64)) {
    fail<InvalidType>(
        "{0}: {1} is {2} and has no format, but the other operand has one; expected {1}_format, "
        "or float32, float16 or bfloat16",
        operation, name, to_string(dtype));
  }
  return format ? format->details().element : ElementFormat::of(dtype);
}

std::int64_t group_of(const std::optional<Format>& format) {
  return format ? format->details().scaling.group : 0;
}

/// Along any axis but the first.
bool varies_within_item(const std::optional<TensorSpec>& scales) {
  return scales && std::any_of(scales->shape.begin() + 1, scales->shape.end(),
                               [](std::int64_t size) { return size > 1; });
}

template <class Strides>
void describe_groups(GroupScales<Strides>& groups, const lowering::Encoding& encoding,
                     const std::optional<Format>& format, const Geometry& geometry,
                     bool varies_by_tap) {
  const ScaleSet<TensorSpec>& set = encoding.specs().scales;
  const bool by_channel = groups.strides.channel != 0;
  groups.channels = by_channel ? group_of(format) : std::max<std::int64_t>(geometry.channels, 1);
  groups.has_scales =
      set.scales && geometry.channels > 0 && (by_channel || varies_by_tap || set.tensor_scale);
}

}  // namespace

bool has_formats(const Problem::Details& problem) {
  const Options& options = problem.task.datapath.options;
  const OperandSpecs& operands = problem.operands;
  return options.x_format || options.w_format ||
         options.multiplier.format() == OperandFormat::float_ports ||
         operands.x_scales != ScaleSet<TensorSpec>{} || operands.w_scales != ScaleSet<TensorSpec>{};
}

void check_formats(const Problem::Details& problem, const Axes& x_summed, const Axes& w_summed) {
  const std::string_view operation = problem.operation;
  const Options& options = problem.task.datapath.options;
  const OperandSpecs& operands = problem.operands;
  if (options.quantize_x || options.quantize_w || operands.w_zero_point ||
      (problem.window && problem.window->pad_value != 0)) {
    fail(
        "{}: formats have their own scales, zero points and padding; expected no quantize_x, "
        "quantize_w, w_zero_point or pad_value beside them",
        operation);
  }
  const ElementFormat x =
      check_operand(operation, "x", {operands.x, operands.x_scales}, options.x_format, x_summed);
  const ElementFormat w =
      check_operand(operation, "w", {operands.w, operands.w_scales}, options.w_format, w_summed);
  check_elements(operation, options.multiplier, x, w);
  const auto [shorter, longer] =
      std::minmax({group_of(options.x_format), group_of(options.w_format)});
  if (shorter > 0 && longer % shorter != 0) {
    fail("{}: x is in {} and w in {}; expected one group to divide the other, as {} and {} do",
         operation, options.x_format.value().name(), options.w_format.value().name(), shorter,
         round_up(longer, shorter));
  }
}

bool needs_explicit_padding(const Problem::Details& problem) {
  const Options& options = problem.task.datapath.options;
  // Lifted, the code 0 of a float port need not be zeros.
  return options.multiplier.format() == OperandFormat::float_ports ||
         (options.x_format && options.x_format->details().element.is_unsigned()) ||
         group_of(options.x_format) > 0 || group_of(options.w_format) > 0 ||
         varies_within_item(problem.operands.x_scales.scales) ||
         varies_within_item(problem.operands.w_scales.scales);
}

const lowering::Encodings& encode(Problem::Details& problem, const GivenOperand& x,
                                  const GivenOperand& w, const Padding& padding) {
  Task& task = problem.task;
  Datapath& datapath = task.datapath;
  task.encodings = std::make_shared<const lowering::Encodings>(
      lowering::Encodings{{x.specs, datapath.options.x_format, x.summed, padding},
                          {w.specs, datapath.options.w_format, w.summed}});
  const lowering::Encodings& encodings = *task.encodings;
  datapath.x.dtype = encodings.x.specs().codes.dtype;
  datapath.w.dtype = encodings.w.specs().codes.dtype;
  if (encodings.x.element().is_float() || encodings.w.element().is_float()) {
    datapath.x.element = encodings.x.element();
    datapath.w.element = encodings.w.element();
  }
  return encodings;
}

void place_scales(Task& task) {
  const auto& [x, w] = *task.encodings;
  const Options& options = task.datapath.options;
  const Geometry& geometry = task.geometry;
  Epilogue& epilogue = task.epilogue;
  ImageStrides by_pixel = task.x_groups.strides;
  const FilterStrides& by_tap = task.w_groups.strides;
  const ChannelStrides by_filter{by_tap.group, by_tap.filter};
  describe_groups(task.x_groups, x, options.x_format, geometry,
                  geometry.taps() > 1 && (by_pixel.row != 0 || by_pixel.column != 0));
  describe_groups(task.w_groups, w, options.w_format, geometry,
                  by_tap.row != 0 || by_tap.column != 0);
  by_pixel.row *= geometry.rows.stride;
  by_pixel.column *= geometry.columns.stride;
  by_pixel.channel = 0;

  const ScaleSet<TensorSpec>& of_x = x.specs().scales;
  const ScaleSet<TensorSpec>& of_w = w.specs().scales;
  if (of_x.scales && !task.x_groups.has_scales) epilogue.x_scale = {true, DType::f32, by_pixel};
  if (of_w.scales && !task.w_groups.has_scales) epilogue.w_scale = {true, DType::f32, by_filter};
  epilogue.x_scale.present |= of_x.tensor_scale.has_value();
  epilogue.w_scale.present |= of_w.tensor_scale.has_value();

  if (task.is_integer() && !task.has(Feature::group_scales)) {
    if (of_x.zero_points) epilogue.x_zero_point = {true, DType::i32, by_pixel};
    if (of_w.zero_points) epilogue.w_zero_point = {true, DType::i32, by_filter};
    epilogue.steps.add(Feature::zero_points, of_x.zero_points || of_w.zero_points);
  } else {
    task.x_groups.has_zero_points = of_x.zero_points.has_value();
    task.w_groups.has_zero_points = of_w.zero_points.has_value();
  }
  epilogue.steps.add(Feature::format_scales, epilogue.x_scale.present || epilogue.w_scale.present);
}

}  // namespace anymul::problem
