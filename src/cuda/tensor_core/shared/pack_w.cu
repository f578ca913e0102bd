#include <algorithm>

#include "core/layout.hpp"
#include "cuda/common/filter_lanes.hpp"
#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/shared/block.cuh"
#include "cuda/tensor_core/shared/elements.cuh"
#include "cuda/tensor_core/shared/passes.hpp"

namespace anymul::gpu {
namespace {

constexpr std::int64_t kMaxBlocks = 1 << 20;
constexpr int kVectorsPerChunk = kChunkBytes / kVectorBytes;

struct Job {
  const void* w;
  std::byte* packed;
  Encoder encoder;
  Geometry geometry;
  Schedule schedule;
  TermRange ranges[kMostPhases];
  bool looks_up;
  int positions_per_row;
  FastDivisor position_elements;
  FastDivisor term_elements;
  FastDivisor chunks_per_tap;
  FastDivisor w_chunks;

  int chunks_per_filter;
};

/// The weight that an element of x's row meets.
struct Origin {
  std::int64_t offset = 0;
  int term = 0;
  int channels = 0;  ///< how many are left from this one on

  [[nodiscard]] __device__ __forceinline__ bool exists() const { return channels > 0; }
};

__device__ __forceinline__ Origin locate(const Job& job, int x_element, const TermRange& range) {
  const Geometry& geometry = job.geometry;
  const auto [position, element] = job.position_elements.divide(x_element);
  const auto [x_term, channel] = job.term_elements.divide(element);
  const int term = job.looks_up ? range.first + x_term : x_term;
  const bool exists = position < job.positions_per_row && term >= range.first &&
                      term < range.first + (job.looks_up ? 1 : range.count);
  return {position * geometry.w.column + channel * geometry.w.channel, term,
          exists ? static_cast<int>(geometry.channels) - channel : 0};
}

/// The weights that meet every `kStep`th element of one vector of x's row, from `x_element` on.
template <class Element, int kStep>
struct Weights {
  static constexpr int kCount = kVectorBytes / sizeof(Element) / kStep;

  Origin origins[kCount];
  OperandOf<Element> operands[kCount];

  __device__ __forceinline__ Weights(const Job& job, std::int64_t row, int x_element,
                                     const TermRange& range) {
    if (job.term_elements.value() % (kCount * kStep) == 0) {
      const Origin first = locate(job, x_element, range);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        origins[i] = {first.offset + i * kStep * job.geometry.w.channel, first.term,
                      first.channels - i * kStep};
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) origins[i] = locate(job, x_element + i * kStep, range);
    }

    take_turn_in_stream();  // Only now, so that the offsets overlap the kernel before.
    // Small weights take as long as their loads' latency, so all of them start together.
    with_unsigned(size_of(job.encoder.type.dtype), [&]<class Stored>(Stored) {
      const Stored* const from = static_cast<const Stored*>(job.w) + row;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        operands[i] =
            origins[i].exists() ? static_cast<OperandOf<Element>>(from[origins[i].offset]) : 0;
      }
    });
    decode_all(job.encoder, operands);
  }
};

/// Vector `vector` of the `w_chunk`th chunk that meets x's chunk at `x_byte`, in a phase of
/// `range`.
template <class Element>
__device__ __forceinline__ auto encode_vector(const Job& job, std::int64_t row, int x_byte,
                                              int w_chunk, int vector, const TermRange& range) {
  constexpr int kCount = kVectorBytes / sizeof(Element);
  Vector<Element, kCount> factors{};
  if constexpr (sizeof(Element) == 1) {
    if (job.looks_up) {
      // The order in which `multiply_looked_up` takes the codes.
      const int first = x_byte + w_chunk * kCodesPerChunk + vector % 2 * kVectorBytes + vector / 2;
      const Weights<Element, kTermsPerLookUp> weights(job, row, first, range);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int code = i / kTermsPerLookUp;
        const int term = i % kTermsPerLookUp;
        if (!weights.origins[code].exists() || term >= range.count) continue;
        factors.values[i] = job.encoder.factor<Element>(weights.operands[code], range.first + term);
      }
      return factors;
    }
  }
  const Weights<Element, 1> weights(job, row, x_byte / sizeof(Element) + vector * kCount, range);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Origin& origin = weights.origins[i];
    if (!origin.exists()) continue;
    factors.values[i] = job.encoder.factor<Element>(weights.operands[i], origin.term + w_chunk);
  }
  return factors;
}

