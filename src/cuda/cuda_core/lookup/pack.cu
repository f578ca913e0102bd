// Brings x and w into the forms that the look-up tiles read.
#include <cstdint>
#include <cstdlib>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/lookup/kernels.hpp"
#include "cuda/cuda_core/shared/depth.hpp"
#include "cuda/cuda_core/shared/digits.cuh"
#include "cuda/cuda_core/shared/read.cuh"
#include "cuda/elementwise/launch.cuh"

namespace anymul::gpu::lookup {
namespace {

__global__ void pack_weights_kernel(const __grid_constant__ Geometry geometry,
                                    const Packing packing, const Source w, std::uint16_t* packed,
                                    std::int64_t count) {
  take_turn_in_stream();
  const std::int64_t index = flat_index();
  if (index >= count) return;
  Digits digits(index);
  std::int64_t filter = digits.take(kTileFilters);
  Tap tap;
  tap.channel = digits.take(kChunk);
  tap.column = digits.take(packing.columns.taps);
  tap.row = digits.take(packing.rows.taps);
  tap.channel += digits.take(packing.chunks()) * kChunk;
  filter += digits.take(ceil_div(geometry.filters, kTileFilters)) * kTileFilters;

  if (filter >= geometry.filters || tap.channel >= packing.channels) {
    packed[index] = TablePlanes::kZeroRow;
    return;
  }
  if (packing.folded) {
    tap.column = tap.channel / geometry.channels;
    tap.channel %= geometry.channels;
  }
  const std::int64_t at = geometry.offset(geometry.w.group, digits.rest()) +
                          filter * geometry.w.filter + offset_of(geometry.w, tap);
  packed[index] = w.code(at) & 0xff;
}

/// A thread packs one chunk. `abreast` neighbours take a run of chunks at one position.
struct PackOrder {
  FastDivisor abreast, columns, rows, images, chunk_runs;
};

__global__ void pack_codes_kernel(const __grid_constant__ Call call, const Packing packing,
                                  const Pixel first, const CodeShape shape, const PackOrder order,
                                  std::int64_t count, uint2* packed) {
  take_turn_in_stream();
  if (flat_index() >= count) return;
  Digits digits(static_cast<unsigned>(flat_index()));
  unsigned chunk = digits.take(order.abreast);
  const unsigned column = digits.take(order.columns);
  const unsigned row = digits.take(order.rows);
  const unsigned image = digits.take(order.images);
  chunk += digits.take(order.chunk_runs) * order.abreast.value();
  const unsigned group = digits.rest();
  if (chunk >= shape.chunks) return;

  const Geometry& geometry = call.geometry;
  const Pixel source{first.group + group, first.image + image,
                     geometry.rows.source(first.row, 0) + row,
                     packing.folded ? geometry.columns.source(first.column + column, 0)
                                    : geometry.columns.source(first.column, 0) + column};
  Place<std::int64_t> places[kChunk];
  std::int64_t shift = 0;
  std::int64_t channel = chunk * kChunk;
  if (packing.folded) {
    shift = channel / geometry.channels * geometry.columns.dilation;
    channel %= geometry.channels;
  }
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    places[i] = {channel * geometry.x.channel + shift * geometry.x.column,
                 chunk * kChunk + i < packing.channels && geometry.rows.inside(source.row) &&
                     geometry.columns.inside(source.column + shift)};
    if (++channel == geometry.channels) {
      channel = 0;
      shift += geometry.columns.dilation;
    }
  }
  std::int32_t codes[kChunk];
  read_operands(call.x, offset_of(geometry, geometry.x, source), codes,
                [&](int i) { return places[i]; });

  std::uint32_t words[2] = {};
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    words[i / 4] |= (call.x.type.masked(codes[i]) & 0xffU) << (i % 4 * 8);
  }
  packed[(((group * shape.chunks + chunk) * shape.images + image) * shape.rows + row) *
             shape.columns +
         column] = {words[0], words[1]};
}

}  // namespace

void pack_weights(const Geometry& geometry, const Source& w, std::byte* packed, Stream stream) {
  const std::int64_t count = packed_weight_bytes(geometry) / sizeof(std::uint16_t);
  launch(pack_weights_kernel,
         {"packing weights for look-ups", stream, flat_blocks(count), kFlatThreads}, geometry,
         Packing::of(geometry), w, reinterpret_cast<std::uint16_t*>(packed), count);
}

void pack_codes(const Call& call, const Packing& packing, const Piece& piece, std::byte* codes,
                Stream stream) {
  const CodeShape shape = packing.shape(piece);
  const unsigned abreast = call.geometry.x.channel == 1 && shape.chunks >= 4 ? 4 : 1;
  const std::int64_t count = piece.groups * round_up(shape.chunks, abreast) * shape.positions();
  const PackOrder order{FastDivisor(abreast), FastDivisor(shape.columns), FastDivisor(shape.rows),
                        FastDivisor(shape.images), FastDivisor(ceil_div(shape.chunks, abreast))};
  launch(pack_codes_kernel,
         {"packing codes for look-ups", stream, flat_blocks(count), kFlatThreads}, call, packing,
         piece.first, shape, order, count, reinterpret_cast<uint2*>(codes));
}

}  // namespace anymul::gpu::lookup
