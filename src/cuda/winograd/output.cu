// Y = At M A, one thread per tile and filter, then the epilogue in the output's memory order.
#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/winograd/piece.cuh"

namespace anymul::gpu {
namespace {

/// The outputs from `top` downwards, which share their filter and each decision of the epilogue.
template <int Side>
struct Column {
  const Epilogue& epilogue;
  Pixel top;
  int filter;
  int rows;  ///< that exist
  float values[Side];

  __device__ std::int64_t offset(const ImageStrides& strides) const {
    return top.image * strides.image + top.row * strides.row + top.column * strides.column +
           filter * strides.channel;
  }

  template <class Function>
  __device__ void combine(Addend addend, const Function& function) {
    const ImageInput input = epilogue.input(addend);
    const std::int64_t first = offset(input.strides);
    float addends[Side];
    // Rows past the end repeat the last, so no load is conditional.
    const auto load = [&](DType fixed) {
#pragma unroll
      for (int row = 0; row < Side; ++row) {
        addends[row] =
            load_as<float>(input.data, fixed, first + min(row, rows - 1) * input.strides.row);
      }
    };
    input.dtype == DType::f32 ? load(DType::f32) : load(input.dtype);
#pragma unroll
    for (int row = 0; row < Side; ++row) values[row] = function(values[row], addends[row]);
  }

  template <class Function>
  __device__ void map(const Function& function) {
#pragma unroll
    for (float& value : values) value = function(value);
  }

  __device__ void finish(const Geometry& geometry) {
    const FilterTerms<float> terms(epilogue, geometry, [&](const ChannelStrides& strides) {
      return filter * strides.channel;
    });
    map([&](float sum) { return scaled(sum, terms.factor, terms.bias); });
    add_and_activate<float>(epilogue, epilogue.activation, *this);
    if (epilogue.has(Feature::quantized_output)) {
      map([&](float value) { return static_cast<float>(epilogue.quantizer(value)); });
    }
    const std::int64_t first = offset(epilogue.out_strides);
    const auto store = [&](DType fixed) {
#pragma unroll
      for (int row = 0; row < Side; ++row) {
        if (row < rows)
          store_as(epilogue.out, fixed, first + row * epilogue.out_strides.row, values[row]);
      }
    };
    epilogue.out_dtype == DType::f32 ? store(DType::f32) : store(epilogue.out_dtype);
  }
};

/// As many blocks share a multiprocessor as leave a thread registers for its tile.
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
  __syncthreads();  // Threads now take other outputs, in the order of memory.

  const bool filters_adjacent = epilogue.out_strides.channel == 1;
#pragma unroll 1
  for (unsigned item = threadIdx.x; item < kColumns * kBlockChannels; item += kBlockThreads) {
    const int column = filters_adjacent ? item / kBlockChannels : item % kColumns;
    const int filter = filters_adjacent ? item % kBlockChannels : item / kColumns;
    if (!exists(column / Side, filter)) continue;
    const Corner corner = piece.corner<Side>(origin.tile + column / Side);
    const Pixel top{0, corner.image, corner.row, corner.column + column % Side};
    if (top.column >= geometry.columns.output) continue;
    Column<Side> outputs{epilogue, top, origin.channel + filter,
                         static_cast<int>(geometry.rows.output - top.row)};
#pragma unroll
    for (int row = 0; row < Side; ++row) outputs.values[row] = staged[row][column][filter];
    outputs.finish(geometry);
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
  for_each_channel_input(move, epilogue);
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
