#include "plan/weights.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/lock.hpp"

namespace anymul {

PreparedWeights::State::State(const ConstTensorView& w, Stream stream) {
  check_spec(w.spec, "prepare", "w");
  const DeviceScope device(w.spec.device);
  device.check_memory(w.data, w.spec, stream, "prepare", "w");
  if (device->queue(stream).capture != 0) {
    fail("prepare: the stream is being captured; prepare weights before the capture begins");
  }
  // Axes along which w is broadcast stay so.
  ConstTensorView distinct = w;
  for (std::size_t axis = 0; axis < w.spec.shape.size(); ++axis) {
    if (w.spec.strides[axis] == 0 && w.spec.shape[axis] > 1) distinct.spec.shape[axis] = 1;
  }
  TensorSpec spec = packed_like(distinct.spec, w.spec.device);
  memory_ = device.allocate(extent_of(spec).size());
  if (memory_ != nullptr) {
    device->complete(stream, [&](Stream now) {
      device->copy_strided(distinct, {memory_.get(), spec}, now);
    });
  }
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (spec.shape[axis] != w.spec.shape[axis]) spec.strides[axis] = 0;
  }
  spec.shape = w.spec.shape;
  view_ = {memory_.get(), spec};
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
    : state_(std::make_shared<State>(w, stream)) {}

const ConstTensorView& PreparedWeights::view() const { return state_->view(); }

}  // namespace anymul
