#include <algorithm>
#include <cuda/std/utility>

#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/shared/block.cuh"
#include "cuda/tensor_core/shared/elements.cuh"
#include "cuda/tensor_core/shared/passes.hpp"

namespace anymul::gpu {
namespace {

/// Neighbouring threads take this many positions before they move on to further channels.
constexpr int kPositionsPerBand = 64;

struct Job {
  const void* x;
  std::byte* packed;
  Encoder encoder;
  Geometry geometry;
  Pixel first;  ///< the input position of the first packed one
  std::int64_t row_step;
  std::int64_t column_step;
  FastDivisor columns;
  FastDivisor rows;
  FastDivisor images;
  int positions;
  int position_bytes;

  int vectors;                   ///< to a term
  FastDivisor adjacent_vectors;  ///< that neighbouring threads take
  FastDivisor vector_sets;
  bool loads_vectors;

  /// Where packed position `position` has its first channel in x. False in the padding.
  __device__ __forceinline__ bool locate(int position, std::int64_t& offset) const {
    const auto [line, column] = columns.divide(position);
    const auto [plane, row] = rows.divide(line);
    const auto [group, image] = images.divide(plane);
    const Pixel source{first.group + group, first.image + image, first.row + row * row_step,
                       first.column + column * column_step};
    offset = offset_of(geometry, geometry.x, source);
    return geometry.rows.inside(source.row) && geometry.columns.inside(source.column);
  }
};

template <class Operand, int kCount>
__device__ __forceinline__ void load_operands(const Job& job, int position, int channel,
                                              Operand (&operands)[kCount]) {
  std::int64_t offset = 0;
  if (!job.locate(position, offset)) {
    for (Operand& operand : operands) operand = job.encoder.padding;
    return;
  }
  const std::int64_t stride = job.geometry.x.channel;
  const auto left = static_cast<int>(job.geometry.channels) - channel;
  with_unsigned(size_of(job.encoder.type.dtype), [&]<class Stored>(Stored) {
    const Stored* const from = static_cast<const Stored*>(job.x) + offset + channel * stride;
    if (job.loads_vectors && left >= kCount) {
      const auto vector = *reinterpret_cast<const Vector<Stored, kCount>*>(from);
#pragma unroll
      for (int i = 0; i < kCount; ++i) operands[i] = static_cast<Operand>(vector.values[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        operands[i] = i < left ? static_cast<Operand>(from[i * stride]) : 0;
      }
    }
  });
  decode_all(job.encoder, operands);
}

/// One look-up gives four terms of a code. Transposing gives 16 channels of each term.
__device__ __forceinline__ void store_byte_terms(const std::uint32_t (&codes)[16],
                                                 const std::uint32_t* table, int terms, uint4* to,
                                                 int term_stride) {
  for (int first = 0; first < terms; first += 4, table += kByteCodes) {
    std::uint32_t words[4][4];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const std::uint32_t* code = &codes[4 * word];
      const std::uint32_t quads[4] = {table[code[0]], table[code[1]], table[code[2]],
                                      table[code[3]]};
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        const std::uint32_t low = __byte_perm(quads[0], quads[1], pair == 0 ? 0x5140 : 0x7362);
        const std::uint32_t high = __byte_perm(quads[2], quads[3], pair == 0 ? 0x5140 : 0x7362);
        words[2 * pair][word] = __byte_perm(low, high, 0x5410);
        words[2 * pair + 1][word] = __byte_perm(low, high, 0x7632);
      }
    }
#pragma unroll
    for (int term = 0; term < 4; ++term) {
      const std::uint32_t* word = words[term];
      if (first + term < terms)
        to[(first + term) * term_stride] = {word[0], word[1], word[2], word[3]};
    }
  }
}

/// A thread encodes 16 bytes of every term of one position.
template <class Element>
__global__ void __launch_bounds__(kPackThreads, 5) pack_vectors(const __grid_constant__ Job job) {
  constexpr int kCount = kVectorBytes / sizeof(Element);
  extern __shared__ std::uint32_t table[];
  const Encoder& encoder = job.encoder;
  if constexpr (sizeof(Element) == 1) {
    for (int at = threadIdx.x; at < ceil_div(encoder.terms, 4) * kByteCodes; at += kPackThreads) {
      table[at] = static_cast<const std::uint32_t*>(encoder.factors)[at];
    }
  }
  take_turn_in_stream();

  const auto [run, in_set] = job.adjacent_vectors.divide(blockIdx.x * kPackThreads + threadIdx.x);
  const auto [band, set] = job.vector_sets.divide(run / kPositionsPerBand);
  const int position = band * kPositionsPerBand + run % kPositionsPerBand;
  const int vector = set * job.adjacent_vectors.value() + in_set;
  const bool exists = position < job.positions && vector < job.vectors;

  OperandOf<Element> operands[kCount];
  if (exists) load_operands(job, position, vector * kCount, operands);
  // The table is first read below, so its copy has overlapped the loads.
  if constexpr (sizeof(Element) == 1) __syncthreads();
  if (!exists) return;

  std::byte* const to =
      job.packed + std::int64_t{position} * job.position_bytes + vector * kVectorBytes;
  if constexpr (sizeof(Element) == 1) {
    store_byte_terms(operands, table, encoder.terms, reinterpret_cast<uint4*>(to), job.vectors);
  } else {
    for (int term = 0; term < encoder.terms; ++term) {
      Vector<Element, kCount> factors;
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        factors.values[i] = encoder.factor<Element>(operands[i], term);
      reinterpret_cast<Vector<Element, kCount>*>(to)[term * job.vectors] = factors;
    }
  }
}

/// For terms narrower than a vector: a thread encodes a whole position.
template <class Element>
__global__ void __launch_bounds__(kPackThreads) pack_positions(const __grid_constant__ Job job) {
  constexpr int kCount = kVectorBytes / sizeof(Element);
  take_turn_in_stream();
  const int position = blockIdx.x * kPackThreads + threadIdx.x;
  if (position >= job.positions) return;
  OperandOf<Element> operands[kCount];
  load_operands(job, position, 0, operands);

  auto* to =
      reinterpret_cast<std::uint64_t*>(job.packed + std::int64_t{position} * job.position_bytes);
  const std::uint64_t* const end = to + job.position_bytes / sizeof(std::uint64_t);
  std::uint64_t word = 0;
  int bits = 0;
  for (int term = 0; term < job.encoder.terms; ++term) {
#pragma unroll
    for (int channel = 0; channel < kCount - 1; ++channel) {
      if (channel == job.geometry.channels) break;
      word |= std::uint64_t{job.encoder.factor<Element>(operands[channel], term)} << bits;
      bits = (bits + 8 * sizeof(Element)) % 64;
      if (bits == 0) *to++ = ::cuda::std::exchange(word, 0);
    }
  }
  while (to != end) *to++ = ::cuda::std::exchange(word, 0);
}

void pack_images(const Packing& packing, const Encoder& encoder, const Piece& piece,
                 const PackedImages& images) {
  const Geometry& geometry = packing.geometry;
  const int element_bytes = packing.scheme.element_bytes;
  const int term_bytes = packing.format.term_elements * element_bytes;
  const int vectors = ceil_div(term_bytes, kVectorBytes);
  // Where channels lie apart, a warp must span positions to read whole sectors.
  const int adjacent =
      geometry.x.channel == 1 ? vectors : std::min(vectors, element_bytes == 1 ? 4 : 2);
  const Job job{
      packing.from.data,
      packing.to,
      encoder,
      geometry,
      {piece.origin.group, piece.origin.image, geometry.rows.source(piece.origin.row, 0),
       geometry.columns.source(piece.origin.column, 0)},
      images.rows.step,
      images.columns.step,
      FastDivisor(images.columns.size),
      FastDivisor(images.rows.size),
      FastDivisor(piece.images),
      static_cast<int>(images.bytes / packing.format.position_bytes),
      packing.format.position_bytes,
      vectors,
      FastDivisor(adjacent),
      FastDivisor(ceil_div(vectors, adjacent)),
      has_aligned_channels(
          geometry,
          {geometry.groups(), geometry.images, geometry.rows.input, geometry.columns.input},
          geometry.x, packing.from.data, static_cast<std::int64_t>(size_of(encoder.type.dtype)),
          kVectorBytes)};

  with_unsigned(element_bytes, [&]<class Element>(Element) {
    Launch how{"pack x", packing.stream, ceil_div(job.positions, kPackThreads), kPackThreads};
    if (term_bytes < kVectorBytes) return launch(pack_positions<Element>, how, job);
    how.blocks = ceil_div(
        std::int64_t{round_up(job.positions, kPositionsPerBand)} * round_up(vectors, adjacent),
        kPackThreads);
    how.shared_bytes = element_bytes == 1 ? round_up(encoder.terms, 4) * kByteCodes : 0;
    launch(pack_vectors<Element>, how, job);
  });
}

}  // namespace

void pack_x(const Packing& packing, const Piece& piece, const PackedImages& images) {
  pack_images(packing, packing.encoder(packing.scheme.x), piece, images);
}

void pack_w_like_x(const Packing& packing) {
  const Geometry filters = filters_as_images(packing.geometry);
  RowFormat format = packing.format;
  format.position_bytes = format.w_bytes;
  Source from = packing.from;
  from.data = static_cast<const std::byte*>(from.data) +
              packing.geometry.w.origin * static_cast<std::int64_t>(size_of(from.type.dtype));
  pack_images({filters, packing.scheme, format, from, packing.to, packing.stream},
              packing.encoder(packing.scheme.w), {.images = static_cast<int>(filters.images)},
              {.rows = {filters.rows.input},
               .columns = {filters.columns.input},
               .bytes = filters.groups() * filters.pixels() * format.w_bytes});
}

}  // namespace anymul::gpu
