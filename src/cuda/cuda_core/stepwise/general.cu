// Any multiplier under any accumulator. A thread takes a quad of filters. A step costs far more
// than its operands do, so those come through the first cache.
#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/stepwise/kernels.hpp"

namespace anymul::gpu {
namespace {

constexpr int kThreads = 256;
/// A block's pixels share each line of weights.
constexpr int kMostQuadsAbreast = 32;

template <class Sum>
__global__ void __launch_bounds__(kThreads, 2)
    general_steps(const __grid_constant__ stepwise::SumsCall call, int abreast, bool only_nan) {
  take_turn_in_stream();
  const Geometry& geometry = call.geometry;
  const auto across = static_cast<unsigned>(ceil_div(geometry.filters, abreast * kQuad));
  const auto down = static_cast<unsigned>(ceil_div(geometry.pixels(), kThreads / abreast));
  const std::int64_t group = blockIdx.x / down / across;
  const std::int64_t pixel =
      std::int64_t{blockIdx.x % down} * (kThreads / abreast) + threadIdx.x / abreast;
  const std::int64_t filter =
      (std::int64_t{blockIdx.x / down % across} * abreast + threadIdx.x % abreast) * kQuad;
  if (pixel >= geometry.pixels() || filter >= geometry.filters) return;
  if (only_nan) {
    const float4 sums = *reinterpret_cast<float4*>(call.sums.at<float>(group, pixel, filter));
    if (!is_nan(sums.x) && !is_nan(sums.y) && !is_nan(sums.z) && !is_nan(sums.w)) return;
  }
  stepwise::LaneSums<Sum, kQuad>(call, group, pixel, filter).compute(call.products);
}

}  // namespace

void run_general_steps(const stepwise::SumsCall& call, bool only_nan, Stream stream) {
  const Geometry& geometry = call.geometry;
  int abreast = 1;
  while (abreast < kMostQuadsAbreast && abreast * kQuad < geometry.filters) abreast *= 2;
  const std::int64_t blocks = geometry.groups() * ceil_div(geometry.filters, abreast * kQuad) *
                              ceil_div(geometry.pixels(), kThreads / abreast);
  launch(call.is_integer ? general_steps<std::int64_t> : general_steps<double>,
         {"an accumulator's steps", stream, blocks, kThreads}, call, abreast, only_nan);
}

}  // namespace anymul::gpu
