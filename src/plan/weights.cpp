#include "plan/weights.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/lock.hpp"
#include "lowering/quantizing.hpp"

namespace anymul {

PreparedWeights::State::State(const ConstTensorView& w, const ScaleSet<ConstTensorView>& scales,
                              Stream stream)
    : view_(copy_of(w, "w", stream)) {
  lowering::for_each_scale(
      [&](std::string_view name, const auto& given, auto& copy) {
        if (given) copy = copy_of(*given, name, stream);
      },
      scales, scales_);
}

ConstTensorView PreparedWeights::State::copy_of(const ConstTensorView& w, std::string_view name,
                                                Stream stream) {
  check_spec(w.spec, "prepare", name);
  const DeviceScope device(w.spec.device);
  device.check_memory(w.data, w.spec, stream, "prepare", name);
  if (device->queue(stream).capture != 0) {
    fail("prepare: the stream is being captured; prepare weights before the capture begins");
  }
  // Axes along which w is broadcast stay so.
  ConstTensorView distinct = w;
  for (std::size_t axis = 0; axis < w.spec.shape.size(); ++axis) {
    if (w.spec.strides[axis] == 0 && w.spec.shape[axis] > 1) distinct.spec.shape[axis] = 1;
  }
  TensorSpec spec = packed_like(distinct.spec, w.spec.device);
  std::byte* memory = memory_.emplace_back(device.allocate(extent_of(spec).size())).get();
  if (memory != nullptr) {
    device->complete(stream, [&](Stream now) {
      device->copy_strided(distinct, {memory, spec}, now);
    });
  }
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (spec.shape[axis] != w.spec.shape[axis]) spec.strides[axis] = 0;
  }
  spec.shape = w.spec.shape;
  return {memory, spec};
}

const std::byte* PreparedWeights::State::find(const WeightFormat& format, float scale) const {
  const auto lock = lock_shared_state();
  for (const Form& form : forms_) {
    if (form.scale == scale && form.format == format) return form.memory.get();
  }
  return nullptr;
}

void PreparedWeights::State::add(const WeightFormat& format, float scale, std::size_t bytes,
                                 const DeviceScope& device, Stream stream,
                                 const std::function<void(std::byte*, Stream)>& fill) {
  const std::shared_ptr<std::byte> form = device.allocate(bytes);
  device->complete(stream, [&](Stream now) { fill(form.get(), now); });
  if (find(format, scale) != nullptr) return;  // Another thread was quicker.
  const auto lock = lock_shared_state();
  forms_.push_back({format, scale, form});
}

PreparedWeights::PreparedWeights(const ConstTensorView& w, Stream stream)
    : PreparedWeights(w, {}, stream) {}

PreparedWeights::PreparedWeights(const ConstTensorView& codes,
                                 const ScaleSet<ConstTensorView>& scales, Stream stream)
    : state_(std::make_shared<State>(codes, scales, stream)) {}

const ScaleSet<ConstTensorView>& PreparedWeights::scales() const { return state_->scales(); }

const ConstTensorView& PreparedWeights::view() const { return state_->view(); }

}  // namespace anymul
