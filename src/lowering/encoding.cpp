#include "lowering/encoding.hpp"

#include <utility>

#include "core/layout.hpp"
#include "lowering/chain.hpp"
#include "passes/border.hpp"

namespace anymul::lowering {
namespace {

/// Whether each pixel has scales of its own. In an image of one pixel, only the format can tell.
bool follows_pixels(const TensorSpec& scales, const TensorSpec& values, Per per) {
  const auto pixels = [](const TensorSpec& spec) {
    return spec.shape.rbegin()[0] * spec.shape.rbegin()[1];
  };
  return pixels(scales) > 1 || (per == Per::group && pixels(values) == 1);
}

/// x's codes follow the product's workspace, and w's its packed weights.
class Encoded final : public Kernel {
 public:
  Encoded(std::unique_ptr<Kernel> product, const Candidate& inner, Task task,
          const Backend* backend)
      : product_(std::move(product)),
        task_(std::move(task)),
        backend_(*backend),
        weight_bytes_(block_bytes(inner.packed_weight_bytes)),
        workspace_bytes_(block_bytes(inner.workspace_bytes)) {}

  [[nodiscard]] std::string weight_format() const override {
    return product_->weight_format() + (task_.encodings->w.bytes() > 0 ? ", and codes" : "");
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    const Encoding& encoding = task_.encodings->w;
    encoding.run(backend_, w, packed + weight_bytes_, stream);
    if (weight_bytes_ > 0) {
      product_->pack_weights(encoding.locate(w, packed + weight_bytes_), packed, stream);
    }
  }

  void run(const Arguments& arguments) const override {
    const auto& [x, w] = *task_.encodings;
    Arguments call = arguments;
    std::byte* codes = advanced(call.workspace, 1, workspace_bytes_);
    x.run(backend_, call.x, codes, call.stream);
    call.x = x.locate(call.x, codes);
    call.w = w.locate(call.w, advanced(call.packed_w, 1, weight_bytes_));

    // An epilogue that has no such input ignores the address.
    const ScaleAddresses& of_x = call.x.scales;
    const ScaleAddresses& of_w = call.w.scales;
    call.epilogue.x_scale.data = task_.x_groups.has_scales ? of_x.tensor_scale : of_x.scales;
    call.epilogue.w_scale.data = task_.w_groups.has_scales ? of_w.tensor_scale : of_w.scales;
    call.epilogue.x_zero_point.data = of_x.zero_points;
    call.epilogue.w_zero_point.data = of_w.zero_points;
    product_->run(call);
  }

