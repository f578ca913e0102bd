// For each weight, the block expands the table into `rows[x's fraction][filter]`, with the weight's
// sign and power of two multiplied in. One 16-byte load then gives a pixel's products with four
// filters, but for the power of two of x.
#include "cuda/cuda_core/float_lookup/kernel.hpp"

#include "cuda/common/launch.cuh"
#include "cuda/tensor_core/shared/block.cuh"
#include "cuda/tensor_core/shared/math.cuh"

namespace anymul::gpu::float_lookup {
namespace {

using Quad = Vector<float, 4>;
using Words = Vector<std::uint32_t, 4>;

constexpr int kRuns = kTileFilters / 4;
constexpr int kTableQuads = kTableFractions / 4;

struct Shared {
  Quad rows[2][kTableFractions * kRuns];
  Quad table[kTableFractions * kTableQuads];
};
static_assert(sizeof(Shared) == kSharedBytes);

/// An index would move the words out of their registers.
__device__ __forceinline__ std::uint32_t take_first(Words& words) {
  const std::uint32_t first = words.values[0];
  for (int next = 1; next < 4; ++next) words.values[next - 1] = words.values[next];
  return first;
}

/// One of the two bf16 in a word.
struct Operand {
  unsigned fraction;
  float power;

  __device__ __forceinline__ Operand(std::uint32_t word, int half) {
    const std::uint32_t bits = half == 0 ? word << 16 : word;
    fraction = bits >> 16 & (kTableFractions - 1);
    power = __uint_as_float(bits & 0xff800000U);
  }
};

/// Each lane gives its own filter's `word`, and takes four fractions by four filters. The eight
/// lanes that are served together differ in both, so that neither their loads nor their stores meet
/// in a bank.
__device__ __forceinline__ void expand(Shared& shared, std::uint32_t word) {
  static_assert(kThreads == 2 * kTableQuads * kRuns);
  const int half = threadIdx.x / (kThreads / 2);
  const unsigned run = threadIdx.x % kRuns;
  const unsigned quad = (threadIdx.x / kRuns + run) % kTableQuads;
  Quad rows[4];
#pragma unroll
  for (int filter = 0; filter < 4; ++filter) {
    const Operand w(__shfl_sync(kWholeWarp, word, 4 * run + filter), half);
    const Quad products = shared.table[w.fraction * kTableQuads + quad];
    for (int i = 0; i < 4; ++i) rows[i].values[filter] = products.values[i] * w.power;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) shared.rows[half][(4 * quad + i) * kRuns + run] = rows[i];
}

/// Those eight lanes take the runs of filters in different orders, for the same reason.
__device__ __forceinline__ unsigned run_of_turn(int turn) { return turn ^ threadIdx.x % kRuns; }

__device__ __forceinline__ void look_up(const Shared& shared, std::uint32_t word,
                                        Quad (&sums)[kRuns]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Operand x(word, half);
    unsigned first = (x.fraction * kRuns + run_of_turn(0)) * sizeof(Quad);
    // Keeps the compiler from holding a part of each turn's address throughout.
    asm("" : "+r"(first));
    const auto* rows = reinterpret_cast<const std::byte*>(shared.rows[half]);
#pragma unroll
    for (int turn = 0; turn < kRuns; ++turn) {
      const Quad products =
          *reinterpret_cast<const Quad*>(rows + (first ^ turn * unsigned{sizeof(Quad)}));
      for (int i = 0; i < 4; ++i) {
        sums[turn].values[i] = fmaf(products.values[i], x.power, sums[turn].values[i]);
      }
    }
  }
}

__device__ __forceinline__ int own_pixel(const Tile& tile, int index) {
  return tile.pixel + index * kThreads + static_cast<int>(threadIdx.x);
}

/// Its offset in the packed x, which holds the padding too. Pixels past the end repeat the last.
__device__ __forceinline__ unsigned window_of(const Work& work, const Tile& tile, int index) {
  const ActivationRows& x = work.x;
  const int pixel = min(own_pixel(tile, index), work.piece.pixels - 1);
  if (x.flat) return tile.group * x.group + pixel * x.column;
  const Piece::Position at = work.piece.position(pixel);
  return tile.group * x.group + at.image * x.image + at.row * x.rows.stride * x.row +
         at.column * x.columns.stride * x.column;
}

/// The pixels that fill up the last block are stored too, since the next pass reads them.
__device__ __forceinline__ void store(const Work& work, const Tile& tile, int pixel,
                                      Quad (&sums)[kRuns]) {
  if (pixel >= round_up(work.piece.pixels, kBlockPixels)) return;
  const Block<float> block{nullptr, tile.group, pixel, tile.filter};
  Quad* const to = block.partial_sums(work, tile.split);
#pragma unroll
  for (int turn = 0; turn < kRuns; ++turn) {
    end_phase<MathKind::table_bf16>(sums[turn].values, work.schedule.phases[0]);
    to[block.index(pixel % kBlockPixels, 4 * run_of_turn(turn)) / 4] = sums[turn];
  }
}

__global__ void __launch_bounds__(kThreads, 1) look_up_floats(const __grid_constant__ Work work) {
  extern __shared__ Quad memory[];
  Shared& shared = reinterpret_cast<Shared&>(memory);
  for (int at = threadIdx.x; at < kTableFractions * kTableQuads; at += kThreads) {
    shared.table[at] = reinterpret_cast<const Quad*>(work.originals.core.table)[at];
  }
  take_turn_in_stream();

  const Tile tile = work.tiling.tile(static_cast<int>(blockIdx.x), 0);
  const Phase& phase = work.schedule.phases[0];
  const unsigned windows[kThreadPixels] = {window_of(work, tile, 0), window_of(work, tile, 1)};
  const std::byte* const filter = work.w.data + tile.group * work.w.group +
                                  min(tile.filter + lane_index(), work.filters - 1) * work.w.filter;
  Quad sums[kThreadPixels][kRuns] = {};

  const Share share(work, phase, tile.split);
  for (int chunk = share.first; chunk < share.first + share.count; ++chunk) {
    const ChunkPlace place(work, phase, chunk);
    const std::byte* const inputs =
        work.x.data + place.down * work.x.row + place.across * work.x.column + place.x_byte;
    const std::byte* const weights = filter + place.tap * work.w.tap + place.w_byte;
    const int bytes = min(work.x.bytes - place.x_byte, kChunkBytes);
#pragma unroll 1
    for (int byte = 0; byte < bytes; byte += kVectorBytes) {
      const auto load = [&](const std::byte* row) {
        return *reinterpret_cast<const Words*>(row + byte);
      };
      Words x[kThreadPixels];

      for (int i = 0; i < kThreadPixels; ++i) x[i] = load(inputs + windows[i]);
      Words w = load(weights);
#pragma unroll 1
      for (int word = 0; word < 4; ++word) {
        __syncthreads();  // All are done with the rows before, and the table is in place.
        expand(shared, take_first(w));
        __syncthreads();
        for (int i = 0; i < kThreadPixels; ++i) look_up(shared, take_first(x[i]), sums[i]);
      }
    }
  }
  const Tile again = tile_again(work);
  for (int i = 0; i < kThreadPixels; ++i) store(work, again, own_pixel(again, i), sums[i]);
}

}  // namespace

void run(const Work& work, Stream stream) {
  launch(look_up_floats,
         {"float look-ups", stream, work.tiling.count, kThreads, kSharedBytes, kSharedBytes}, work);
}

}  // namespace anymul::gpu::float_lookup
