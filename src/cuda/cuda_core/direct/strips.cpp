#include "cuda/cuda_core/direct/strips.hpp"

#include <cmath>
#include <limits>

#include "cuda/cuda_core/shared/truncation.hpp"
#include "multiplier/model.hpp"

namespace anymul::gpu::direct {

namespace {

bool fits_plane(const Task& task) {
  // The sign of a wider code in sign-magnitude is not in its low byte.
  const auto low_byte_decides = [&](const OperandType& type) {
    return task.multiplier().format() != OperandFormat::sign_magnitude || type.quantized ||
           type.dtype == DType::i8;
  };
  return task.has(Feature::approximate_integers) && task.byte_codes &&
         low_byte_decides(task.datapath.x) && low_byte_decides(task.datapath.w) &&
         task.geometry.depth() <= 0x10000 && TablePlanes::count_for(task.multiplier()) == 1;
}

bool can_slide(const Task& task, bool uses_plane) {
  const Geometry& geometry = task.geometry;
  if (geometry.channels != 1 || geometry.rows.taps != 3 || geometry.columns.taps != 3 ||
      geometry.rows.dilation != 1 || geometry.rows.stride > 2) {
    return false;
  }
  if (task.has(Feature::exact_floats)) return task.precision() != Precision::ordered;
  if (!task.is_integer()) return ShortCut::of(task.multiplier().model().core()).has_value();
  const auto common = [](const OperandType& type) {
    return size_of(type.dtype) == 1 || (type.quantized && type.dtype != DType::f64);
  };
  // The kernel adds up the codes of a window as it finds them.
  if (task.epilogue.window_sum.present && task.datapath.x.needs_masking()) return false;
  return task.byte_codes && common(task.datapath.x) && common(task.datapath.w) &&
         (task.has(Feature::exact_integers) || uses_plane);
}

}  // namespace

bool strips_reach(const Geometry& geometry) {
  constexpr double kLargest = std::numeric_limits<std::int32_t>::max() / 4.0;
  const auto reaches = [&](Axis axis, std::int64_t outputs, std::int64_t stride) {
    const auto whole = static_cast<double>(axis.span() + std::abs(axis.pad) + axis.input);
    axis.output = outputs;
    const auto span = static_cast<double>(axis.span());
    return whole + span < kLargest && span * std::abs(static_cast<double>(stride)) < kLargest;
  };
  return reaches(geometry.rows, kStripRows, geometry.x.row) &&
         reaches(geometry.columns, 1, geometry.x.column);
}

StripMethod StripMethod::of(const Task& task, const DeviceInfo& device) {
  const bool uses_plane = device.shared_bytes >= kStagedPlaneBytes && fits_plane(task);
  return {uses_plane, can_slide(task, uses_plane), device.processors};
}

}  // namespace anymul::gpu::direct
