#include "lowering/quantizing.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/fail.hpp"
#include "core/layout.hpp"

namespace anymul::lowering {
namespace {

using Loop = QuantizePass::Loops::Loop;

std::int64_t group_count(std::int64_t channels, const Scaling& scaling) {
  if (scaling.per != Per::group) return 1;
  return std::max<std::int64_t>(ceil_div<std::int64_t>(channels, scaling.group), 1);
}

/// Chooses how many threads take a block, and in how many parts.
void share_out(QuantizePass& pass, Device device) {
  constexpr int kRunsPerThread = 4;
  constexpr int kLargestTeam = 256;
  // Enough teams and threads to keep any device of the kind busy.
  const std::int64_t wanted = device == Device::cpu() ? 64 : 1 << 17;
  const std::int64_t least_runs = device == Device::cpu() ? 4096 : kRunsPerThread;
  const int runs = pass.runs.count();
  const int blocks = pass.blocks.count();

  // Neighbouring threads should read neighbouring values, within a block or else across blocks.
  const std::int64_t across = std::abs(pass.blocks.first_strides()[QuantizePass::kValues]);
  const bool reads_across = blocks > 1 && across == 1 && pass.value_stride != 1;
  const int size = reads_across
                       ? 1
                       : std::max(Teams::size_for(device, runs, kRunsPerThread, kLargestTeam),
                                  Teams::size_for(device, runs, 1, kRunsPerThread));
  // Each team of a block reads the ranges of all its parts.
  const std::int64_t most_parts = device == Device::cpu() ? wanted : std::max(32, 2 * size);
  const std::int64_t parts =
      std::min({wanted / std::max(std::int64_t{blocks} * size, std::int64_t{1}),
                runs / (size * least_runs), most_parts});
  // A second launch costs more than it gains on a small block.
  pass.parts = parts < 4 ? 1 : static_cast<int>(parts);
  pass.runs_per_part = ceil_div(runs, pass.parts);
  pass.block_count = FastDivisor(std::max(blocks, 1));
  pass.teams = {blocks * pass.parts, size, std::int64_t{pass.runs_per_part} * kRun};
}

/// Axes along which `scales` has one element lie within a block.
QuantizePass pass_for(const TensorSpec& values, const TensorSpec& codes,
                      const std::optional<TensorSpec>& scales, std::int64_t group,
                      int channel_axis) {
  QuantizePass pass;
  pass.channels = values.shape[channel_axis];
  pass.block_channels = group > 0 ? std::min(group, pass.channels) : pass.channels;
  pass.value_stride = values.strides[channel_axis];
  pass.code_stride = codes.strides[channel_axis];
  pass.value_dtype = values.dtype;
  pass.code_dtype = codes.dtype;

  const auto channels = [&](std::int64_t count, std::int64_t step, std::int64_t scale_stride) {
    return Loop{count, {step * pass.value_stride, step * pass.code_stride, scale_stride, step}};
  };
  std::vector<Loop> blocks;
  std::vector<Loop> runs{channels(ceil_div<std::int64_t>(pass.block_channels, kRun), kRun, 0)};
  for (int axis = 0; axis < std::ssize(values.shape); ++axis) {
    const bool has_own_scales = scales && scales->shape[axis] != 1;
    if (axis == channel_axis) {
      if (has_own_scales)
        blocks.push_back(channels(scales->shape[axis], group, scales->strides[axis]));
    } else if (has_own_scales) {
      blocks.push_back(
          {values.shape[axis], {values.strides[axis], codes.strides[axis], scales->strides[axis]}});
    } else {
      runs.push_back({values.shape[axis], {values.strides[axis], codes.strides[axis]}});
    }
  }
  pass.blocks = QuantizePass::Loops(blocks);
  pass.runs = QuantizePass::Loops(runs);
  share_out(pass, values.device);
  return pass;
}

std::size_t part_bytes(const QuantizePass& pass) {
  return pass.parts > 1 ? block_bytes(pass.teams.count * sizeof(ValueRange)) : 0;
}

void run_stages(const Backend& backend, QuantizePass pass, Stream stream) {
  if (pass.parts > 1 && pass.coder.looks_at_values()) {
    pass.stage = QuantizePass::Stage::measure_parts;
    backend.run(&pass, stream);
    pass.stage = QuantizePass::Stage::encode_parts;
    if (pass.codes == nullptr) pass.teams.count = pass.blocks.count();
  }
  backend.run(&pass, stream);
}

}  // namespace

Recipe Recipe::of(const Format& format) {
  const Format::Details& details = format.details();
  Recipe recipe{details.element, details.scaling};
  if (details.scaling.per == Per::none || details.is_static) recipe.scaling.rule = ScaleRule::fixed;
  return recipe;
}

Recipe Recipe::for_product(const Format& format) {
  Recipe recipe = of(format);
  if (recipe.scaling.rule == ScaleRule::fixed && !recipe.element.has_nan()) {
    recipe.scaling = {Per::row, 0, ScaleRule::fixed_unless_nan};
  }
  return recipe;
}

Axes checked_axes(Axes summed, const Shape& shape, std::string_view operation) {
  const auto rank = static_cast<int>(shape.size());
  if (summed.empty()) fail("{}: no axis is summed over; expected at least one", operation);
  for (int& axis : summed) {
    if (axis < -rank || axis >= rank) {
      fail("{}: there is no axis {} in shape {}", operation, axis, to_string(shape));
    }
    if (axis < 0) axis += rank;
  }
  for (const int axis : summed) {
    if (std::ranges::count(summed, axis) > 1) fail("{}: axis {} is given twice", operation, axis);
  }
  return summed;
}

TensorSpec laid_out_like(const TensorSpec& values, DType dtype, Shape shape, int innermost) {
  Axes order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(
      order, {}, [&](int axis) { return axis == innermost ? -1 : std::abs(values.strides[axis]); });
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (const int axis : order) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return {dtype, std::move(shape), std::move(strides), values.device};
}

QuantizedSpecs quantized_specs(const TensorSpec& values, const Recipe& recipe, const Axes& summed) {
  const Scaling& scaling = recipe.scaling;
  const int channels = summed.front();
  QuantizedSpecs specs{laid_out_like(values, recipe.element.code_dtype(), values.shape, channels)};
  if (scaling.per == Per::none) return specs;
  const Shape single(values.shape.size(), 1);
  Shape shape = scaling.per == Per::tensor ? single : values.shape;
  if (scaling.per == Per::row) {
    for (const int axis : summed) shape[axis] = 1;
  }
  shape[channels] = group_count(values.shape[channels], scaling);
  ScaleSet<TensorSpec>& set = specs.scales;
  set.scales = laid_out_like(values, DType::f32, shape, channels);
  if (recipe.element.is_unsigned() || (recipe.fixed && recipe.fixed->zero_point != 0)) {
    set.zero_points = laid_out_like(values, DType::i32, shape, channels);
  }
  if (scaling.rule == ScaleRule::nvfp4) {
    set.tensor_scale = TensorSpec::dense(DType::f32, single, values.device);
  }
  return specs;
}

void check_quantized(const QuantizedSpecs& specs, const Format& format, const Axes& summed,
                     std::string_view operation, std::string_view name) {
  const Format::Details& details = format.details();
  const auto& [codes, set] = specs;
  const auto expect_type = [&](std::string_view part, const std::optional<TensorSpec>& spec,
                               DType type) {
    if (spec && spec->dtype != type) {
      fail<InvalidType>("{}: the {} of {} are {}; expected {} for {}", operation, part, name,
                        to_string(spec->dtype), to_string(type), format.name());
    }
  };
  expect_type("codes", codes, details.element.code_dtype());
  expect_type("scales", set.scales, DType::f32);
  expect_type("zero points", set.zero_points, DType::i32);
  expect_type("tensor scale's elements", set.tensor_scale, DType::f32);
  if (!set.scales && (details.scaling.per != Per::none || set.zero_points)) {
    fail("{}: {} has codes of {} but no scales; expected them, or per=none", operation, name,
         format.name());
  }
  if (set.zero_points && !details.element.is_unsigned()) {
    fail("{}: {} has zero points, but {} is not unsigned", operation, name, format.name());
  }
  if (set.tensor_scale.has_value() != (details.scaling.rule == ScaleRule::nvfp4) ||
      (set.tensor_scale && set.tensor_scale->elements() != 1)) {
    fail("{}: {} is in {}; expected one tensor scale with nvfp4, and none with other formats",
         operation, name, format.name());
  }
  if (!set.scales) return;

  Shape finest = codes.shape;
  finest[summed.front()] = group_count(finest[summed.front()], details.scaling);
  const Shape& shape = set.scales->shape;
  if (!std::ranges::equal(shape, finest,
                          [](auto size, auto most) { return size == 1 || size == most; })) {
    fail(
        "{}: the scales of {} have shape {}; expected {} for {} codes of shape {}, or 1 on some "
        "axes",
        operation, name, to_string(shape), to_string(finest), format.name(),
        to_string(codes.shape));
  }
  if (set.zero_points && (set.zero_points->shape != shape ||
                          broadcast_strides(*set.zero_points) != broadcast_strides(*set.scales))) {
    fail("{}: the zero points of {} differ from its scales in shape or strides", operation, name);
  }
}

void check_static(const ScaleSet<TensorSpec>& given, const Format& format,
                  std::string_view operation, std::string_view name) {
  const auto is_single = [](const std::optional<TensorSpec>& spec, DType type) {
    return spec && spec->dtype == type && spec->elements() == 1;
  };
  const bool needs_zero_point = format.details().element.is_unsigned();
  if (!is_single(given.scales, DType::f32) || given.tensor_scale ||
      (needs_zero_point ? !is_single(given.zero_points, DType::i32)
                        : given.zero_points.has_value())) {
    fail(
        "{}: {} is in {}, which takes its scale from a model's calibration; expected one float32 "
        "scale{} with it, or the format without static",
        operation, name, format.name(), needs_zero_point ? " and one int32 zero point" : "");
  }
}

Shape broadcast_strides(const TensorSpec& spec) {
  Shape strides = spec.strides;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (spec.shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

Quantizing::Quantizing(const TensorSpec& values, const QuantizedSpecs& to, const Recipe& recipe,
                       const Axes& summed, QuantizePass::Output output)
    : blocks_(pass_for(values, to.codes, to.scales.scales, recipe.scaling.group, summed.front())) {
  const std::optional<Quantization>& fixed = recipe.fixed;
  blocks_.output = output;
  blocks_.coder = BlockCoder(recipe.element, recipe.scaling.rule,
                             fixed ? std::optional(Codes::of(*fixed)) : std::nullopt);
  if (fixed) blocks_.fixed = {fixed->scale, fixed->zero_point};
  if (recipe.scaling.rule != ScaleRule::nvfp4) return;
  whole_ = pass_for(values, values, {}, 0, summed.front());
  whole_->coder = BlockCoder(recipe.element, ScaleRule::nvfp4_tensor);
}

std::size_t Quantizing::scratch_bytes() const {
  return whole_ ? kBlockAlignment + std::max(part_bytes(blocks_), part_bytes(*whole_))
                : part_bytes(blocks_);
}

void Quantizing::run(const Backend& backend, const void* values, const ScaleAddresses& given,
                     Addresses to, std::byte* scratch, Stream stream) const {
  if (whole_) {
    if (to.tensor_scale == nullptr) to.tensor_scale = reinterpret_cast<float*>(scratch);
    scratch += kBlockAlignment;
    QuantizePass pass = *whole_;
    pass.values = values;
    pass.scales = to.tensor_scale;
    pass.part_ranges = reinterpret_cast<ValueRange*>(scratch);
    run_stages(backend, pass, stream);
  }
  QuantizePass pass = blocks_;
  pass.values = values;
  pass.given = {given.scales, given.zero_points, to.tensor_scale};
  pass.codes = to.codes;
  pass.scales = to.scales;
  pass.zero_points = to.zero_points;
  pass.part_ranges = reinterpret_cast<ValueRange*>(scratch);
  run_stages(backend, pass, stream);
}

}  // namespace anymul::lowering
