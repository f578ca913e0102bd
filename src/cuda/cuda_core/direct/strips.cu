// Depthwise and few-channel convolution: a thread walks down one column of one filter's output.
// Neighbouring threads take neighbouring channels or columns, whichever lie together in memory.
#include "cuda/cuda_core/direct/strips.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <type_traits>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/direct/plane.cuh"
#include "cuda/cuda_core/direct/strip_writer.cuh"
#include "cuda/cuda_core/shared/arithmetic.cuh"
#include "cuda/cuda_core/shared/call.hpp"
#include "cuda/cuda_core/shared/depth.hpp"
#include "cuda/cuda_core/shared/digits.cuh"
#include "cuda/cuda_core/shared/read.cuh"
#include "cuda/cuda_core/shared/truncation.cuh"

namespace anymul::gpu::direct {
namespace {

constexpr int kThreads = 128;
constexpr int kPlaneThreads = 512;

struct Assignment {
  FastDivisor filters, groups, columns, runs;  ///< a run is one thread's strips
  unsigned threads;
  int run_rows;
  bool channels_fastest;
  bool ordered;
  std::int64_t addend;
};

__device__ bool within(int position, std::int64_t size) {
  return static_cast<unsigned>(position) < static_cast<unsigned>(size);
}

/// Any filter, one tap after another.
template <class Arithmetic>
class AnyFilter {
 public:
  __device__ AnyFilter(const Call&, std::int64_t w_origin) : w_origin_(w_origin) {}

  __device__ __forceinline__ void apply(const Call& call, const Arithmetic& arithmetic,
                                        const InputWindow& window, bool ordered,
                                        Strip<typename Arithmetic::Sum>& strip) const {
    using Value = typename Arithmetic::Value;
    const Geometry& geometry = call.geometry;
    const auto stride = static_cast<int>(geometry.rows.stride);
    const auto pitch = static_cast<int>(stride * geometry.x.row);
    typename Arithmetic::Sum sums[kStripRows] = {};
    unsigned done = 0;
    const auto end_run = [&] {
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) {
        strip.sums[i] += sums[i];
        sums[i] = 0;
      }
    };

    for (std::int64_t channel = 0; channel < geometry.channels; ++channel) {
      for (int r = 0; r < static_cast<int>(geometry.rows.taps); ++r) {
        const auto row = static_cast<int>(window.row + r * geometry.rows.dilation);
#pragma unroll 1
        for (int s = 0; s < static_cast<int>(geometry.columns.taps); ++s) {
          const Tap tap{channel, r, s};
          const bool column_inside =
              within(window.column + s * geometry.columns.dilation, geometry.columns.input);
          Value x[kStripRows];
          Value w[1];
          read_operands(call.x, window.offset(geometry, tap), x, [&](int i) {
            return Place{i * pitch, column_inside && within(row + i * stride, geometry.rows.input)};
          });
          read_operands(call.w, w_origin_ + offset_of(geometry.w, tap), w, [](int) {
            return Place{0, true};
          });
          with_products(arithmetic, all_safe(arithmetic, x) && all_safe(arithmetic, w),
                        [&](const auto& decode_x, const auto& decode_w, const auto& add) {
#pragma unroll
                          for (int i = 0; i < kStripRows; ++i) {
                            add(sums[i], decode_x(x[i]), decode_w(w[0]));
                          }
                        });
          if (!ordered && ++done % kProductsPerRun == 0) end_run();
        }
      }
    }
    end_run();
  }

 private:
  std::int64_t w_origin_;
};

/// A 3x3 filter on one channel. It stays in registers, and each input serves up to three rows.
template <class Arithmetic, int kStride>
class SlidingFilter {
  using Value = typename Arithmetic::Value;
  static constexpr int kTaps = 3;
  static constexpr int kInputRows = (kStripRows - 1) * kStride + kTaps;

 public:
  __device__ SlidingFilter(const Call& call, std::int64_t w_origin) {
    read_operands<Types::common>(call.w, w_origin, w_, [&](int i) {
      return Place{offset_of(call.geometry.w, Tap{0, i / kTaps, i % kTaps}), true};
    });
  }