/// A block encodes one chunk of 32 filters at a time, which reads whole sectors in any layout.
template <class Element>
__global__ void __launch_bounds__(kPackThreads)
    pack_chunks(const __grid_constant__ Job job, std::int64_t count) {
  constexpr int kFilters = kPackThreads / kVectorsPerChunk;
  const Geometry& geometry = job.geometry;
  const Schedule& schedule = job.schedule;
  const std::int64_t bands = ceil_div(geometry.filters, kFilters);
  for (std::int64_t index = blockIdx.x; index < count; index += gridDim.x) {
    const auto chunk = static_cast<int>(index % job.chunks_per_filter);
    const std::int64_t band = index / job.chunks_per_filter;
    const std::int64_t group = band / bands;
    const std::int64_t filter = band % bands * kFilters + threadIdx.x / kVectorsPerChunk;
    if (filter >= geometry.filters) continue;

    const auto [tap, in_tap] = job.chunks_per_tap.divide(chunk);
    const auto [tap_row, tap_column] = schedule.taps_per_row.divide(tap);
    int index_of_phase = schedule.phase_count - 1;
    while (schedule.phases[index_of_phase].w_begin > in_tap * kChunkBytes) --index_of_phase;
    const Phase& phase = schedule.phases[index_of_phase];
    const auto [x_chunk, w_chunk] = job.w_chunks.divide(in_tap - phase.w_begin / kChunkBytes);

    const std::int64_t row = geometry.offset(geometry.w.group, group) + geometry.w.origin +
                             filter * geometry.w.filter + tap_row * geometry.w.row +
                             tap_column * geometry.w.column;
    const int vector = threadIdx.x % kVectorsPerChunk;
    auto factors =
        encode_vector<Element>(job, row, phase.x_begin + x_chunk * schedule.x_chunk_bytes, w_chunk,
                               vector, job.ranges[index_of_phase]);
    const std::int64_t to = (group * geometry.filters + filter) * job.chunks_per_filter + chunk;
    reinterpret_cast<decltype(factors)*>(job.packed)[to * kVectorsPerChunk + vector] = factors;
  }
}

/// The same for look-ups, if `has_code_vectors`. A thread takes 16 codes through all the phases.
__global__ void __launch_bounds__(kPackThreads)
    pack_code_vectors(const __grid_constant__ Job job, std::int64_t count, int vectors_per_row) {
  take_turn_in_stream();
  const Geometry& geometry = job.geometry;
  const std::int64_t index = std::int64_t{blockIdx.x} * kPackThreads + threadIdx.x;
  if (index >= count) return;
  const std::int64_t row = index / vectors_per_row;
  const auto vector = static_cast<int>(index - row * vectors_per_row);
  const std::int64_t group = row / geometry.filters;
  const auto* from = static_cast<const std::uint8_t*>(job.w) +
                     geometry.offset(geometry.w.group, group) +
                     (row - group * geometry.filters) * geometry.w.filter + vector * kVectorBytes;
  // The row's last chunk is filled with factors of zero.
  const int left = static_cast<int>(geometry.channels) - vector * kVectorBytes;
  Vector<std::uint8_t, kVectorBytes> codes;
  if (left >= kVectorBytes) {
    codes = *reinterpret_cast<const decltype(codes)*>(from);
  } else {
#pragma unroll
    for (int at = 0; at < kVectorBytes; ++at) codes.values[at] = at < left ? from[at] : 0;
  }

  for (int phase = 0; phase < job.schedule.phase_count; ++phase) {
    // A phase's terms may lie in two of the tables of four.
    const TermRange& range = job.ranges[phase];
    const auto* table =
        static_cast<const std::uint32_t*>(job.encoder.factors) + range.first / 4 * kByteCodes;
    const bool straddles = range.first % 4 + range.count > 4;
    const auto factors = [&](int at) {
      const std::uint8_t code = codes.values[at];
      return __funnelshift_r(__ldg(table + code), straddles ? __ldg(table + kByteCodes + code) : 0,
                             range.first % 4 * 8) &
             (at < left ? ~0U >> 8 * (kTermsPerLookUp - range.count) : 0);
    };
    auto* to = reinterpret_cast<uint4*>(job.packed + row * job.chunks_per_filter * kChunkBytes +
                                        job.schedule.phases[phase].w_begin) +
               vector / 2 * kVectorsPerChunk + vector % 2;
#pragma unroll
    for (int step = 0; step < kStepsPerChunk; ++step) {
      to[2 * step] = {factors(step), factors(step + 4), factors(step + 8), factors(step + 12)};
    }
  }
}

