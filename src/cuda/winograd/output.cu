// Y = At M A, one thread per tile and filter, then the epilogue in the output's memory order.
#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/winograd/piece.cuh"

namespace anymul::gpu {
namespace {

/// Reads the first `rows` of a column. Rows past them repeat the last, so no load is conditional.
template <int Side>
__device__ void load_column(const void* data, DType type, std::int64_t first, std::int64_t step,
                            int rows, float (&values)[Side]) {
  const auto load = [&](DType fixed) {
#pragma unroll
    for (int row = 0; row < Side; ++row) {
      values[row] = load_as<float>(data, fixed, first + min(row, rows - 1) * step);
    }
  };
  type == DType::f32 ? load(DType::f32) : load(type);
}

/// `finish` for the outputs from `top` downwards, which share their filter and each decision.
template <int Side>
__device__ void finish_column(const Epilogue& epilogue, const Geometry& geometry, const Pixel& top,
                              int filter, float (&values)[Side]) {
  const int rows = static_cast<int>(geometry.rows.output - top.row);
  const auto offset = [&](const ImageStrides& strides) {
    return top.image * strides.image + top.row * strides.row + top.column * strides.column +
           filter * strides.channel;
  };
  const auto channel_value = [&](const ChannelInput& input) {
    return load_as<float>(input.data, input.dtype, filter * input.strides.channel);
  };
  const std::int64_t first = offset(epilogue.out_strides);
  const std::int64_t step = epilogue.out_strides.row;

  auto factor = static_cast<float>(epilogue.alpha);
  if (epilogue.scale.present) factor = rounded_product(factor, channel_value(epilogue.scale));
  for (float& value : values) value = rounded_product(factor, value);
  if (epilogue.bias.present) {
    const float bias = channel_value(epilogue.bias);
    for (float& value : values) value += bias;
  }
  float others[Side];
  if (epilogue.beta != 0) {
    load_column(epilogue.out, epilogue.out_dtype, first, step, rows, others);
    for (int row = 0; row < Side; ++row) {
      values[row] += rounded_product(static_cast<float>(epilogue.beta), others[row]);
    }
  }
  if (const ImageInput& residual = epilogue.residual; residual.present) {
    load_column(residual.data, residual.dtype, offset(residual.strides), residual.strides.row, rows,
                others);
    for (int row = 0; row < Side; ++row) values[row] += others[row];
  }
  if (epilogue.activation == Activation::relu) {
    for (float& value : values) value = activate(Activation::relu, value);
  } else if (epilogue.activation != Activation::none) {
    for (float& value : values) value = activate(epilogue.activation, value);
  }
  if (epilogue.quantized) {
    for (float& value : values) value = static_cast<float>(quantize(value, epilogue.quantization));
  }
  const auto store = [&](DType fixed) {
#pragma unroll
    for (int row = 0; row < Side; ++row) {
      if (row < rows) store_as(epilogue.out, fixed, first + row * step, values[row]);
    }
  };
  epilogue.out_dtype == DType::f32 ? store(DType::f32) : store(epilogue.out_dtype);
}

template <int Side>
__global__ void __launch_bounds__(kBlockThreads, Side == 4 ? 4 : 5)
    transform_output(const __grid_constant__ Geometry geometry, PieceMap piece, const float* m,
                     const __grid_constant__ Epilogue epilogue) {
  constexpr int kSpan = winograd::kSpan<Side>;
  constexpr int kColumns = kBlockTiles * Side;
  __shared__ float staged[Side][kColumns][kBlockChannels + 1];
  const auto origin = piece.block_origin();
  const auto exists = [&](int tile, int filter) {
    return origin.tile + tile < piece.tiles && origin.channel + filter < geometry.filters;
  };

  take_turn_in_stream();
  if (const int tile = threadIdx.x / kBlockChannels, filter = threadIdx.x % kBlockChannels;
      exists(tile, filter)) {
    m += (origin.tile + tile) * piece.pitch.value() + origin.channel + filter;
    float products[kSpan][kSpan];
#pragma unroll
    for (int point = 0; point < kSpan * kSpan; ++point, m += piece.plane) {
      products[point / kSpan][point % kSpan] = *m;
    }
    float sums[Side][Side];
    winograd::transform<winograd::OutputLine>(products, sums);
#pragma unroll
    for (int at = 0; at < Side * Side; ++at) {
      staged[at / Side][tile * Side + at % Side][filter] = sums[at / Side][at % Side];
    }
  }
  __syncthreads();

  const bool filters_adjacent = epilogue.out_strides.channel == 1;
#pragma unroll 1
  for (unsigned item = threadIdx.x; item < kColumns * kBlockChannels; item += kBlockThreads) {
    const int column = filters_adjacent ? item / kBlockChannels : item % kColumns;
    const int filter = filters_adjacent ? item % kBlockChannels : item / kColumns;
    if (!exists(column / Side, filter)) continue;
    const Corner corner = piece.corner<Side>(origin.tile + column / Side);
    const Pixel top{0, corner.image, corner.row, corner.column + column % Side};
    if (top.column >= geometry.columns.output) continue;
    float values[Side];
#pragma unroll
    for (int row = 0; row < Side; ++row) values[row] = staged[row][column][filter];
    finish_column(epilogue, geometry, top, origin.channel + filter, values);
  }
}

/// The epilogue with every address moved to `group`.
Epilogue of_group(Epilogue epilogue, const Geometry& geometry, std::int64_t group) {
  const auto bytes = [&](const auto& strides, DType type) {
    return geometry.offset(strides.group, group) * static_cast<std::int64_t>(size_of(type));
  };
  const auto move = [&](auto& input) {
    if (!input.present) return;
    input.data = static_cast<const std::byte*>(input.data) + bytes(input.strides, input.dtype);
  };
  epilogue.out =
      static_cast<std::byte*>(epilogue.out) + bytes(epilogue.out_strides, epilogue.out_dtype);
  move(epilogue.scale);
  move(epilogue.bias);
  move(epilogue.residual);
  return epilogue;
}

}  // namespace

void winograd_output(const Task& task, const winograd::Tiling& tiling, const WinogradPiece& piece,
                     const float* m, const Epilogue& epilogue, Stream stream) {
  const PieceMap map(tiling, piece);
  const auto kernel = tiling.side == 4 ? transform_output<4> : transform_output<2>;
  launch(kernel, {"Winograd output transform", stream, map.blocks(), kBlockThreads}, task.geometry,
         map, m, of_group(epilogue, task.geometry, piece.group));
}

}  // namespace anymul::gpu
