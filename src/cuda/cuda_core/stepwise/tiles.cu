// Register tiles, fed from shared memory, for the accumulators that have a shortcut.
#include <cmath>
#include <type_traits>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/stepwise/units.cuh"

namespace anymul::gpu {
namespace {

using stepwise::SumsCall;

constexpr int kThreads = kThreadsAcross * kThreadsAcross;
constexpr int kHalfTile = kThreadsAcross * kQuad;

template <class Unit>
constexpr int kTilePixels = kThreadsAcross* Unit::kPixels;

template <class Unit>
class Tile {
  using Rows = typename Unit::Rows;

 public:
  __device__ __forceinline__ Tile(const SumsCall& call, const Unit& unit)
      : call_(call), unit_(unit) {
    const auto across = static_cast<unsigned>(ceil_div(call.geometry.filters, kStepTile));
    const auto down = static_cast<unsigned>(ceil_div(call.geometry.pixels(), kTilePixels<Unit>));
    group_ = static_cast<int>(blockIdx.x / down / across);
    pixel_ = static_cast<int>(blockIdx.x % down) * kTilePixels<Unit>;
    filter_ = static_cast<int>(blockIdx.x / down % across) * kStepTile;
  }

  /// Each part of `length` steps starts from zero. It is a chunk, or a group of scales.
  __device__ __forceinline__ void run(int length) const {
    const int depth = call_.order.depth();
    for (int first = 0; first < depth; first += length) {
      typename Unit::Sums sums;
#pragma unroll
      for (auto& row : sums) {
#pragma unroll
        for (auto& sum : row) sum = unit_.zero();
      }
      const int end = min(first + length, depth);
      for (int step = first; step < end; step += unit_.staged_steps()) {
        const int count = min(unit_.staged_steps(), end - step);
        __syncthreads();  // All are done with the steps before, and the table is in place.
        stage(step, count);
        __syncthreads();
        unit_.advance({staged + threadIdx.x / kThreadsAcross,
                       w_quads() + threadIdx.x % kThreadsAcross, count},
                      sums);
      }
      add_part(sums, first / length);
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Quad* w_quads() const {
    return staged + kStagedSteps * Rows::kXQuads;
  }
  [[nodiscard]] __device__ __forceinline__ const Word* x_at(int row, int pixel) const {
    return call_.x + (group_ * call_.x_panel.rows + row) * call_.x_panel.block_lines + pixel;
  }
  [[nodiscard]] __device__ __forceinline__ const Word* w_at(int row, int filter) const {
    return call_.w + (group_ * call_.w_panel.rows + row) * call_.w_panel.block_lines + filter;
  }

  __device__ __forceinline__ void stage(int step, int count) const {
    copy<Rows::kXQuads>(x_at(step, pixel_), call_.x_panel.block_lines, pixel_, count, staged,
                        [&](const Quad& quad, int plane) { return unit_.stage_x(quad, plane); });
    copy<Rows::kWQuads>(w_at(step, filter_), call_.w_panel.block_lines, filter_, count, w_quads(),
                        [&](const Quad& quad, int plane) { return unit_.stage_w(quad, plane); });
  }

  template <int kQuads, class Convert>
  static __device__ __forceinline__ void copy(const Word* from, std::int64_t lines, int first_line,
                                              int count, Quad* to, const Convert& convert) {
    constexpr int kRowsAtOnce = kThreads / kQuads;
    const int row = threadIdx.x / kQuads;
    const int line = threadIdx.x % kQuads * kQuad;
    from += row * lines + line;
    // Keeps the compiler from holding an address for each turn throughout the steps.
    asm volatile("" : "+l"(from), "+l"(lines));
    Quad quads[kStagedSteps / kRowsAtOnce] = {};
#pragma unroll
    for (int turn = 0; turn < kStagedSteps / kRowsAtOnce; ++turn) {
      if (first_line + line < lines && row + turn * kRowsAtOnce < count) {
        quads[turn] = *reinterpret_cast<const Quad*>(from + turn * kRowsAtOnce * lines);
      }
    }
#pragma unroll
    for (int turn = 0; turn < kStagedSteps / kRowsAtOnce; ++turn) {
#pragma unroll
      for (int plane = 0; plane < Unit::kPlanes; ++plane) {
        to[plane * Rows::kPlaneQuads + turn * kThreads + threadIdx.x] = convert(quads[turn], plane);
      }
    }
  }

  /// The totals stay in memory, as registers for them would halve the tile.
  __device__ __forceinline__ void add_part(const typename Unit::Sums& sums, int part) const {
    using Result = decltype(unit_.result(sums, 0, 0));
    int first_pixel = pixel_ + threadIdx.x / kThreadsAcross * kQuad;
    int first_filter = filter_ + threadIdx.x % kThreadsAcross * kQuad;
    // Keeps the compiler from working out every address before the steps, in registers that they
    // need.
    asm volatile("" : "+r"(first_pixel), "+r"(first_filter));
    const bool is_scaled = call_.order.has_groups;
    const int scales = call_.order.scale_row(part);
    const auto each_quad = [&](const auto& visit) {
      each_sum<Unit::kPixels, 2>([&](int i, int half) {
        const int pixel = first_pixel + i / kQuad * kHalfTile + i % kQuad;
        const int filter = first_filter + half * kHalfTile;
        if (pixel < call_.sums.pixels && filter < call_.sums.filters) visit(i, half, pixel, filter);
      });
    };
    // Otherwise each load below would wait for memory in turn.
    if (part > 0 && call_.sums.dtype == DType::f32) {
      each_quad([&](int /*i*/, int /*half*/, int pixel, int filter) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(call_.sums.at<float>(group_, pixel, filter)));
      });
    }
    each_quad([&](int i, int half, int pixel, int filter) {
      const auto result = [&](int j) { return unit_.result(sums, i, half * kQuad + j); };
      if (std::is_integral_v<Result> && !is_scaled) {
        std::int64_t* to = call_.sums.at<std::int64_t>(group_, pixel, filter);
        for (int j = 0; j < kQuad; ++j)
          to[j] = (part == 0 ? 0 : to[j]) + static_cast<std::int64_t>(result(j));
        return;
      }
      auto* to = reinterpret_cast<Quad*>(call_.sums.at<float>(group_, pixel, filter));
      Quad totals = part == 0 ? Quad{} : *to;
      const float x_scale = is_scaled ? bit_cast<float>(*x_at(scales, pixel)) : 1;
      const Quad w_scales =
          is_scaled ? *reinterpret_cast<const Quad*>(w_at(scales, filter)) : Quad{};
      for (int j = 0; j < kQuad; ++j) {
        totals.words[j] = bit_cast<Word>(
            with_group(bit_cast<float>(totals.words[j]), static_cast<float>(result(j)), x_scale,
                       is_scaled ? bit_cast<float>(w_scales.words[j]) : 1));
      }
      *to = totals;
    });
  }