  __device__ __forceinline__ void apply(const Call& call, const Arithmetic& arithmetic,
                                        const InputWindow& window, bool /*ordered*/,
                                        Strip<typename Arithmetic::Sum>& strip) const {
    const Geometry& geometry = call.geometry;
    const auto dilation = static_cast<int>(geometry.columns.dilation);
    const auto row_pitch = static_cast<int>(geometry.x.row);
    const auto tap_pitch = static_cast<int>(dilation * geometry.x.column);
    Value x[kInputRows * kTaps];
    read_operands<Types::common>(call.x, window.origin, x, [&](int i) {
      const int row = i / kTaps;
      const int tap = i % kTaps;
      return Place{row * row_pitch + tap * tap_pitch,
                   within(window.row + row, geometry.rows.input) &&
                       within(window.column + tap * dilation, geometry.columns.input)};
    });
    if constexpr (std::is_integral_v<Value>) {
      const auto row_sum = [&](int row) {
        return x[row * kTaps] + x[row * kTaps + 1] + x[row * kTaps + 2];
      };
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) {
        strip.window_sums[i] =
            row_sum(i * kStride) + row_sum(i * kStride + 1) + row_sum(i * kStride + 2);
      }
    }
    with_products(arithmetic, all_safe(arithmetic, x) && all_safe(arithmetic, w_),
                  [&](const auto& decode_x, const auto& decode_w, const auto& add) {
#pragma unroll
                    for (int i = 0; i < kStripRows; ++i) {
#pragma unroll
                      for (int tap = 0; tap < kTaps * kTaps; ++tap) {
                        add(strip.sums[i], decode_x(x[i * kStride * kTaps + tap]),
                            decode_w(w_[tap]));
                      }
                    }
                  });
  }

 private:
  Value w_[kTaps * kTaps];
};

template <class Filter, class Arithmetic>
__device__ __forceinline__ void walk_down(const Call& call, const Arithmetic& arithmetic,
                                          const Assignment& assignment, unsigned thread) {
  using Sum = typename Arithmetic::Sum;
  Digits digits(thread);
  Pixel pixel;
  unsigned filter = 0;
  const auto take_channel = [&] {
    filter = digits.take(assignment.filters);
    pixel.group = digits.take(assignment.groups);
  };
  if (assignment.channels_fastest) take_channel();
  pixel.column = digits.take(assignment.columns);
  const int first_row = digits.take(assignment.runs) * assignment.run_rows;
  pixel.row = first_row;
  if (!assignment.channels_fastest) take_channel();
  pixel.image = digits.rest();

  const Geometry& geometry = call.geometry;
  const Filter weights(call, pixel.group * geometry.w.group.along[0] + filter * geometry.w.filter);
  StripWriter<Sum> writer(call.epilogue, geometry, pixel, filter, assignment.addend);
  const int end = min(first_row + assignment.run_rows, static_cast<int>(geometry.rows.output));
  InputWindow window = InputWindow::under(geometry, pixel);
#pragma unroll 1
  for (int row = first_row; row < end; row += kStripRows) {
    Strip<Sum> strip;
    weights.apply(call, arithmetic, window, assignment.ordered, strip);
    writer.write(min(end - row, kStripRows), strip);
    window.row += kStripRows * geometry.rows.stride;
    window.origin += kStripRows * geometry.rows.stride * geometry.x.row;
  }
}

/// As many on a multiprocessor as leave each thread the registers that it needs.
template <class Arithmetic, class Filter>
constexpr int resident_blocks() {
  if (sizeof(typename Arithmetic::Sum) == 8) return 3;
  return std::is_same_v<Filter, SlidingFilter<FusedArithmetic<float>, 1>> ? 5 : 4;
}

template <class Arithmetic, class Filter>
__global__ void __launch_bounds__(kThreads, (resident_blocks<Arithmetic, Filter>()))
    strips(const __grid_constant__ Call call, const __grid_constant__ Arithmetic arithmetic,
           const Assignment assignment) {
  take_turn_in_stream();
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  if (thread < assignment.threads) walk_down<Filter>(call, arithmetic, assignment, thread);
}

