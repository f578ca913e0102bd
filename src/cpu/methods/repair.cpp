#include "cpu/methods/repair.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace anymul::cpu {

Repair::Repair(const Task& task, InputStride input_stride)
    : geometry_(task.geometry),
      w_reader_(task.datapath.w, DType::f32),
      input_per_filter_(input_stride.has_value()),
      function_(task),
      kernel_(function_.kernel(DType::f32)) {}

Index Repair::scratch_bytes(const Panels& panels) const {
  return (kProductPixels + panels.chunk_channels * panels.taps) * kernel_.lanes *
         bytes_of(DType::f32);
}

void Repair::read_panel(const Step& step, Range filters, float* panel) const {
  const FilterStrides& strides = geometry_.w;
  const Range channels = step.patch.channels;
  const Index first = strides.origin + geometry_.offset(strides.group, step.tile.group) +
                      (step.tile.filters.first + filters.first) * strides.filter +
                      channels.first * strides.channel;
  std::fill_n(panel, geometry_.taps() * channels.count * kernel_.lanes, 0.0F);
  for (Index tap = 0; tap < geometry_.taps(); ++tap) {
    w_reader_.read(step.w,
                   first + tap / geometry_.columns.taps * strides.row +
                       tap % geometry_.columns.taps * strides.column,
                   {strides.channel, strides.filter}, {channels.count, filters.count},
                   panel + tap * channels.count * kernel_.lanes, kernel_.lanes);
  }
}

void Repair::add(const Step& step, const float* marks, std::byte* scratch) const {
  const Index lanes = kernel_.lanes;
  const Index pitch = step.sums.strides.row;
  auto* const parts = reinterpret_cast<float*>(scratch);
  float* const panel = parts + kProductPixels * lanes;
  const auto is_suspect = [](float mark) { return std::isnan(mark); };

  for (Index first = 0; first < step.tile.filters.count; first += lanes) {
    const Range filters{first, std::min(lanes, step.tile.filters.count - first)};
    std::int32_t windows[kProductPixels] = {};
    Patch patch = step.patch;
    patch.windows = windows;
    if (input_per_filter_) patch.data += first * bytes_of(DType::f32);

    bool has_panel = false;
    for (Index pixel = 0; pixel < step.tile.pixels();) {
      // The kernel takes the next few pixels that have a suspect sum.
      Index offsets[kProductPixels];
      Index count = 0;
      for (; pixel < step.tile.pixels() && count < kProductPixels; ++pixel) {
        const Index at = pixel * pitch + first;
        if (std::none_of(marks + at, marks + at + filters.count, is_suspect)) continue;
        windows[count] = step.patch.windows[pixel];
        offsets[count++] = at;
      }
      if (count == 0) break;
      if (!std::exchange(has_panel, true)) read_panel(step, filters, panel);
      std::fill_n(parts, kProductPixels * lanes, 0.0F);
      kernel_.run({&patch,
                   count,
                   panel,
                   filters.count,
                   {parts, DType::f32, {lanes, 1}},
                   function_.core(),
                   input_per_filter_});
      for (Index row = 0; row < count; ++row) {
        float* const sums = static_cast<float*>(step.sums.data) + offsets[row];
        for (Index i = 0; i < filters.count; ++i) {
          if (is_suspect(marks[offsets[row] + i])) sums[i] += parts[row * lanes + i];
        }
      }
    }
  }
}

}  // namespace anymul::cpu
