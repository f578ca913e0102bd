#include "api/streams.hpp"

#include "plan/pool.hpp"

namespace anymul {

bool is_eager(Device device, Stream stream) { return DeviceScope(device)->is_eager(stream); }

std::shared_ptr<const Event> record_event(Device device, Stream stream) {
  return DeviceScope(device)->record(stream);
}

void order_streams(Device device, Stream first, Stream second) {
  DeviceScope(device)->order(first, second);
}

void share_with_all_streams(const Tensor& tensor) {
  Pool::of(DeviceScope(tensor.spec.device)).disown(static_cast<std::byte*>(tensor.data));
}

}  // namespace anymul
