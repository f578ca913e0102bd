// Turns the partial sums of the look-up tiles into outputs.
#include <cstdint>
#include <type_traits>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/lookup/kernels.hpp"
#include "cuda/cuda_core/shared/digits.cuh"
#include "cuda/elementwise/launch.cuh"

namespace anymul::gpu::lookup {
namespace {

bool filters_vary_fastest(const Call& call) { return call.epilogue.out_strides.channel == 1; }

struct SumOrder {
  FastDivisor filters, columns, rows, images;
  bool filters_fastest;
};

template <class Sum>
__global__ void finish_sums_kernel(const __grid_constant__ Call call, const Pixel first,
                                   std::uint32_t* sums, std::int64_t count, int planes, int splits,
                                   const SumOrder order, std::int64_t addend) {
  take_turn_in_stream();
  const std::int64_t index = flat_index();
  if (index >= count) return;
  auto sum = static_cast<Sum>(addend);
  for (int plane = 0; plane < planes; ++plane) {
    for (int split = 0; split < splits; ++split) {
      const std::uint32_t part = sums[(plane * splits + split) * count + index];
      if constexpr (std::is_integral_v<Sum>) {
        sum += Sum{part} << (16 * plane);
      } else {
        sum += __uint_as_float(part);
      }
    }
  }

  Digits digits(static_cast<unsigned>(index));
  unsigned filter = order.filters_fastest ? digits.take(order.filters) : 0;
  Pixel pixel = first;
  pixel.column += digits.take(order.columns);
  pixel.row += digits.take(order.rows);
  pixel.image += digits.take(order.images);
  if (!order.filters_fastest) filter = digits.take(order.filters);
  pixel.group += digits.rest();
  finish(call.epilogue, call.geometry, pixel, filter, sum);
}

}  // namespace

Sums workspace_sums(const Call& call, const Piece& piece, std::uint32_t* data) {
  const std::int64_t filters = call.geometry.filters;
  const bool filters_fastest = filters_vary_fastest(call);
  const std::int64_t column = filters_fastest ? filters : 1;
  const std::int64_t group = piece.pixels() * filters;
  return {.data = data,
          .strides = {.group = {{group}},
                      .image = column * piece.columns * piece.rows,
                      .channel = filters_fastest ? 1 : piece.pixels(),
                      .row = column * piece.columns,
                      .column = column},
          .split_stride = group * piece.groups};
}

void finish_sums(const Call& call, const Layout& layout, const Piece& piece, const Sums& sums,
                 std::int64_t addend, Stream stream) {
  const SumOrder order{FastDivisor(call.geometry.filters), FastDivisor(piece.columns),
                       FastDivisor(piece.rows), FastDivisor(piece.images),
                       filters_vary_fastest(call)};
  launch(layout.adds_floats ? finish_sums_kernel<float> : finish_sums_kernel<std::int64_t>,
         {"the epilogue of the look-ups", stream, flat_blocks(sums.split_stride), kFlatThreads},
         call, piece.first, sums.data, sums.split_stride, layout.planes, layout.splits, order,
         addend);
}

}  // namespace anymul::gpu::lookup
