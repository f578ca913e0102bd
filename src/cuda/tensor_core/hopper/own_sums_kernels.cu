#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/hopper/own_sums.hpp"
#include "cuda/tensor_core/hopper/ring.cuh"
#include "cuda/tensor_core/hopper/wgmma.cuh"

namespace anymul::gpu::hopper {
namespace {

constexpr int kUnitBytes = 16;
constexpr int kUnits = kChunkBytes / kUnitBytes;
constexpr int kPackedLines = 32;

/// The bit pattern of an operand, which is 0 past the last step.
template <class Element>
__device__ __forceinline__ Element pattern_at(const Lines& lines, const Pixel& pixel, int step) {
  if (step >= lines.order.depth()) return 0;
  if constexpr (sizeof(Element) == sizeof(stepwise::Word)) {
    return lines.word(pixel, step);
  } else {
    const Lines::Operand operand = lines.locate(pixel, step);
    return operand.is_inside ? static_cast<const Element*>(lines.source.data)[operand.offset] : 0;
  }
}

/// A thread writes 16 bytes. The blocks go by chunk, then by a few lines, then by group.
template <class Element>
__global__ void __launch_bounds__(kPackedLines* kUnits)
    pack_tiles(const __grid_constant__ Lines lines, const OwnTiles layout, uint4* to) {
  constexpr int kCount = kUnitBytes / sizeof(Element);
  take_turn_in_stream();
  const Geometry& geometry = lines.geometry;
  const int unit = threadIdx.x % kUnits;
  const int chunk = blockIdx.x % layout.chunks;
  const std::int64_t among_all =
      std::int64_t{blockIdx.x / layout.chunks} * kPackedLines + threadIdx.x / kUnits;
  const auto tile = static_cast<int>(among_all / layout.tile_lines);
  const auto in_tile = static_cast<int>(among_all - std::int64_t{tile} * layout.tile_lines);
  const int line = tile % layout.tiles * layout.tile_lines + in_tile;
  const int first = (chunk * kUnits + unit) * kCount;

  uint4 packed{};
  if (line < geometry.pixels()) {
    const Pixel pixel = pixel_at(geometry, tile / layout.tiles, line);
    const Lines::Operand operand = lines.locate(pixel, first);
    const Element* run = static_cast<const Element*>(lines.source.data) + operand.offset;
    if (sizeof(Element) < sizeof(stepwise::Word) && geometry.taps() == 1 && operand.is_inside &&
        geometry.x.channel == 1 && first + kCount <= lines.order.depth() &&
        reinterpret_cast<std::uintptr_t>(run) % kUnitBytes == 0) {
      packed = *reinterpret_cast<const uint4*>(run);
    } else {
      struct {
        Element all[kCount];
      } elements;
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        elements.all[i] = pattern_at<Element>(lines, pixel, first + i);
      packed = bit_cast<uint4>(elements);
    }
  }
  const std::int64_t row =
      (std::int64_t{tile} * layout.chunks + chunk) * layout.tile_lines + in_tile;
  to[row * kUnits + (unit ^ (in_tile % kUnits))] = packed;
}

constexpr int kConsumers = kOwnPixels / kWarpgroupPixels * kWarpgroup;
constexpr int kThreads = kConsumers + kWarp;
constexpr int kXBytes = kOwnPixels * kChunkBytes;
constexpr int kWBytes = kOwnFilters * kChunkBytes;

template <OwnType kX, OwnType kW, int kCount>
__device__ __forceinline__ void add_block(float (&sums)[kCount], std::uint64_t x, std::uint64_t w) {
  if constexpr (kX == OwnType::e4m3 || kX == OwnType::e5m2) {
    wgmma_fp8<kX == OwnType::e5m2, kW == OwnType::e5m2>(sums, x, w);
  } else {
    wgmma<kX == OwnType::fp16   ? MathKind::f16
          : kX == OwnType::bf16 ? MathKind::bf16
                                : MathKind::tf32,
          false>(sums, x, w);
  }
}

/// Blocks of zeros after the last step leave a sum as it is.
template <OwnType kX, OwnType kW>
__global__ void __launch_bounds__(kThreads, 1)
    own_sums(const __grid_constant__ OwnProduct product,
             const __grid_constant__ SharedLayout layout) {
  extern __shared__ std::byte memory[];
  Ring ring(layout, round_up<std::uint32_t>(shared_address(memory), kStageAlignment), 1);
  if (threadIdx.x == 0) ring.init(kConsumers / kWarp);
  __syncthreads();  // The barriers are ready.
  take_turn_in_stream();

  const int down = product.x_tiles.tiles;
  const int across = product.w_tiles.tiles;
  const int chunks = product.x_tiles.chunks;
  const std::int64_t w_tile = blockIdx.x / down;
  const std::int64_t group = w_tile / across;
  const int pixel_tile = blockIdx.x % down;
  const int warp = warp_index();
  if (warp == kConsumers / kWarp) {
    if (!elect_one()) return;
    const std::byte* x = product.x + (group * down + pixel_tile) * chunks * kXBytes;
    const std::byte* w = product.w + w_tile * chunks * kWBytes;
    for (int chunk = 0; chunk < chunks; ++chunk, x += kXBytes, w += kWBytes) {
      const Ring::Stage stage = ring.next_empty();
      arrive_expecting(stage.filled, kXBytes + kWBytes);
      copy_bytes(stage.x, x, kXBytes, stage.filled);
      copy_bytes(stage.w, w, kWBytes, stage.filled);
    }
    return;
  }

  float sums[kOwnFilters / 2] = {};
  pin(sums);
  const int x_at = warp / (kWarpgroup / kWarp) * kWarpgroupPixels * kChunkBytes;
  Ring::Stage previous{};
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Ring::Stage stage = ring.next_filled();
    begin_products();
#pragma unroll
    for (int step = 0; step < kStepsPerChunk; ++step) {
      add_block<kX, kW>(sums, SharedTile(stage.x + x_at).step(step),
                        SharedTile(stage.w).step(step));
    }
    commit_products();
    wait_for_products<1>();
    ring.release(previous, chunk > 0);
    previous = stage;
  }
  wait_for_products<0>();
  pin(sums);

