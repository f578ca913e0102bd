#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "anymul/device.hpp"
#include "anymul/dtype.hpp"
#include "anymul/export.hpp"

namespace anymul {

using Shape = std::vector<std::int64_t>;

/// The order of a dense tensor in memory. Shapes are always given as NCHW.
enum class Layout : std::uint8_t {
  row_major,      ///< NCHW
  channels_last,  ///< NHWC; four axes only
};

/// Everything about a tensor but its address.
struct TensorSpec {
  DType dtype = DType::f32;
  Shape shape;
  Shape strides;  ///< in elements
  Device device;
  int alignment = 16;  ///< the address is a multiple of this many bytes; at most 16

  ANYMUL_EXPORT static TensorSpec dense(DType dtype, Shape shape, Device device = {},
                                        Layout layout = Layout::row_major);

  [[nodiscard]] ANYMUL_EXPORT std::int64_t elements() const;

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

/// Memory that somebody else owns, to be read.
struct ConstTensorView {
  const void* data = nullptr;
  TensorSpec spec;

  ConstTensorView() = default;
  /// Takes the alignment from `address`.
  ANYMUL_EXPORT ConstTensorView(const void* address, TensorSpec description);
};

/// Memory that somebody else owns, to be written.
struct TensorView {
  void* data = nullptr;
  TensorSpec spec;

  TensorView() = default;
  /// Takes the alignment from `address`.
  ANYMUL_EXPORT TensorView(void* address, TensorSpec description);
  operator ConstTensorView() const { return {data, spec}; }  // NOLINT(google-explicit-constructor)
};

/// A tensor that owns its memory, for programs with no array library. Copies share the memory.
class Tensor : public TensorView {
 public:
  Tensor() = default;
  /// Allocates and does not initialise.
  ANYMUL_EXPORT explicit Tensor(const TensorSpec& description, Stream stream = {});

  /// A copy on `device` with the same strides, complete on return.
  [[nodiscard]] ANYMUL_EXPORT Tensor to(Device device, Stream stream = {}) const;

 private:
  std::shared_ptr<void> memory_;
};

/// Copies between tensors of one type and shape, across layouts and devices.
ANYMUL_EXPORT void copy(const ConstTensorView& from, const TensorView& to, Stream stream = {});

}  // namespace anymul
