// The sums of codes that take zero points out of an integer convolution.
#include <algorithm>
#include <bit>

#include "arithmetic/quantizer.hpp"
#include "cuda/common/filter_lanes.hpp"
#include "cuda/elementwise/elementwise.hpp"
#include "cuda/elementwise/launch.cuh"
#include "cuda/runtime.hpp"

namespace anymul::gpu {
namespace {

/// The total of each run of `lanes` threads, a power of two up to 32.
__device__ std::int64_t sum_lanes(std::int64_t value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

ANYMUL_HD std::int64_t input_pixels(const Geometry& geometry) {
  return geometry.groups() * geometry.images * geometry.rows.input * geometry.columns.input;
}

/// Where pixel `index` of a dense [group][image][row][column] lies in x.
__device__ std::int64_t input_offset(const Geometry& geometry, std::int64_t index) {
  const std::int64_t line = index / geometry.columns.input;
  const std::int64_t plane = line / geometry.rows.input;
  const std::int64_t group = plane / geometry.images;
  return offset_of(geometry, geometry.x,
                   {group, plane - group * geometry.images, line - plane * geometry.rows.input,
                    index - line * geometry.columns.input});
}

/// Adds up the codes of a few elements of x. Floats are always quantised.
template <DType Type>
struct CodeAdder {
  Quantizer quantizer;
  OperandType type;

  template <int Count>
  __device__ std::int64_t sum(const void* elements) const {
    std::conditional_t<is_float(Type) || size_of(Type) <= 2, std::int32_t, std::int64_t> total = 0;
    if (!is_float(Type) && type.needs_masking()) {
#pragma unroll
      for (int item = 0; item < Count; ++item) {
        total += type.masked(load_as<std::int32_t>(elements, Type, item));
      }
    } else if constexpr (size_of(Type) == 1 && Count % 4 == 0) {
      using Word = std::conditional_t<Type == DType::u8, unsigned, int>;
#pragma unroll
      for (int word = 0; word < Count / 4; ++word) {
        total += __dp4a(static_cast<const Word*>(elements)[word], Word{0x01010101}, Word{0});
      }
    } else {
#pragma unroll
      for (int item = 0; item < Count; ++item) {
        total += is_float(Type) ? quantizer(load_as<float>(elements, Type, item))
                                : load_as<std::int32_t>(elements, Type, item);
      }
    }
    return total;
  }
};

/// `lanes` neighbouring threads share a filter.
__global__ void filter_offsets_kernel(Geometry geometry, Source w, int lanes,
                                      std::int64_t* offsets) {
  // Threads past the last filter repeat it, so that whole warps reach the shuffles.
  const std::int64_t own = flat_index() >> (__ffs(lanes) - 1);
  const std::int64_t index = min(own, geometry.groups() * geometry.filters - 1);
  const int lane = threadIdx.x & (lanes - 1);
  const std::int64_t group = index / geometry.filters;
  const std::int64_t filter = index % geometry.filters;
  const FilterStrides& strides = geometry.w;
  const std::int64_t first =
      strides.origin + geometry.offset(strides.group, group) + filter * strides.filter;
  std::int64_t sum = 0;
  for (std::int64_t row = 0; row < geometry.rows.taps; ++row) {
    for (std::int64_t column = 0; column < geometry.columns.taps; ++column) {
      const std::int64_t tap = first + row * strides.row + column * strides.column;
      const auto* codes = static_cast<const std::uint8_t*>(w.data) + tap;
      const bool has_vectors = size_of(w.type.dtype) == 1 && strides.channel == 1 &&
                               reinterpret_cast<std::uintptr_t>(codes) % 16 == 0;
      const std::int64_t vectors = has_vectors ? geometry.channels / 16 : 0;
#pragma unroll 4
      for (std::int64_t at = lane; at < vectors; at += lanes) {
        const uint4 vector = reinterpret_cast<const uint4*>(codes)[at];
        sum += w.type.dtype == DType::u8 ? CodeAdder<DType::u8>{{}, w.type}.sum<16>(&vector)
                                         : CodeAdder<DType::i8>{{}, w.type}.sum<16>(&vector);
      }
      for (std::int64_t channel = vectors * 16 + lane; channel < geometry.channels;
           channel += lanes) {
        sum += w.code(tap + channel * strides.channel);
      }
    }
  }
  sum = sum_lanes(sum, lanes);
  if (lane == 0 && index == own) offsets[index] = -sum;
}

/// For adjacent channels: `lanes` neighbouring threads share a pixel and read 16 bytes at a time.
template <DType Type>
__global__ void sum_channel_vectors(Geometry geometry, CodeAdder<Type> codes, const void* x,
                                    int lanes, std::int64_t* sums) {
  constexpr int kItems = 16 / size_of(Type);
  const std::int64_t pixel = flat_index() >> (__ffs(lanes) - 1);
  const int lane = threadIdx.x & (lanes - 1);
  const bool inside = pixel < input_pixels(geometry);
  std::int64_t sum = 0;
  if (inside) {
    const uint4* vectors = static_cast<const uint4*>(x) + input_offset(geometry, pixel) / kItems;
#pragma unroll 4
    for (std::int64_t v = lane; v < geometry.channels / kItems; v += lanes) {
      const uint4 vector = vectors[v];
      sum += codes.template sum<kItems>(&vector);
    }
    for (std::int64_t channel = geometry.channels / kItems * kItems + lane;
         channel < geometry.channels; channel += lanes) {
      sum += codes.template sum<1>(reinterpret_cast<const std::byte*>(vectors) +
                                   channel * size_of(Type));
    }
  }
  sum = sum_lanes(sum, lanes);
  if (inside && lane == 0) sums[pixel] = sum;
}

/// For any strides: neighbouring threads take neighbouring pixels, and a block's rows of threads
/// share out the channels.
template <DType Type>
__global__ void sum_channel_planes(Geometry geometry, CodeAdder<Type> codes, const void* x,
                                   std::int64_t* sums) {
  __shared__ std::int64_t partial[kFlatThreads];
  const std::int64_t pixel = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const bool inside = pixel < input_pixels(geometry);
  std::int64_t sum = 0;
  if (inside) {
    constexpr int kBatch = 16;  // loads in flight
    struct alignas(size_of(Type)) Element {
      std::byte bytes[size_of(Type)];
    };
    const Element* source = static_cast<const Element*>(x) + input_offset(geometry, pixel) +
                            threadIdx.y * geometry.x.channel;
    const std::int64_t step = blockDim.y * geometry.x.channel;
    std::int64_t left = ceil_div(geometry.channels - threadIdx.y, blockDim.y);
    for (; left >= kBatch; left -= kBatch) {
      alignas(16) Element batch[kBatch];
#pragma unroll
      for (int item = 0; item < kBatch; ++item, source += step) batch[item] = *source;
      sum += codes.template sum<kBatch>(batch);
    }
    for (; left > 0; --left, source += step) sum += codes.template sum<1>(source);
  }
  partial[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  // The first row of threads adds up the others' parts.
  __syncthreads();
  if (!inside || threadIdx.y != 0) return;
  for (unsigned row = 1; row < blockDim.y; ++row) sum += partial[row * blockDim.x + threadIdx.x];
  sums[pixel] = sum;
}

/// The taps of one output that are not in the padding.
struct InnerTaps {
  std::int64_t source;  ///< of the first
  std::int64_t count;

  __device__ InnerTaps(const Axis& axis, std::int64_t out)
      : source(axis.source(out, 0)), count(axis.taps) {
    for (; count > 0 && source < 0; --count) source += axis.dilation;
    while (count > 0 && source + (count - 1) * axis.dilation >= axis.input) --count;
  }
};

__global__ void sum_taps(Geometry geometry, const std::int64_t* channel_sums,
                         std::int64_t padding_sum, std::int64_t* sums) {
  const std::int64_t index = flat_index();
  if (index >= geometry.groups() * geometry.pixels()) return;
  const Axis& rows = geometry.rows;
  const Axis& columns = geometry.columns;
  // Groups are dense here, so they count as further images.
  const Pixel pixel = pixel_at(geometry, 0, index);
  const InnerTaps down(rows, pixel.row);
  const InnerTaps across(columns, pixel.column);
  const std::int64_t* line =
      channel_sums + (pixel.image * rows.input + down.source) * columns.input + across.source;
  std::int64_t sum = (geometry.taps() - down.count * across.count) * padding_sum;
#pragma unroll 1
  for (std::int64_t r = down.count; r > 0; --r, line += rows.dilation * columns.input) {
    const std::int64_t* tap = line;
#pragma unroll 2
    for (std::int64_t s = across.count; s > 0; --s, tap += columns.dilation) sum += *tap;
  }
  sums[index] = sum;
}

bool has_channel_vectors(const Geometry& geometry, const void* x, std::int64_t items) {
  const ImageStrides& strides = geometry.x;
  const auto whole = [&](std::int64_t size, std::int64_t stride) {
    return size == 1 || stride % items == 0;
  };
  bool result = strides.channel == 1 && reinterpret_cast<std::uintptr_t>(x) % 16 == 0 &&
                whole(geometry.images, strides.image) && whole(geometry.rows.input, strides.row) &&
                whole(geometry.columns.input, strides.column);
  for (int axis = 0; axis < kGroupAxes; ++axis) {
    result = result && whole(geometry.group_sizes[axis], strides.group.along[axis]);
  }
  return result;
}

/// The power of two up to `most` that gives each thread about `each` of `count` things.
int share_among(std::int64_t count, int each, int most) {
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(count / each, 1, most))));
}

template <DType Type>
void sum_channels(const Geometry& geometry, const Source& x, std::int64_t* sums, Stream stream) {
  const std::int64_t pixels = input_pixels(geometry);
  const CodeAdder<Type> codes{x.quantizer, x.type};
  if constexpr (size_of(Type) == 1 || is_float(Type)) {
    constexpr int kItems = 16 / size_of(Type);
    if (has_channel_vectors(geometry, x.data, kItems)) {
      const int lanes = share_among(geometry.channels / kItems, 4, 32);
      sum_channel_vectors<Type><<<flat_blocks(pixels * lanes), kFlatThreads, 0, native(stream)>>>(
          geometry, codes, x.data, lanes, sums);
      return;
    }
  }
  const int rows = share_among(geometry.channels, 32, 16);
  const dim3 block(kFlatThreads / rows, rows);
  sum_channel_planes<Type>
      <<<static_cast<unsigned>(ceil_div(pixels, block.x)), block, 0, native(stream)>>>(
          geometry, codes, x.data, sums);
}

template <DType... Types>
void sum_channels_of_any(const Geometry& geometry, const Source& x, std::int64_t* sums,
                         Stream stream) {
  ((x.type.dtype == Types ? sum_channels<Types>(geometry, x, sums, stream) : void()), ...);
}

/// Each window is one input pixel, and each input pixel one window.
bool is_pointwise(const Geometry& geometry) {
  const auto direct = [](const Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.output == axis.input;
  };
  return direct(geometry.rows) && direct(geometry.columns);
}

}  // namespace