  const SumsCall& call_;
  const Unit& unit_;

  int group_;
  int pixel_;
  int filter_;
};

/// Two blocks share a multiprocessor where they fit, so that one adds while the other loads.
template <class Unit>
__global__ void __launch_bounds__(kThreads, Unit::kTableBytes > 1 << 16 ? 1 : 2)
    step_tiles(const __grid_constant__ SumsCall call, const __grid_constant__ Unit unit,
               int part_length) {
  take_turn_in_stream();
  if constexpr (Unit::kTableBytes > 0) {
    for (int quad = threadIdx.x; quad < Unit::kTableBytes / 16; quad += kThreads) {
      staged[Unit::Rows::kPlaneQuads + quad] = static_cast<const Quad*>(unit.table)[quad];
    }
  }
  Tile<Unit>(call, unit).run(part_length);
}

template <class Unit>
void run(const SumsCall& call, const Unit& unit, Stream stream) {
  const Geometry& geometry = call.geometry;
  const std::size_t bytes =
      Unit::kPlanes * Unit::Rows::kPlaneQuads * sizeof(Quad) + Unit::kTableBytes;
  const std::int64_t tiles = geometry.groups() * ceil_div(geometry.filters, kStepTile) *
                             ceil_div(geometry.pixels(), kTilePixels<Unit>);
  const std::int64_t length = call.order.has_groups ? call.order.group_channels
                              : call.rule.chunk > 0 ? std::min(call.rule.chunk, geometry.depth())
                                                    : geometry.depth();
  launch(step_tiles<Unit>, {"an accumulator's tiles", stream, tiles, kThreads, bytes, bytes}, call,
         unit, static_cast<int>(length));
}

}  // namespace

void run_step_tiles(const SumsCall& call, const ShortcutCall& shortcut, Stream stream) {
  const StepRule& rule = call.rule;
  const auto clamped = [&] {
    return ClampedUnit{{}, static_cast<int>(rule.least), static_cast<int>(rule.most - rule.least)};
  };
  const float splitter = std::ldexp(1.0F, kFloatFractionBits - shortcut.fraction_bits) + 1;
  const auto largest = static_cast<float>(rule.sum.largest());
  switch (shortcut.kind) {
    case Shortcut::clamped:
      return run(call, clamped(), stream);
    case Shortcut::clamped_table:
      return run(call, ClampedTableUnit{{clamped(), shortcut.table}, shortcut.least_product},
                 stream);
    case Shortcut::fused:
      return run(call, FusedUnit{}, stream);
    case Shortcut::split:
      return shortcut.may_overflow
                 ? run(call, SplitUnit<true>{{}, splitter, largest, shortcut.overflow}, stream)
                 : run(call, SplitUnit<false>{{}, splitter, largest, shortcut.overflow}, stream);
    case Shortcut::split_table:
      return run(call, SplitTableUnit{{{{}, splitter, largest, shortcut.overflow}, shortcut.table}},
                 stream);
    case Shortcut::halves:
      return shortcut.table == nullptr ? run(call, HalvesUnit<1>{}, stream)
                                       : run(call, HalvesUnit<2>{{}, shortcut.table}, stream);
    case Shortcut::blocks:
      return run(call,
                 BlockUnit{{}, rule.block, std::ilogb(rule.least_x), std::ilogb(rule.least_w)},
                 stream);
    case Shortcut::none:
      break;
  }
}

}  // namespace anymul::gpu
