// U = G g Gt, one thread per channel and filter.
#include "cuda/elementwise/launch.cuh"
#include "cuda/runtime.hpp"
#include "cuda/winograd/stages.hpp"

namespace anymul::gpu {
namespace {

template <int Side>
__global__ void transform_filters(Geometry geometry, std::int64_t group, DType type, const void* w,
                                  std::int64_t plane, float* u) {
  constexpr int kSpan = winograd::kSpan<Side>;
  const std::int64_t index = flat_index();
  if (index >= plane) return;
  const std::int64_t channel = index / geometry.filters;
  const std::int64_t filter = index - channel * geometry.filters;
  const FilterStrides& strides = geometry.w;
  double values[kSpan][kSpan] = {};
  if (channel < geometry.channels) {
    const std::int64_t first = strides.origin + geometry.offset(strides.group, group) +
                               filter * strides.filter + channel * strides.channel;
    winograd::transform_filter<Side>(w, type, strides, first, values);
  }
#pragma unroll
  for (int point = 0; point < kSpan * kSpan; ++point) {
    u[point * plane + index] = static_cast<float>(values[point / kSpan][point % kSpan]);
  }
}

}  // namespace

void winograd_filters(const Task& task, const winograd::Tiling& tiling, std::int64_t group,
                      std::int64_t depth, const void* w, float* u, Stream stream) {
  const std::int64_t plane = depth * task.geometry.filters;
  const auto kernel = tiling.side == 4 ? transform_filters<4> : transform_filters<2>;
  kernel<<<flat_blocks(plane), kFlatThreads, 0, native(stream)>>>(
      task.geometry, group, task.datapath.w.dtype, w, plane, u);
  check_launch("Winograd filter transform");
}

}  // namespace anymul::gpu