void filter_offsets(const Geometry& geometry, const Source& w, std::int64_t* offsets,
                    Stream stream) {
  const std::int64_t filters = geometry.groups() * geometry.filters;
  if (filters == 0) return;
  const int lanes = lanes_per_filter(geometry);
  filter_offsets_kernel<<<flat_blocks(filters * lanes), kFlatThreads, 0, native(stream)>>>(
      geometry, w, lanes, offsets);
  check_launch("filter offsets");
}

std::size_t window_sums_scratch_bytes(const Geometry& geometry) {
  return is_pointwise(geometry) ? 0 : input_pixels(geometry) * sizeof(std::int64_t);
}

void window_sums(const Geometry& geometry, const Source& x, std::int64_t* sums, std::byte* scratch,
                 Stream stream) {
  using enum DType;
  const std::int64_t windows = geometry.groups() * geometry.pixels();
  if (windows == 0) return;
  auto* channel_sums = is_pointwise(geometry) ? sums : reinterpret_cast<std::int64_t*>(scratch);
  if (input_pixels(geometry) > 0) {
    sum_channels_of_any<u8, i8, u16, i16, i32, i64, f16, bf16, f32, f64>(geometry, x, channel_sums,
                                                                         stream);
  }
  if (!is_pointwise(geometry)) {
    sum_taps<<<flat_blocks(windows), kFlatThreads, 0, native(stream)>>>(
        geometry, channel_sums, geometry.channels * x.type.padding, sums);
  }
  check_launch("window sums");
}

}  // namespace anymul::gpu
