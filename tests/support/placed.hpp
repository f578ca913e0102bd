// Copies of a tensor in awkward places.
#pragma once

#include <cstdint>
#include <vector>

#include "support/buffer.hpp"

namespace anymul::test {

enum class Place : std::uint8_t {
  same,        ///< the strides that the tensor has
  misaligned,  ///< the same, one element past an aligned address
  scattered,   ///< the first axis innermost, on every other element, and the last running backwards
};

inline constexpr Place kPlaces[] = {Place::same, Place::misaligned, Place::scattered};

TensorSpec placed(TensorSpec spec, Place place);

/// Owns copies on a device, each with poison in its gaps and between guard bands.
class Placer {
 public:
  Placer(Place place, Device device) : place_(place), device_(device) {}

  ConstTensorView operator()(const ConstTensorView& tensor);

 private:
  Place place_;
  Device device_;
  std::vector<DeviceBuffer> buffers_;
};

/// An output that starts as poison.
class GuardedOutput {
 public:
  GuardedOutput(const TensorSpec& spec, Place place, Device device);

  [[nodiscard]] const TensorView& view() const { return buffer_.view(); }
  /// In row-major order. Fails the test if anything around them was written. Poisons them again.
  [[nodiscard]] std::vector<double> take() const;

 private:
  HostBuffer poison_;
  DeviceBuffer buffer_;
};

/// Normal values around 0.3, on the CPU. The shape is the seed.
Tensor normal_tensor(const Shape& shape, DType dtype = DType::f32);

}  // namespace anymul::test
