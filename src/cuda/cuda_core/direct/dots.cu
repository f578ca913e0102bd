// Few outputs: several threads share each sum, so that a tiny problem waits for memory only once
// and a thin one still fills the device.
#include "cuda/cuda_core/direct/dots.hpp"

#include <cstdint>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/shared/arithmetic.cuh"
#include "cuda/cuda_core/shared/call.hpp"
#include "cuda/cuda_core/shared/depth.hpp"
#include "cuda/cuda_core/shared/digits.cuh"
#include "cuda/cuda_core/shared/read.cuh"

namespace anymul::gpu::direct {
namespace {

/// Which thread takes what. Neighbours follow the larger operand through memory.
struct Assignment {
  FastDivisor filters, columns, rows, images, column_taps;
  unsigned outputs;
  Lanes lanes;
  bool lanes_adjacent;
  bool filters_fastest;

  static Assignment of(const Geometry& geometry, Lanes lanes) {
    const bool x_is_larger = geometry.pixels() > geometry.filters;
    return {
        .filters = FastDivisor(geometry.filters),
        .columns = FastDivisor(geometry.columns.output),
        .rows = FastDivisor(geometry.rows.output),
        .images = FastDivisor(geometry.images),
        .column_taps = FastDivisor(geometry.columns.taps),
        .outputs = static_cast<unsigned>(geometry.groups() * geometry.pixels() * geometry.filters),
        .lanes = lanes,
        .lanes_adjacent = x_is_larger ? geometry.x.channel == 1 : geometry.w.filter != 1,
        .filters_fastest = !x_is_larger || geometry.x.channel == 1};
  }
};

/// One lane's share of a sum.
template <class Arithmetic>
__device__ __forceinline__ typename Arithmetic::Sum partial_sum(
    const Call& call, const Arithmetic& arithmetic, const Assignment& assignment,
    const Pixel& pixel, std::int64_t filter, unsigned lane, bool ordered) {
  using Sum = typename Arithmetic::Sum;
  const Geometry& geometry = call.geometry;
  const Lanes& lanes = assignment.lanes;
  const InputWindow window = InputWindow::under(geometry, pixel);
  const std::int64_t w_origin =
      geometry.offset(geometry.w.group, pixel.group) + filter * geometry.w.filter;
  const std::int64_t x_pitch = lanes.channels * geometry.x.channel;
  const std::int64_t w_pitch = lanes.channels * geometry.w.channel;
  const unsigned first_channel = lane & (lanes.channels - 1);

  Sum total = 0;
  Sum sum = 0;
  unsigned done = 0;
  for (unsigned index = lane / lanes.channels; index < geometry.taps(); index += lanes.taps) {
    const auto [row, column] = assignment.column_taps.divide(index);
    const Tap tap{first_channel, row, column};
    const bool inside = window.inside(geometry, tap);
    std::int64_t x_at = window.offset(geometry, tap);
    std::int64_t w_at = w_origin + offset_of(geometry.w, tap);
    for (std::int64_t left = geometry.channels - first_channel; left > 0;
         left -= kDotBatch * lanes.channels) {
      const auto near = static_cast<int>(min(left, std::int64_t{kDotBatch * kDotThreads}));
      const auto exists = [&](int i) { return i * lanes.channels < near; };
      typename Arithmetic::Value x[kDotBatch];
      typename Arithmetic::Value w[kDotBatch];
      read_operands(call.x, x_at, x, [&](int i) {
        return Place{i * x_pitch, inside && exists(i)};
      });
      read_operands(call.w, w_at, w, [&](int i) { return Place{i * w_pitch, exists(i)}; });
      with_products(arithmetic, all_safe(arithmetic, x) && all_safe(arithmetic, w),
                    [&](const auto& decode_x, const auto& decode_w, const auto& add) {
#pragma unroll
                      for (int i = 0; i < kDotBatch; ++i) {
                        if (exists(i)) add(sum, decode_x(x[i]), decode_w(w[i]));
                      }
                    });
      x_at += kDotBatch * x_pitch;
      w_at += kDotBatch * w_pitch;
      done += kDotBatch;
      if (!ordered && done % kProductsPerRun == 0) {
        total += sum;
        sum = 0;
      }
    }
  }
  return total + sum;
}

template <class Arithmetic>
__global__ void __launch_bounds__(kDotThreads, 2)
    dots(const __grid_constant__ Call call, const __grid_constant__ Arithmetic arithmetic,
         const Assignment assignment, bool ordered) {
  __shared__ typename Arithmetic::Sum sums[kDotThreads];
  const unsigned lanes = assignment.lanes.count();
  const unsigned per_block = kDotThreads / lanes;
  const unsigned lane = assignment.lanes_adjacent ? threadIdx.x % lanes : threadIdx.x / per_block;
  const unsigned output =
      blockIdx.x * per_block +
      (assignment.lanes_adjacent ? threadIdx.x / lanes : threadIdx.x % per_block);

  Digits digits(min(output, assignment.outputs - 1));
  unsigned filter = assignment.filters_fastest ? digits.take(assignment.filters) : 0;
  Pixel pixel;
  pixel.column = digits.take(assignment.columns);
  pixel.row = digits.take(assignment.rows);
  pixel.image = digits.take(assignment.images);
  if (!assignment.filters_fastest) filter = digits.take(assignment.filters);
  pixel.group = digits.rest();

  take_turn_in_stream();
  auto sum = partial_sum(call, arithmetic, assignment, pixel, filter, lane, ordered);
  const unsigned apart = assignment.lanes_adjacent ? 1 : per_block;
  for (unsigned half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) sums[threadIdx.x] = sum;
    // Each round writes its own half of the slots, so one barrier is enough.
    __syncthreads();
    if (lane < half) sum += sums[threadIdx.x + half * apart];
  }
  if (lane != 0 || output >= assignment.outputs) return;
  const Epilogue& epilogue = call.epilogue;
  if (!epilogue.is_plain()) return finish(epilogue, call.geometry, pixel, filter, sum);
  // A tiny problem would spend a fifth of its time on jumping over the epilogue's steps.
  const ImageStrides& strides = epilogue.out_strides;
  store_as(epilogue.out, epilogue.out_dtype,
           offset_of(call.geometry, strides, pixel) + filter * strides.channel, sum);
}

}  // namespace

void run_dots(const Task& task, const Core& core, Lanes lanes, const Arguments& arguments) {
  const Assignment assignment = Assignment::of(task.geometry, lanes);
  const unsigned blocks = ceil_div(assignment.outputs, kDotThreads / lanes.count());
  visit_arithmetic(task, core, [&]<class Arithmetic>(const Arithmetic& arithmetic) {
    launch(dots<Arithmetic>,
           {"the direct kernel for few outputs", arguments.stream, blocks, kDotThreads},
           Call::of(task, arguments), arithmetic, assignment,
           task.precision() == Precision::ordered);
  });
}

}  // namespace anymul::gpu::direct
