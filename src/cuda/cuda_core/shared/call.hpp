#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "cuda/runtime.hpp"
#include "multiplier/model.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// What kernels have that read through `read_operands` and end in `finish`, whatever they multiply.
inline constexpr Features kCallFeatures =
    kEpilogueSteps | Features{Feature::float64, Feature::quantized_operands, Feature::wide_sums};
inline constexpr Features kAnyProductInOrder =
    kCallFeatures | kEveryProduct | Features{Feature::wide_codes, Feature::ordered_sums};

/// One call as plain data.
struct Call {
  Geometry geometry;
  Source x;
  Source w;
  Epilogue epilogue;

  static Call of(const Task& task, const Arguments& arguments) {
    return {task.geometry, arguments.x, arguments.w, arguments.epilogue};
  }
};

/// A multiplier's core, with its data on the current device. That of float ports is the products'
/// values.
class DeviceCore {
 public:
  explicit DeviceCore(const Multiplier& multiplier)
      : core_(multiplier.model().core()),
        data_(upload(core_.format == OperandFormat::float_ports
                         ? std::as_bytes(multiplier.model().port_products())
                         : std::as_bytes(multiplier.model().core_data()))) {
    core_.data = static_cast<const std::int32_t*>(data_.get());
  }

  [[nodiscard]] const Core& get() const { return core_; }

 private:
  Core core_;
  std::shared_ptr<const void> data_;
};

}  // namespace anymul::gpu
