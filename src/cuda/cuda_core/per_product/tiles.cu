// The per-product kernel: operands are decoded once into shared memory, and each thread keeps a
// square of sums in registers.
#include "cuda/cuda_core/per_product/tiles.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/shared/arithmetic.cuh"
#include "cuda/cuda_core/shared/call.hpp"
#include "cuda/cuda_core/shared/depth.hpp"
#include "cuda/cuda_core/shared/read.cuh"
#include "cuda/cuda_core/shared/truncation.cuh"

namespace anymul::gpu {
namespace {

constexpr int kSide = 16;  // threads along each side of a tile, and products in a step
constexpr int kThreads = kSide * kSide;
constexpr int kEach = kProductTile / kSide;

/// One step's operands, by pixel or filter. The odd pitch spreads a column over the banks.
template <class Operand>
struct Stage {
  Operand x[kProductTile][kSide + 1];
  Operand w[kProductTile][kSide + 1];
};

/// The first pixel and filter of a thread's square. Lanes share their pixel or their filter in
/// pairs, which halves the cost of wide loads from shared memory.
__device__ int first_pixel() { return threadIdx.x / 32 * 2 + threadIdx.x % 2; }
__device__ int first_filter() { return threadIdx.x % 32 / 2; }

template <class Operand, class Sum, class Add>
__device__ __forceinline__ void multiply(const Stage<Operand>& stage, int count,
                                         Sum (&sums)[kEach][kEach], const Add& add) {
#pragma unroll 1
  for (int k = 0; k < count; ++k) {
    Operand x[kEach];
    Operand w[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      x[i] = stage.x[first_pixel() + i * kSide][k];
      w[i] = stage.w[first_filter() + i * kSide][k];
    }
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) add(sums[i][j], x[i], w[j]);
    }
  }
}

struct Tile {
  std::int64_t group;
  std::int64_t pixel;
  std::int64_t filter;

  __device__ static Tile at(const Geometry& geometry, std::int64_t index) {
    const std::int64_t across = ceil_div(geometry.filters, kProductTile);
    const std::int64_t down = ceil_div(geometry.pixels(), kProductTile);
    const std::int64_t line = index / across;
    return {line / down, line % down * kProductTile, index % across * kProductTile};
  }
};

/// Two blocks share a multiprocessor, so that one multiplies while the other loads.
template <class Arithmetic>
__global__ void __launch_bounds__(kThreads, 2)
    product_tiles(const __grid_constant__ Call call, const __grid_constant__ Arithmetic arithmetic,
                  const DepthWalk walk, std::int64_t first_tile, bool ordered) {
  using Value = typename Arithmetic::Value;
  using Sum = typename Arithmetic::Sum;
  __shared__ union {
    Stage<typename Arithmetic::Operand> decoded;
    Stage<Value> plain;
  } stage;
  __shared__ InputWindow windows[kProductTile];

  const Geometry& geometry = call.geometry;
  const Tile tile = Tile::at(geometry, first_tile + blockIdx.x);
  const auto pixels = static_cast<int>(min(geometry.pixels() - tile.pixel, 1L * kProductTile));
  const auto filters = static_cast<int>(min(geometry.filters - tile.filter, 1L * kProductTile));
  if (threadIdx.x < kProductTile) {
    const std::int64_t pixel = tile.pixel + min(static_cast<int>(threadIdx.x), pixels - 1);
    windows[threadIdx.x] = InputWindow::under(geometry, pixel_at(geometry, tile.group, pixel));
  }
  // Every thread reads the places of other threads' pixels.
  __syncthreads();
  take_turn_in_stream();

  // A thread fetches one product of the step, for every `kSide`th pixel and filter.
  const int k = threadIdx.x % kSide;
  const int line = threadIdx.x / kSide;
  const std::int64_t w_origin =
      geometry.offset(geometry.w.group, tile.group) + (tile.filter + line) * geometry.w.filter;
  Tap tap = walk.at(k);

  Sum sums[kEach][kEach] = {};
  Sum totals[kEach * kEach] = {};
  const auto end_run = [&] {
#pragma unroll
    for (int i = 0; i < kEach * kEach; ++i) {
      totals[i] += sums[i / kEach][i % kEach];
      sums[i / kEach][i % kEach] = 0;
    }
  };

  for (std::int64_t left = geometry.depth(); left > 0; left -= kSide) {
    const auto count = static_cast<int>(min(left, 1L * kSide));
    Value x[kEach];
    Value w[kEach];
    read_operands(call.x, 0, x, [&](int i) {
      const InputWindow& window = windows[line + i * kSide];
      return Place{window.offset(geometry, tap), k < count && window.inside(geometry, tap)};
    });
    read_operands(call.w, w_origin + offset_of(geometry.w, tap), w, [&](int i) {
      return Place{i * kSide * geometry.w.filter, k < count && line + i * kSide < filters};
    });
    walk.advance(tap);

    // This barrier also ends the reads of the stage before. The two below end the writes.
    if (__syncthreads_and(all_safe(arithmetic, x) && all_safe(arithmetic, w))) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        stage.decoded.x[line + i * kSide][k] = arithmetic.decode_x(x[i]);
        stage.decoded.w[line + i * kSide][k] = arithmetic.decode_w(w[i]);
      }
      __syncthreads();
      arithmetic.with_adder([&](const auto& add) { multiply(stage.decoded, count, sums, add); });
    } else if constexpr (Guarded<Arithmetic>) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        stage.plain.x[line + i * kSide][k] = x[i];
        stage.plain.w[line + i * kSide][k] = w[i];
      }
      __syncthreads();
      multiply(stage.plain, count, sums,
               [&](Sum& sum, Value a, Value b) { sum += general_product(arithmetic.core, a, b); });
    }
    if (std::is_floating_point_v<Sum> && !ordered && left % kProductsPerRun < kSide) end_run();
  }
  end_run();

#pragma unroll 1
  for (int i = 0; i < kEach && first_pixel() + i * kSide < pixels; ++i) {
    const Pixel pixel = pixel_at(geometry, tile.group, tile.pixel + first_pixel() + i * kSide);
#pragma unroll 1
    for (int j = 0; j < kEach && first_filter() + j * kSide < filters; ++j) {
      finish(call.epilogue, geometry, pixel, tile.filter + first_filter() + j * kSide,
             totals[i * kEach + j]);
    }
  }
}

template <class Arithmetic>
void run(const Task& task, const Arithmetic& arithmetic, const Arguments& arguments) {
  constexpr std::int64_t kLargestGrid = std::numeric_limits<std::int32_t>::max();
  const DepthWalk walk(task.geometry, depth_order(task), kSide);
  const std::int64_t tiles = product_tile_count(task.geometry);
  for (std::int64_t first = 0; first < tiles; first += kLargestGrid) {
    launch(product_tiles<Arithmetic>,
           {"the per-product kernel", arguments.stream, std::min(tiles - first, kLargestGrid),
            kThreads},
           Call::of(task, arguments), arithmetic, walk, first,
           task.precision() == Precision::ordered);
  }
}

}  // namespace

void run_product_tiles(const Task& task, const Core& core, const Arguments& arguments) {
  if (task.has(Feature::float_ports)) {
    run(task, PortArithmetic{core.data}, arguments);
  } else if (const auto shape = ShortCut::of(core)) {
    run(task, TruncatedArithmetic{core, *shape}, arguments);
  } else {
    visit_arithmetic(task, core, [&](const auto& arithmetic) { run(task, arithmetic, arguments); });
  }
}

}  // namespace anymul::gpu
