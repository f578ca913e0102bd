// V = Bt d B, one thread per tile and channel.
#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/winograd/piece.cuh"

namespace anymul::gpu {
namespace {

using winograd::kSpan;

template <class T>
struct Image {
  const T* data;
  ImageStrides strides;
  int channels;
  int rows;
  int columns;
  int top;  ///< padding
  int left;

  template <int Side>
  __device__ void transform(const Corner& corner, int channel,
                            float (&v)[kSpan<Side>][kSpan<Side>]) const {
    const int first_row = corner.row - top;
    const int first_column = corner.column - left;
    const T* line = data + corner.image * strides.image + channel * strides.channel +
                    first_row * strides.row + first_column * strides.column;
    float d[kSpan<Side>][kSpan<Side>];
#pragma unroll
    for (int r = 0; r < kSpan<Side>; ++r, line += strides.row) {
      const bool row_inside = channel < channels && static_cast<unsigned>(first_row + r) < rows;
      const T* source = line;
#pragma unroll
      for (int c = 0; c < kSpan<Side>; ++c, source += strides.column) {
        const bool inside = row_inside && static_cast<unsigned>(first_column + c) < columns;
        d[r][c] = static_cast<float>(inside ? *source : T{});
      }
    }
    winograd::transform<winograd::InputLine>(d, v);
  }
};

/// For adjacent channels. Threads run along a plane of V, starting `lead` elements before it, so
/// that each warp stores one whole cache line wherever V lies. Stores that straddle memory sectors
/// would cost nearly half the speed; such loads cost next to nothing.
template <int Side, class T>
__global__ void __launch_bounds__(kBlockThreads)
    transform_pixels(Image<T> image, PieceMap piece, unsigned lead, float* v) {
  take_turn_in_stream();
  const unsigned index = blockIdx.x * kBlockThreads + threadIdx.x - lead;
  if (index >= piece.tiles * piece.pitch.value()) return;
  const auto [tile, channel] = piece.pitch.divide(index);
  float values[kSpan<Side>][kSpan<Side>];
  image.template transform<Side>(piece.corner<Side>(tile), channel, values);
  v += index;
#pragma unroll
  for (int point = 0; point < kSpan<Side> * kSpan<Side>; ++point, v += piece.plane) {
    *v = values[point / kSpan<Side>][point % kSpan<Side>];
  }
}

/// For adjacent columns: neighbouring threads read neighbouring tiles, and after a transposition
/// store neighbouring channels.
template <int Side, class T>
__global__ void __launch_bounds__(kBlockThreads)
    transform_planes(Image<T> image, PieceMap piece, float* v) {
  constexpr int kPoints = kSpan<Side> * kSpan<Side>;
  constexpr int kBankSkew = 32 / kBlockTiles;
  __shared__ float staged[kPoints][kBlockTiles][kBlockChannels + kBankSkew];
  const auto origin = piece.block_origin();
  take_turn_in_stream();

  int tile = threadIdx.x % kBlockTiles;
  int channel = threadIdx.x / kBlockTiles;
  if (origin.tile + tile < piece.tiles) {
    float values[kSpan<Side>][kSpan<Side>];
    image.template transform<Side>(piece.corner<Side>(origin.tile + tile), origin.channel + channel,
                                   values);
#pragma unroll
    for (int point = 0; point < kPoints; ++point) {
      staged[point][tile][channel] = values[point / kSpan<Side>][point % kSpan<Side>];
    }
  }
  // Threads now take other points, in the order of memory.
  __syncthreads();

  tile = threadIdx.x / kBlockChannels;
  channel = threadIdx.x % kBlockChannels;
  if (origin.tile + tile >= piece.tiles || origin.channel + channel >= piece.pitch.value()) return;
  v += (origin.tile + tile) * piece.pitch.value() + origin.channel + channel;
#pragma unroll
  for (int point = 0; point < kPoints; ++point, v += piece.plane) {
    *v = staged[point][tile][channel];
  }
}

template <int Side, class T>
void start(const Geometry& geometry, const PieceMap& piece, const T* x, float* v, Stream stream) {
  const Image<T> image{x,
                       geometry.x,
                       static_cast<int>(geometry.channels),
                       static_cast<int>(geometry.rows.input),
                       static_cast<int>(geometry.columns.input),
                       static_cast<int>(geometry.rows.pad),
                       static_cast<int>(geometry.columns.pad)};
  Launch how{"Winograd input transform", stream, piece.blocks(), kBlockThreads};
  if (geometry.x.channel == 1) {
    const unsigned lead = reinterpret_cast<std::uintptr_t>(v) % 128 / sizeof(float);
    how.blocks = ceil_div(lead + piece.tiles * piece.pitch.value(), kBlockThreads);
    launch(transform_pixels<Side, T>, how, image, piece, lead, v);
  } else {
    launch(transform_planes<Side, T>, how, image, piece, v);
  }
}

}  // namespace

void winograd_input(const Task& task, const winograd::Tiling& tiling, const WinogradPiece& piece,
                    const void* x, float* v, Stream stream) {
  const Geometry& geometry = task.geometry;
  const auto run = [&]<class T>(T) {
    const T* group = static_cast<const T*>(x) + geometry.offset(geometry.x.group, piece.group);
    (tiling.side == 4 ? start<4, T> : start<2, T>)(geometry, {tiling, piece}, group, v, stream);
  };
  switch (task.datapath.x.dtype) {
    case DType::f16:
      return run(__half{});
    case DType::bf16:
      return run(__nv_bfloat16{});
    default:
      return run(float{});
  }
}

}  // namespace anymul::gpu
