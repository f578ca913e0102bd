#include "api/quantize.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "lowering/quantizing.hpp"
#include "passes/expand.hpp"
#include "plan/pool.hpp"

namespace anymul {
namespace {

using lowering::for_each_scale;

void check_floats(const TensorSpec& spec, std::string_view operation, std::string_view name) {
  check_spec(spec, operation, name);
  if (!is_float(spec.dtype)) {
    fail<InvalidType>("{}: {} is {}; expected a float type", operation, name,
                      to_string(spec.dtype));
  }
}

/// Checks that the device can read each of `views`, and returns their specs.
ScaleSet<TensorSpec> checked_specs(const ScaleSet<ConstTensorView>& views,
                                   const DeviceScope& device, Stream stream,
                                   std::string_view operation) {
  ScaleSet<TensorSpec> specs;
  for_each_scale(
      [&](std::string_view name, const auto& view, auto& spec) {
        if (!view) return;
        check_spec(spec.emplace(view->spec), operation, name);
        if (spec->device != device.device()) {
          fail("{}: {} is on {}; expected all tensors on {}", operation, name,
               to_string(spec->device), to_string(device.device()));
        }
        device.check_memory(view->data, *spec, stream, operation, name);
      },
      views, specs);
  return specs;
}

}  // namespace

QuantizedSet<TensorSpec> quantized_specs(const TensorSpec& values, const Format& format,
                                         const Axes& summed) {
  check_floats(values, "quantize", "the tensor");
  return lowering::quantized_specs(values, lowering::Recipe::of(format),
                                   lowering::checked_axes(summed, values.shape, "quantize"));
}

void quantize(const ConstTensorView& values, const ScaleSet<ConstTensorView>& given,
              const Format& format, const Axes& summed, const QuantizedSet<TensorView>& to,
              Stream stream) {
  const DeviceScope device(values.spec.device);
  device.check_memory(values.data, values.spec, stream, "quantize", "the tensor");
  if (format.details().is_static) {
    lowering::check_static(checked_specs(given, device, stream, "quantize"), format, "quantize",
                           "the tensor");
  }
  const bool writes_values = is_float(to.codes.spec.dtype);
  lowering::QuantizedSpecs specs = quantized_specs(values.spec, format, summed);
  specs.codes = to.codes.spec;
  const lowering::Quantizing quantizing(
      values.spec, specs, lowering::Recipe::of(format),
      lowering::checked_axes(summed, values.spec.shape, "quantize"),
      writes_values ? QuantizePass::Output::values : QuantizePass::Output::codes);
  const Pool::Lease scratch =
      Pool::of(device).allocate(quantizing.scratch_bytes(), stream, device->queue(stream));
  const auto address = [](const std::optional<TensorView>& view) {
    return view ? view->data : nullptr;
  };
  quantizing.run(*device, values.data,
                 format.details().is_static ? addresses_of(given) : ScaleAddresses{},
                 {to.codes.data, static_cast<float*>(address(to.scales.scales)),
                  static_cast<std::int32_t*>(address(to.scales.zero_points)),
                  static_cast<float*>(address(to.scales.tensor_scale))},
                 scratch.get(), stream);
}

Quantized::Quantized(const ConstTensorView& values, const Format& format, const Axes& summed,
                     Stream stream) {
  const QuantizedSet<TensorSpec> specs = quantized_specs(values.spec, format, summed);
  QuantizedSet<TensorView> to{memory_.emplace_back(specs.codes, stream)};
  views_.codes = to.codes;
  for_each_scale(
      [&](std::string_view /*name*/, const auto& spec, auto& writable, auto& view) {
        if (spec) view = writable.emplace(memory_.emplace_back(*spec, stream));
      },
      specs.scales, to.scales, views_.scales);
  quantize(values, {}, format, summed, to, stream);
}

void dequantize(const QuantizedSet<ConstTensorView>& quantized, const Format& format,
                const Axes& summed, const TensorView& out, Stream stream) {
  constexpr std::string_view kOperation = "dequantize";
  const TensorSpec& codes = quantized.codes.spec;
  const DeviceScope device(codes.device);
  check_spec(codes, kOperation, "codes");
  check_floats(out.spec, kOperation, "out");
  check_output_spec(out.spec, kOperation);
  if (out.spec.shape != codes.shape || out.spec.device != codes.device) {
    fail("dequantize: out has shape {} on {}; expected {} on {}", to_string(out.spec.shape),
         to_string(out.spec.device), to_string(codes.shape), to_string(codes.device));
  }
  device.check_memory(quantized.codes.data, codes, stream, kOperation, "codes");
  device.check_memory(out.data, out.spec, stream, kOperation, "out");
  const Axes axes = lowering::checked_axes(summed, codes.shape, kOperation);
  const ScaleSet<TensorSpec> set = checked_specs(quantized.scales, device, stream, kOperation);
  lowering::check_quantized({codes, set}, format, axes, kOperation, "the tensor");

  const auto check_apart = [&](std::string_view name, const std::optional<ConstTensorView>& input) {
    if (input && overlap(out.data, out.spec, input->data, input->spec)) {
      fail("dequantize: out overlaps the {}; expected an output apart from every input", name);
    }
  };
  check_apart("codes", quantized.codes);
  for_each_scale(check_apart, quantized.scales);

  const int channel = axes.front();
  const Shape scale_strides =
      set.scales ? lowering::broadcast_strides(*set.scales) : Shape(codes.shape.size());
  std::vector<ExpandPass::Loops::Loop> loops;
  for (int axis = 0; axis < std::ssize(codes.shape); ++axis) {
    const std::int64_t step = axis == channel ? kRun : 1;
    loops.push_back({ceil_div(codes.shape[axis], step),
                     {step * codes.strides[axis], step * out.spec.strides[axis],
                      axis == channel ? 0 : scale_strides[axis], axis == channel ? kRun : 0}});
  }
  const Format::Details& details = format.details();
  ExpandPass pass{.runs = ExpandPass::Loops(loops),
                  .channels = codes.shape[channel],
                  .out_channels = codes.shape[channel],
                  .group = FastDivisor(details.scaling.group > 0 ? details.scaling.group : kRun),
                  .code_stride = codes.strides[channel],
                  .out_stride = out.spec.strides[channel],
                  .scale_stride = scale_strides[channel],
                  .code_dtype = codes.dtype,
                  .out_dtype = out.spec.dtype,
                  .coder = {details.element, ScaleRule::fixed},
                  .codes = quantized.codes.data,
                  .scales = addresses_of(quantized.scales),
                  .out = out.data};
  pass.teams = {pass.runs.count(), 1, kRun};
  device->run(&pass, stream);
}

}  // namespace anymul
