#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "arithmetic/quantizer.hpp"
#include "cuda/runtime.hpp"
#include "multiplier/model.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// x or w, where it lies.
struct Source {
  const void* data;
  OperandType type;
  std::int32_t padding;  ///< a code; floats are padded with zero
  Quantizer quantizer{type.quantization};
};

/// One call as plain data.
struct Call {
  Geometry geometry;
  Source x;
  Source w;
  Epilogue epilogue;

  static Call of(const Task& task, const Arguments& arguments) {
    return {task.geometry,
            {arguments.x, task.x, task.pad_value},
            {arguments.w, task.w, 0},
            arguments.epilogue};
  }
};

/// A multiplier's core, with its data on the current device.
class DeviceCore {
 public:
  explicit DeviceCore(const Multiplier& multiplier)
      : core_(multiplier.model().core()),
        data_(upload(std::as_bytes(multiplier.model().core_data()))) {
    core_.data = static_cast<const std::int32_t*>(data_.get());
  }

  [[nodiscard]] const Core& get() const { return core_; }

 private:
  Core core_;
  std::shared_ptr<const void> data_;
};

}  // namespace anymul::gpu
