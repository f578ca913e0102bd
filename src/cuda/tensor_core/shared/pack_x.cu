#include <algorithm>
#include <bit>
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
  /// If not null, the threads of a position lie in one warp, and take its vectors in turns.
  std::int64_t* code_sums;
  int turns;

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

/// Of the real channels among those from `channel` on. Bytes that need masking are not added here.
template <int kCount>
__device__ __forceinline__ int sum_codes(const Job& job, int channel,
                                         const std::uint32_t (&indices)[kCount]) {
  const auto left = static_cast<int>(job.geometry.channels) - channel;
  // Flipping the sign bit makes two's complement codes count from the least one.
  const int sign = job.encoder.has_negative_codes ? job.encoder.codes / 2 : 0;
  int sum = 0;
  if (left >= kCount) {
#pragma unroll
    for (const std::uint32_t index : indices) sum += index ^ sign;
    return sum - kCount * sign;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) sum += i < left ? (indices[i] ^ sign) - sign : 0;
  return sum;
}

/// One look-up gives `kAbreast` terms of a code. Transposing gives 16 channels of each term.
template <int kAbreast>
__device__ __forceinline__ void store_byte_terms(const std::uint32_t (&codes)[16],
                                                 const Encoder& encoder, const void* factors,
                                                 uint4* to, int term_stride) {
  using Entry = Vector<std::uint32_t, kAbreast / 4>;
  const auto* table = static_cast<const Entry*>(factors);
  for (int first = 0; first < encoder.terms; first += kAbreast, table += encoder.codes) {
    std::uint32_t words[kAbreast][4];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const std::uint32_t* code = &codes[4 * word];
      const Entry entries[4] = {table[code[0]], table[code[1]], table[code[2]], table[code[3]]};
#pragma unroll
      for (int term = 0; term < kAbreast; term += 2) {
        const auto both = [&](int one) {
          return __byte_perm(entries[one].values[term / 4], entries[one + 1].values[term / 4],
                             term % 4 == 0 ? 0x5140 : 0x7362);
        };
        words[term][word] = __byte_perm(both(0), both(2), 0x5410);
        words[term + 1][word] = __byte_perm(both(0), both(2), 0x7632);
      }
    }
#pragma unroll
    for (int term = 0; term < kAbreast; ++term) {
      const std::uint32_t* word = words[term];
      if (first + term < encoder.terms)
        to[(first + term) * term_stride] = {word[0], word[1], word[2], word[3]};
    }
  }
}

// Five blocks leave Ampere's code one register short.
#if __CUDA_ARCH__ >= 900
constexpr int kPackingBlocks = 5;
#else
constexpr int kPackingBlocks = 4;
#endif