 private:
  std::unique_ptr<Kernel> product_;
  Task task_;
  const Backend& backend_;
  std::size_t weight_bytes_;
  std::size_t workspace_bytes_;
};

}  // namespace

Encoding::Encoding(const QuantizedSpecs& given, const std::optional<Format>& format,
                   const Axes& summed, const Padding& padding)
    : given_(given),
      recipe_(format ? Recipe::for_product(*format) : Recipe{ElementFormat::of(given.codes.dtype)}),
      padding_(padding),
      channel_axis_(summed.front()),
      specs_(given) {
  const TensorSpec& values = given.codes;
  const DType storage = recipe_.element.storage_dtype();
  const bool pads = padding != Padding{};
  const bool quantizes =
      is_float(values.dtype) && (values.dtype != storage || recipe_.scaling.per != Per::none);
  if (quantizes) specs_ = quantized_specs(values, recipe_, summed);

  specs_.codes.dtype = storage;
  interiors_ = specs_;
  if (!quantizes && !pads) return;

  codes_ = place(specs_.codes, pads);
  interiors_.codes.strides = specs_.codes.strides;
  // A group of padding is a group of zeros, with the scale that those would get.
  const bool pads_scales = pads && specs_.scales.scales &&
                           follows_pixels(*specs_.scales.scales, values, recipe_.scaling.per);
  for_each_scale(
      [&](std::string_view name, auto& spec, auto& interior, auto& placed) {
        const bool is_padded = pads_scales && name != "tensor_scale";
        if (!spec || !(quantizes || is_padded)) return;
        if (is_padded) std::copy(values.shape.end() - 2, values.shape.end(), spec->shape.end() - 2);
        interior = spec;
        placed = place(*spec, is_padded);
        interior->strides = spec->strides;
      },
      specs_.scales, interiors_.scales, scales_);
  if (!quantizes) return;
  quantizing_.emplace(values, interiors_, recipe_, summed);
  scratch_ = bytes_;
  bytes_ += quantizing_->scratch_bytes();
}

Encoding::Place Encoding::place(TensorSpec& spec, bool pads) {
  Place place{.offset = bytes_, .is_padded = pads};
  if (pads) {
    spec.shape.rbegin()[1] += padding_.top + padding_.bottom;
    spec.shape.rbegin()[0] += padding_.left + padding_.right;
    spec = laid_out_like(given_.codes, spec.dtype, spec.shape, channel_axis_);
    place.interior = padding_.top * spec.strides.rbegin()[1] + padding_.left * spec.strides.back();
  }
  bytes_ += block_bytes(std::max<std::int64_t>(extent_of(spec).size(), 1));
  return place;
}

double Encoding::traffic() const {
  return bytes_ == 0 ? 0 : static_cast<double>(extent_of(given_.codes).size() + bytes_);
}

void Encoding::run(const Backend& backend, const Source& given, std::byte* memory,
                   Stream stream) const {
  if (!codes_) return;
  const auto interior = [&](const std::optional<Place>& place, std::size_t size) -> void* {
    return place ? advanced(memory + place->offset, place->interior, size) : nullptr;
  };
  const Quantizing::Addresses to{
      interior(codes_, size_of(specs_.codes.dtype)),
      static_cast<float*>(interior(scales_.scales, sizeof(float))),
      static_cast<std::int32_t*>(interior(scales_.zero_points, sizeof(std::int32_t))),
      static_cast<float*>(interior(scales_.tensor_scale, sizeof(float)))};
  if (quantizing_) {
    quantizing_->run(backend, given.data, given.scales, to, memory + scratch_, stream);
  } else {
    copy_given(backend, given, to, stream);
  }
  if (!codes_->is_padded) return;

  const bool pads_scales = scales_.scales && scales_.scales->is_padded;
  fill_border(backend, specs_.codes, 0,
              pads_scales ? nullptr : locate(given, memory).scales.zero_points,
              memory + codes_->offset, stream);
  if (!pads_scales) return;
  const float of_zeros = BlockCoder(recipe_.element, recipe_.scaling.rule).scale_of({}, {}).scale;
  fill_border(backend, *specs_.scales.scales, bit_cast<std::int32_t>(of_zeros), nullptr,
              memory + scales_.scales->offset, stream);
  if (!scales_.zero_points) return;
  fill_border(backend, *specs_.scales.zero_points, 0, nullptr, memory + scales_.zero_points->offset,
              stream);
}

void Encoding::copy_given(const Backend& backend, const Source& given,
                          const Quantizing::Addresses& to, Stream stream) const {
  const auto copy = [&](const void* from, TensorSpec spec, void* into, const TensorSpec& interior) {
    if (into == nullptr || interior.elements() == 0) return;
    spec = {interior.dtype, interior.shape, broadcast_strides(spec), spec.device};
    backend.copy_strided({from, spec}, {into, interior}, stream);
  };
  copy(given.data, given_.codes, to.codes, interiors_.codes);
  const ScaleSet<TensorSpec>& set = interiors_.scales;
  if (set.scales) copy(given.scales.scales, *given_.scales.scales, to.scales, *set.scales);
  if (set.zero_points) {
    copy(given.scales.zero_points, *given_.scales.zero_points, to.zero_points, *set.zero_points);
  }
}

void Encoding::fill_border(const Backend& backend, const TensorSpec& spec, std::int32_t bits,
                           const std::int32_t* zero_points, std::byte* images,
                           Stream stream) const {
  const auto rank = static_cast<int>(spec.shape.size());
  const Shape by_zero_point =
      zero_points != nullptr ? broadcast_strides(*specs_.scales.zero_points) : Shape(rank);
  // Where zero points differ between groups of channels, a thread takes one group.
  const bool by_channel = by_zero_point[channel_axis_] != 0;
  std::vector<BorderPass::Loops::Loop> loops;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis == channel_axis_ && !by_channel) continue;
    const std::int64_t group = axis == channel_axis_ ? recipe_.scaling.group : 1;
    loops.push_back({ceil_div(spec.shape[axis], group),
                     {group * spec.strides[axis], by_zero_point[axis], axis == rank - 2 ? 1 : 0,
                      axis == rank - 1 ? 1 : 0, axis == channel_axis_ ? group : 0}});
  }
  BorderPass pass{.positions = BorderPass::Loops(loops),
                  .padding = padding_,
                  .rows = spec.shape[rank - 2],
                  .columns = spec.shape[rank - 1],
                  .channels = spec.shape[channel_axis_],
                  .group = by_channel ? recipe_.scaling.group : spec.shape[channel_axis_],
                  .channel_stride = spec.strides[channel_axis_],
                  .dtype = spec.dtype,
                  .bits = bits,
                  .zero_points = zero_points,
                  .images = images};
  pass.teams.count = pass.positions.count();
  backend.run(&pass, stream);
}

Source Encoding::locate(Source given, const std::byte* memory) const {
  const auto find = [&]<class T>(const std::optional<Place>& place, const T*& address) {
    if (place) address = static_cast<const T*>(static_cast<const void*>(memory + place->offset));
  };
  find(codes_, given.data);
  find(scales_.scales, given.scales.scales);
  find(scales_.zero_points, given.scales.zero_points);
  find(scales_.tensor_scale, given.scales.tensor_scale);
  return given;
}

Answer with_encodings(const Target& target, const Task& task) {
  const auto& [x, w] = *task.encodings;
  const bool has_w = !task.prepared_weights && w.bytes() > 0;
  const double seconds =
      (x.bytes() > 0 ? target.backend.pass_seconds(target.device, x.traffic()) : 0) +
      (has_w ? target.backend.pass_seconds(target.device, w.traffic()) : 0);
  Task inner = leaving(task, x.bytes() + (has_w ? w.bytes() : 0));
  inner.encodings.reset();
  Answer answer = ask(target, inner);
  answer.wrap<Encoded>(
      [&, x_bytes = x.bytes(), w_bytes = w.bytes()](Candidate& candidate) {
        candidate.workspace_bytes += x_bytes;
        candidate.packed_weight_bytes += w_bytes;
        candidate.seconds += seconds;
      },
      task, &target.backend);
  return answer;
}

}  // namespace anymul::lowering
