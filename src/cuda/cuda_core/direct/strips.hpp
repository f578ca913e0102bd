#pragma once

#include <cstddef>
#include <cstdint>

#include "core/device_info.hpp"
#include "core/geometry.hpp"
#include "cuda/cuda_core/lookup/planes.hpp"
#include "multiplier/core.hpp"
#include "solver/task.hpp"

namespace anymul::gpu::direct {

/// A strip is this many outputs of one filter, each below the other.
inline constexpr int kStripRows = 7;

/// How many threads there are, if each takes `strips` strips. There must be fewer than 2^31.
inline std::int64_t strip_threads(const Geometry& geometry, int strips) {
  return geometry.groups() * geometry.filters * geometry.images * geometry.columns.output *
         ceil_div(geometry.rows.output, kStripRows * strips);
}

/// Whether 32-bit arithmetic reaches all of a strip's inputs from its first.
bool strips_reach(const Geometry& geometry);

/// Bytes between a plane's rows in shared memory. The extra word keeps one code, such as the zero
/// that ReLU makes common, from lying in the same bank for every weight.
inline constexpr unsigned kPlanePitch = kByteCodes * sizeof(std::uint16_t) + 4;
inline constexpr std::size_t kStagedPlaneBytes = std::size_t{kByteCodes} * kPlanePitch;

/// Which of the strip kernels a task gets.
struct StripMethod {
  bool uses_plane;  ///< products come from a byte table in shared memory
  bool slides;      ///< a 3x3 filter and its inputs stay in registers, and yield the window sums
  int processors;

  static StripMethod of(const Task& task, const DeviceInfo& device);
};

/// `planes` is needed only if the method `uses_plane`.
void run_strips(const Task& task, const Core& core, const TablePlanes* planes,
                const StripMethod& method, int strips, const Arguments& arguments);

}  // namespace anymul::gpu::direct