/// A thread encodes 16 bytes of every term of one position, in each of its turns.
template <class Element, int kAbreast = 0>
__global__ void __launch_bounds__(kPackThreads,
                                  kAbreast == Encoder::kAbreastInGlobal ? 2 : kPackingBlocks)
    pack_vectors(const __grid_constant__ Job job) {
  constexpr int kCount = kVectorBytes / sizeof(Element);
  constexpr bool kHasTable = kAbreast == Encoder::kAbreastInShared;
  extern __shared__ std::uint32_t table[];
  const Encoder& encoder = job.encoder;
  if constexpr (kHasTable) {
    for (int at = threadIdx.x; at < ceil_div(encoder.terms, 4) * encoder.codes;
         at += kPackThreads) {
      table[at] = static_cast<const std::uint32_t*>(encoder.factors)[at];
    }
  }
  take_turn_in_stream();

  const int adjacent = job.adjacent_vectors.value();
  const auto [run, in_set] = job.adjacent_vectors.divide(blockIdx.x * kPackThreads + threadIdx.x);
  const auto [band, set] = job.vector_sets.divide(run / kPositionsPerBand);
  const int position = band * kPositionsPerBand + run % kPositionsPerBand;
  std::int64_t sum = 0;
#pragma unroll 1
  for (int turn = 0; turn < job.turns; ++turn) {
    const int vector = (set + turn) * adjacent + in_set;
    const bool exists = position < job.positions && vector < job.vectors;
    OperandOf<Element> operands[kCount];
    if (exists) load_operands(job, position, vector * kCount, operands);
    // The table is first read below, so its copy has overlapped the loads.
    if (kHasTable && turn == 0) __syncthreads();
    if (!exists) continue;

    std::byte* const to =
        job.packed + std::int64_t{position} * job.position_bytes + vector * kVectorBytes;
    if constexpr (sizeof(Element) == 1) {
      store_byte_terms<kAbreast>(operands, encoder, kHasTable ? table : encoder.factors,
                                 reinterpret_cast<uint4*>(to), job.vectors);
      if (job.code_sums != nullptr) sum += sum_codes(job, vector * kCount, operands);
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
  if (job.code_sums == nullptr) return;
  for (int distance = adjacent / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  if (in_set == 0 && position < job.positions) job.code_sums[position] = sum;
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
  if constexpr (sizeof(Element) == 1) {
    if (job.code_sums != nullptr) job.code_sums[position] = sum_codes(job, 0, operands);
  }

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

/// How many of a position's `vectors` neighbouring threads take.
int adjacent_vectors(const Packing& packing, const PackedImages& images, int vectors,
                     bool sums_codes) {
  // Where channels lie apart, a warp must span positions to read whole sectors. But a few positions
  // that one warp each must add up need more threads than that leaves them.
  constexpr std::int64_t kFewPositions = 1 << 14;
  if (packing.geometry.x.channel != 1 && !(sums_codes && images.positions < kFewPositions)) {
    vectors = std::min(vectors, packing.scheme.element_bytes == 1 ? 4 : 2);
  }
  if (!sums_codes) return vectors;
  const auto most = static_cast<int>(std::bit_floor<unsigned>(std::min(vectors, kWarp)));
  return vectors % most == 0 ? most : most / 2;
}

void pack_images(const Packing& packing, const Encoder& encoder, const Piece& piece,
                 const PackedImages& images, std::int64_t* code_sums) {
  const Geometry& geometry = packing.geometry;
  const int element_bytes = packing.scheme.element_bytes;
  const int term_bytes = packing.format.term_elements * element_bytes;
  const int vectors = ceil_div(term_bytes, kVectorBytes);
  const int adjacent = adjacent_vectors(packing, images, vectors, code_sums != nullptr);
  const int turns = code_sums != nullptr ? ceil_div(vectors, adjacent) : 1;
  const int sets = ceil_div(vectors, adjacent * turns);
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
      static_cast<int>(images.positions),
      packing.format.position_bytes,
      vectors,
      FastDivisor(adjacent),
      FastDivisor(sets),
      has_aligned_channels(
          geometry,
          {geometry.groups(), geometry.images, geometry.rows.input, geometry.columns.input},
          geometry.x, packing.from.data, static_cast<std::int64_t>(size_of(encoder.type.dtype)),
          kVectorBytes),
      code_sums,
      turns};

  with_unsigned(element_bytes, [&]<class Element>(Element) {
    Launch how{"pack x", packing.stream, ceil_div(job.positions, kPackThreads), kPackThreads};
    if (term_bytes < kVectorBytes) return launch(pack_positions<Element>, how, job);
    how.blocks = ceil_div(
        std::int64_t{round_up(job.positions, kPositionsPerBand)} * sets * adjacent, kPackThreads);
    if constexpr (sizeof(Element) > 1) {
      launch(pack_vectors<Element>, how, job);
    } else if (encoder.abreast == Encoder::kAbreastInGlobal) {
      launch(pack_vectors<Element, Encoder::kAbreastInGlobal>, how, job);
    } else {
      how.shared_bytes = round_up(encoder.terms, 4) * encoder.codes;
      launch(pack_vectors<Element, Encoder::kAbreastInShared>, how, job);
    }
  });
}

}  // namespace

void pack_x(const Packing& packing, const Piece& piece, const PackedImages& images,
            std::int64_t* code_sums) {
  pack_images(packing, packing.encoder(packing.scheme.x), piece, images, code_sums);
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
               .positions = filters.groups() * filters.pixels()},
              nullptr);
}

}  // namespace anymul::gpu