  // A warp has 16 pixels. A lane has two of them, and two of every eight filters.
  const std::int64_t pixel = std::int64_t{pixel_tile} * kOwnPixels + warp * 16 + lane_index() / 4;
  const std::int64_t filter = w_tile % across * kOwnFilters + lane_index() % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* to = product.sums.at<float>(group, pixel + half * 8, filter);
    const auto room = pixel + half * 8 < product.sums.pixels
                          ? static_cast<int>(min(product.sums.filters - filter, 1L * kOwnFilters))
                          : 0;
#pragma unroll
    for (int eight = 0; eight < kOwnFilters / 8; ++eight) {
      const float2 pair{sums[4 * eight + 2 * half] + 0.0F, sums[4 * eight + 2 * half + 1] + 0.0F};
      if (eight * 8 < room) *reinterpret_cast<float2*>(to + eight * 8) = pair;
    }
  }
}

auto kernel_for(OwnType x, OwnType w) {
  using enum OwnType;
  if (x == e4m3) return w == e4m3 ? own_sums<e4m3, e4m3> : own_sums<e4m3, e5m2>;
  if (x == e5m2) return w == e4m3 ? own_sums<e5m2, e4m3> : own_sums<e5m2, e5m2>;
  return x == fp16 ? own_sums<fp16, fp16> : x == bf16 ? own_sums<bf16, bf16> : own_sums<tf32, tf32>;
}

}  // namespace

void pack_own_tiles(const Lines& lines, const OwnTiles& layout, std::byte* to, Stream stream) {
  const auto kernel = layout.type == OwnType::tf32   ? pack_tiles<std::uint32_t>
                      : layout.type <= OwnType::e5m2 ? pack_tiles<std::uint8_t>
                                                     : pack_tiles<std::uint16_t>;
  const std::int64_t blocks =
      lines.geometry.groups() * layout.tiles * layout.tile_lines / kPackedLines * layout.chunks;
  launch(kernel, {"packing for wgmma's own sums", stream, blocks, kPackedLines * kUnits}, lines,
         layout, reinterpret_cast<uint4*>(to));
}

void run_own_sums(const OwnProduct& product, Stream stream) {
  constexpr int kStages = 4;
  const SharedLayout layout{.stages = kStages,
                            .stage_bytes = kXBytes + kWBytes,
                            .w_at = kXBytes,
                            .barriers_at = kStages * (kXBytes + kWBytes)};
  const std::size_t bytes = layout.barriers_at + 2 * kMaxStages * 8 + kStageAlignment;
  launch(kernel_for(product.x_tiles.type, product.w_tiles.type),
         {"wgmma's own sums", stream,
          product.groups * product.x_tiles.tiles * product.w_tiles.tiles, kThreads, bytes, bytes},
         product, layout);
}

}  // namespace anymul::gpu::hopper