/// Each multiprocessor copies the table once, and keeps its one block to the end.
template <class Filter>
__global__ void __launch_bounds__(kPlaneThreads, 1)
    plane_strips(const __grid_constant__ Call call, const PlaneArithmetic arithmetic,
                 const Assignment assignment) {
  arithmetic.stage();
  take_turn_in_stream();
  for (unsigned thread = blockIdx.x * kPlaneThreads + threadIdx.x; thread < assignment.threads;
       thread += gridDim.x * kPlaneThreads) {
    walk_down<Filter>(call, arithmetic, assignment, thread);
  }
}

class Launcher {
 public:
  Launcher(const Task& task, const StripMethod& method, int strips, std::int64_t addend,
           const Arguments& arguments)
      : call_(Call::of(task, arguments)),
        stream_(arguments.stream),
        processors_(method.processors) {
    if (method.slides) call_.epilogue.window_sum.present = false;
    const Geometry& geometry = task.geometry;
    const std::int64_t across =
        geometry.groups() > 1 ? geometry.x.group.along[0] : geometry.x.channel;
    assignment_ = {.filters = FastDivisor(geometry.filters),
                   .groups = FastDivisor(geometry.groups()),
                   .columns = FastDivisor(geometry.columns.output),
                   .runs = FastDivisor(ceil_div(geometry.rows.output, kStripRows * strips)),
                   .threads = static_cast<unsigned>(strip_threads(geometry, strips)),
                   .run_rows = kStripRows * strips,
                   .channels_fastest = std::abs(across) < std::abs(geometry.x.column) ||
                                       task.epilogue.out_strides.column > 1,
                   .ordered = task.precision() == Precision::ordered,
                   .addend = addend};
  }

  template <class Arithmetic>
  void any(const Arithmetic& arithmetic) const {
    run<AnyFilter<Arithmetic>>(arithmetic);
  }

  template <class Arithmetic>
  void sliding(const Arithmetic& arithmetic) const {
    if (call_.geometry.rows.stride == 1) return run<SlidingFilter<Arithmetic, 1>>(arithmetic);
    run<SlidingFilter<Arithmetic, 2>>(arithmetic);
  }

 private:
  template <class Filter, class Arithmetic>
  void run(const Arithmetic& arithmetic) const {
    launch(strips<Arithmetic, Filter>,
           {"the direct kernel for few channels", stream_, ceil_div(assignment_.threads, kThreads),
            kThreads},
           call_, arithmetic, assignment_);
  }

  template <class Filter>
  void run(const PlaneArithmetic& arithmetic) const {
    launch(plane_strips<Filter>,
           {"the direct kernel for tables", stream_,
            std::min(ceil_div(assignment_.threads, kPlaneThreads), processors_), kPlaneThreads,
            kStagedPlaneBytes, kStagedPlaneBytes},
           call_, arithmetic, assignment_);
  }

  Call call_;
  Stream stream_;
  unsigned processors_;
  Assignment assignment_;
};

}  // namespace

void run_strips(const Task& task, const Core& core, const TablePlanes* planes,
                const StripMethod& method, int strips, const Arguments& arguments) {
  const Launcher launcher(task, method, strips,
                          method.uses_plane ? task.geometry.depth() * planes->lowest() : 0,
                          arguments);
  const auto either = [&](const auto& arithmetic) {
    method.slides ? launcher.sliding(arithmetic) : launcher.any(arithmetic);
  };
  if (method.uses_plane) return either(PlaneArithmetic{planes->plane(0)});
  if (const auto shape = ShortCut::of(core)) return either(TruncatedArithmetic{core, *shape});
  if (!method.slides) {
    return visit_arithmetic(task, core, [&](const auto& arithmetic) { launcher.any(arithmetic); });
  }
  if (task.is_integer()) return launcher.sliding(ExactArithmetic<std::int32_t>{});
  if (task.datapath.x.dtype == DType::f64) return launcher.sliding(FusedArithmetic<double>{});
  launcher.sliding(FusedArithmetic<float>{});
}

}  // namespace anymul::gpu::direct