/// `lanes` neighbouring threads share a filter.
template <class Sum>
__global__ void __launch_bounds__(kPackThreads)
    sum_constants(Geometry geometry, Encoder encoder, const void* w, const std::int64_t* w_only,
                  int lanes, Sum* sums) {
  __shared__ Sum table[kByteCodes];
  for (int code = threadIdx.x; code < kByteCodes; code += kPackThreads) table[code] = w_only[code];
  __syncthreads();  // Every warp reads all of the table.
  take_turn_in_stream();
  // Threads past the last filter repeat it, so that whole warps reach the shuffles.
  const std::int64_t own =
      (std::int64_t{blockIdx.x} * kPackThreads + threadIdx.x) >> (__ffs(lanes) - 1);
  const std::int64_t index = min(own, geometry.groups() * geometry.filters - 1);
  const int lane = threadIdx.x & (lanes - 1);
  const std::int64_t filter = geometry.offset(geometry.w.group, index / geometry.filters) +
                              geometry.w.origin + index % geometry.filters * geometry.w.filter;
  Sum sum = 0;
  for (std::int64_t row = 0; row < geometry.rows.taps; ++row) {
    for (std::int64_t column = 0; column < geometry.columns.taps; ++column) {
      const std::int64_t tap = filter + row * geometry.w.row + column * geometry.w.column;
      const auto* codes = static_cast<const std::uint8_t*>(w) + tap;
      const bool has_vectors = !encoder.needs_decoding() && geometry.w.channel == 1 &&
                               reinterpret_cast<std::uintptr_t>(codes) % kVectorBytes == 0;
      const std::int64_t vectors = has_vectors ? geometry.channels / kVectorBytes : 0;
#pragma unroll 4
      for (std::int64_t at = lane; at < vectors; at += lanes) {
        const auto vector = reinterpret_cast<const Vector<std::uint8_t, kVectorBytes>*>(codes)[at];
        for (const std::uint8_t code : vector.values) sum += table[code];
      }
      for (std::int64_t channel = vectors * kVectorBytes + lane; channel < geometry.channels;
           channel += lanes) {
        const std::uint32_t code =
            load_operand<std::uint8_t>(encoder, w, tap + channel * geometry.w.channel);
        sum += code < kByteCodes ? table[code] : static_cast<Sum>(w_only[code]);
      }
    }
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  if (lane == 0 && index == own) {
    sums[index + index / geometry.filters * (geometry.filters % 2)] = sum;
  }
}

}  // namespace

void pack_w(const Packing& packing) {
  const Geometry& geometry = packing.geometry;
  const RowFormat& format = packing.format;
  if (packs_w_like_x(geometry, packing.scheme, format)) return pack_w_like_x(packing);
  const int element_bytes = packing.scheme.element_bytes;
  // Sliding changes the order of the sum, but not the rows.
  const Schedule schedule = row_format(geometry, packing.scheme, format.spans_window).schedule;
  Job job{packing.from.data,
          packing.to,
          packing.encoder(packing.scheme.w),
          geometry,
          schedule,
          {},
          packing.scheme.looks_up(),
          format.spans_window ? static_cast<int>(geometry.columns.taps) : 1,
          FastDivisor(format.position_bytes / element_bytes),
          FastDivisor(format.term_elements),
          FastDivisor(format.w_bytes / kChunkBytes),
          FastDivisor(schedule.w_chunks),

          format.taps * (format.w_bytes / kChunkBytes)};
  std::ranges::copy(packing.scheme.phases, job.ranges);
  if (has_code_vectors(geometry, packing.scheme, alignment_of(packing.from.data))) {
    const int per_row =
        round_up(static_cast<int>(geometry.channels), schedule.x_chunk_bytes) / kVectorBytes;
    const std::int64_t vectors = geometry.groups() * geometry.filters * per_row;
    return launch(pack_code_vectors,
                  {"pack w", packing.stream, ceil_div(vectors, kPackThreads), kPackThreads}, job,
                  vectors, per_row);
  }
  const std::int64_t count = geometry.groups() * job.chunks_per_filter *
                             ceil_div(geometry.filters, kPackThreads / kVectorsPerChunk);
  with_unsigned(element_bytes, [&]<class Element>(Element) {
    launch(pack_chunks<Element>,
           {"pack w", packing.stream, std::min(count, kMaxBlocks), kPackThreads}, job, count);
  });
}

void sum_filter_constants(const Packing& packing, const std::int64_t* w_only) {
  const Geometry& geometry = packing.geometry;
  const int lanes = lanes_per_filter(geometry);
  const auto run = [&]<class Sum>(Sum) {
    launch(sum_constants<Sum>,
           {"filter constants", packing.stream,
            ceil_div(geometry.groups() * geometry.filters * lanes, kPackThreads), kPackThreads},
           geometry, packing.encoder(packing.scheme.w), packing.from.data, w_only, lanes,
           reinterpret_cast<Sum*>(packing.to));
  };
  packing.scheme.has_wide_sums() ? run(std::uint64_t{}) : run(std::uint32_t{});
}

}  // namespace anymul::gpu
