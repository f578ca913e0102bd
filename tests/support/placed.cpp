#include "support/placed.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/case.hpp"
#include "support/tensors.hpp"

namespace anymul::test {

TensorSpec placed(TensorSpec spec, Place place) {
  spec.device = Device::cpu();
  spec.alignment = place == Place::same ? 16 : static_cast<int>(size_of(spec.dtype));
  if (place != Place::scattered) return spec;
  std::int64_t stride = 2;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    spec.strides[axis] = axis + 1 == spec.shape.size() ? -stride : stride;
    stride *= spec.shape[axis];
  }
  return spec;
}

ConstTensorView Placer::operator()(const ConstTensorView& tensor) {
  HostBuffer host(placed(tensor.spec, place_));
  const std::vector<double> values = values_of(tensor);
  for (std::size_t i = 0; i < values.size(); ++i) host.set(i, values[i]);
  return buffers_.emplace_back(host, device_).view();
}

GuardedOutput::GuardedOutput(const TensorSpec& spec, Place place, Device device)
    : poison_(placed(spec, place)), buffer_(poison_, device) {}

std::vector<double> GuardedOutput::take() const {
  HostBuffer host = poison_;
  buffer_.read(host);
  buffer_.write(poison_);
  EXPECT_TRUE(host.guards_are_intact()) << "something wrote outside the output";
  std::vector<double> values(host.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = host.get(i);
  return values;
}

Tensor normal_tensor(const Shape& shape, DType dtype) {
  std::uint64_t seed = 0;
  for (const std::int64_t size : shape) seed = 1009 * seed + size;
  Random random(seed);
  std::vector<double> values(TensorSpec::dense(dtype, shape).elements());
  std::ranges::generate(values, [&] { return 0.3 + random.normal(); });
  return tensor_of(dtype, shape, values);
}

}  // namespace anymul::test
