// The look-up kernel: 64 products per multiprocessor and clock, whatever the codes are.
//
// Looking up T[x][w] product by product loses most of shared memory's bandwidth to bank conflicts.
// So for each step a team first expands the table for its own weights,
//
//     rows[x][k][n] = T(x, w[k][n])    for 8 channels k and 8 filters n,
//
// after which one 16-byte load gives a pixel's products with all eight filters. The bank depends on
// k alone, and eight neighbouring lanes take the channels in different orders, so no loads
// conflict.
#include <algorithm>
#include <cstdint>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/lookup/kernels.hpp"
#include "cuda/cuda_core/shared/digits.cuh"

namespace anymul::gpu::lookup {
namespace {

constexpr int kSlotBytes = sizeof(uint4);  // the eight filters of one code and channel
constexpr int kTeamBytes = kChunk * kSlotBytes;
/// The teams' rows interleave. That makes the code the second byte of an address.
constexpr int kPitch = kTeams * kTeamBytes;
static_assert(kPitch == 256 && kRowBytes == kByteCodes * kPitch);

/// Distances in the packed codes, in chunks.
struct CodeStrides {
  unsigned group, chunk, image, row, column, row_tap, column_tap;
};

struct Parameters {
  Sweep sweep;
  CodeStrides codes;
  FastDivisor rows, columns, row_taps, column_taps, filter_tiles, pixel_tiles, splits;
  unsigned pixels, steps, steps_per_split, tiles;
  std::int64_t filters, first_group;
};

struct Tile {
  unsigned filter_tile, first_pixel, split, group;

  __device__ static Tile at(const Parameters& p, unsigned index) {
    Digits digits(index);
    return {digits.take(p.filter_tiles), digits.take(p.pixel_tiles) * p.sweep.tile_pixels,
            digits.take(p.splits), digits.rest()};
  }
};

/// The sums of eight filters, which arrive as pairs of 16-bit entries.
class PairSums {
 public:
  __device__ void add(const uint4& a, const uint4& b) {
    add(0, a.x, b.x);
    add(1, a.y, b.y);
    add(2, a.z, b.z);
    add(3, a.w, b.w);
  }

  __device__ std::uint32_t operator[](int filter) const {
    const std::uint32_t high = high_[filter / 2];
    return filter % 2 == 1 ? high : whole_[filter / 2] - (high << 16);
  }

 private:
  // Whole words wrap around. The sum of their upper halves is what recovers the lower ones.
  __device__ void add(int pair, std::uint32_t a, std::uint32_t b) {
    constexpr unsigned kUpperHalf = 0x0100;
    whole_[pair] += a + b;
    high_[pair] = __dp2a_lo(a, kUpperHalf, __dp2a_lo(b, kUpperHalf, high_[pair]));
  }

  std::uint32_t whole_[kTileFilters / 2] = {};
  std::uint32_t high_[kTileFilters / 2] = {};
};

/// The same for entries that are bf16.
class FloatSums {
 public:
  __device__ void add(const uint4& a, const uint4& b) {
    for (const uint4& entries : {a, b}) {
      const std::uint32_t pairs[]{entries.x, entries.y, entries.z, entries.w};
#pragma unroll
      for (int pair = 0; pair < kTileFilters / 2; ++pair) {
        sums_[2 * pair] += __uint_as_float(pairs[pair] << 16);
        sums_[2 * pair + 1] += __uint_as_float(pairs[pair] & 0xffff0000U);
      }
    }
  }

  __device__ std::uint32_t operator[](int filter) const { return __float_as_uint(sums_[filter]); }

 private:
  float sums_[kTileFilters] = {};
};

/// One thread's view of its team's expanded rows.
class Rows {
 public:
  __device__ Rows(std::byte* memory, unsigned team) : memory_(memory), team_(team) {}

  /// The channel that this thread expands, and the first that it looks up.
  __device__ static unsigned channel() { return threadIdx.x % kChunk; }

  /// `weights` are the table's rows for this thread's channel. It transposes eight codes of each.
  /// The team must wait for each other between this and `look_up`.
  __device__ void expand(const uint2* table, const uint4& weights) const {
    const std::uint32_t pairs[] = {weights.x, weights.y, weights.z, weights.w};
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      // Neighbouring lanes read different rows, so they take codes that lie in different banks.
      const unsigned part = threadIdx.x % kTeamThreads / kChunk;
      const unsigned quad = (part ^ channel()) * 2 + (part % 2 ^ half);
      uint2 entries[kTileFilters];
#pragma unroll
      for (int n = 0; n < kTileFilters; ++n) {
        const unsigned row = n % 2 == 0 ? pairs[n / 2] & 0xffff : pairs[n / 2] >> 16;
        entries[n] = table[row * (kByteCodes / 4) + quad];
      }
      // The team must be done with the old rows, but the loads above need not wait for that.
      if (half == 0) wait_for_team();
#pragma unroll
      for (int code = 0; code < 4; ++code) {
        const auto word = [&](int n) { return code < 2 ? entries[n].x : entries[n].y; };
        const auto pair = [&](int n) {
          return __byte_perm(word(n), word(n + 1), code % 2 == 0 ? 0x5410 : 0x7632);
        };
        *reinterpret_cast<uint4*>(memory_ + (quad * 4 + code) * kPitch + slot(0)) = {
            pair(0), pair(2), pair(4), pair(6)};
      }
    }
  }

  /// Barrier 0 is the whole block's.
  __device__ void wait_for_team() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + team_), "n"(kTeamThreads) : "memory");
  }

  /// Adds the products of one pixel's eight codes.
  template <class FilterSums>
  __device__ void look_up(const uint2& codes, FilterSums& sums) const {
    // Unrolled, this loop would put more loads in flight than there are registers for.
#pragma unroll 1
    for (unsigned half = 0; half <= 0x4444; half += 0x4444) {
      const std::uint32_t turned = __byte_perm(codes.x, codes.y, turns_ ^ half);
      const auto products = [&](int i) {
        const std::uint32_t address =
            __byte_perm(turned, slots_[i / 2] ^ (half & 0x4040), 0x7704 + i % 2 + (i << 4));
        return *reinterpret_cast<const uint4*>(memory_ + address);
      };
      sums.add(products(0), products(1));
      sums.add(products(2), products(3));
    }
  }

 private:
  __device__ unsigned slot(int turn) const {
    return team_ * kTeamBytes + (turn ^ channel()) * kSlotBytes;
  }

  std::byte* memory_;
  unsigned team_;
  // The first four turns: a nibble for each channel, and a byte for each slot. The other four
  // differ in one bit.
  std::uint32_t turns_ = 0x3210 ^ channel() * 0x1111;
  std::uint32_t slots_[2] = {slot(0) | slot(1) << 8, slot(2) | slot(3) << 8};
};

/// An output position, counted from the piece's first.
__device__ Pixel locate(const Parameters& p, unsigned group, unsigned pixel) {
  Digits digits(pixel);
  const unsigned column = digits.take(p.columns);
  const unsigned row = digits.take(p.rows);
  return {group, digits.rest(), row, column};
}

template <class FilterSums>
__device__ void store(const Parameters& p, const Tile& tile, unsigned pixel,
                      const FilterSums& sums) {
  const Sums& to = p.sweep.sums;
  const Pixel at = locate(p, tile.group, pixel);
  const std::int64_t filter = std::int64_t{tile.filter_tile} * kTileFilters;
  std::uint32_t* out = to.data + tile.split * to.split_stride +
                       at.group * to.strides.group.along[0] + at.image * to.strides.image +
                       at.row * to.strides.row + at.column * to.strides.column +
                       filter * to.strides.channel;
  const auto sum = [&](int n) { return sums[n] + to.addend; };
  if (to.strides.channel == 1 && filter + kTileFilters <= p.filters &&
      reinterpret_cast<std::uintptr_t>(out) % sizeof(uint4) == 0) {
    reinterpret_cast<uint4*>(out)[0] = {sum(0), sum(1), sum(2), sum(3)};
    reinterpret_cast<uint4*>(out)[1] = {sum(4), sum(5), sum(6), sum(7)};
    return;
  }
#pragma unroll
  for (int n = 0; n < kTileFilters; ++n) {
    if (filter + n < p.filters) out[n * to.strides.channel] = sum(n);
  }
}

template <class FilterSums>
__device__ __forceinline__ void run_tile(const Parameters& p, const Tile& tile, const uint2* table,
                                         const Rows& rows, unsigned warp_start) {
  const unsigned first = tile.first_pixel + threadIdx.x % kTeamThreads;
  const unsigned end = min(tile.first_pixel + p.sweep.tile_pixels, p.pixels);
  // Whole warps skip the pixels that they do not have.
  const auto left = static_cast<int>(end - tile.first_pixel - warp_start);
  unsigned positions[kThreadPixels];
#pragma unroll
  for (int i = 0; i < kThreadPixels; ++i) {
    const Pixel at = locate(p, tile.group, min(first + i * kTeamThreads, end - 1));
    positions[i] = at.group * p.codes.group + at.image * p.codes.image + at.row * p.codes.row +
                   at.column * p.codes.column;
  }

  unsigned step = tile.split * p.steps_per_split;
  const unsigned last = min(step + p.steps_per_split, p.steps);
  const uint4* weights =
      reinterpret_cast<const uint4*>(p.sweep.weights) + Rows::channel() +
      (((p.first_group + tile.group) * p.filter_tiles.value() + tile.filter_tile) * p.steps +
       step) *
          kChunk;
  uint4 step_weights = __ldg(weights);
  FilterSums sums[kThreadPixels];
  for (; step < last; ++step) {
    rows.expand(table, step_weights);
    Digits digits(step);
    unsigned offset = digits.take(p.column_taps) * p.codes.column_tap;
    offset += digits.take(p.row_taps) * p.codes.row_tap;
    offset += digits.rest() * p.codes.chunk;
    uint2 step_codes[kThreadPixels];
#pragma unroll
    for (int i = 0; i < kThreadPixels; ++i) {
      step_codes[i] =
          __ldg(reinterpret_cast<const uint2*>(p.sweep.codes) + (offset + positions[i]));
    }
    weights += kChunk;
    if (step + 1 < last) step_weights = __ldg(weights);
    // Each thread looks up in rows that others have expanded.
    rows.wait_for_team();
#pragma unroll
    for (int i = 0; i < kThreadPixels; ++i) {
      if (i == 0 || i * kTeamThreads < left) rows.look_up(step_codes[i], sums[i]);
    }
  }

#pragma unroll 1
  for (unsigned pixel = first; pixel < end; pixel += kTeamThreads) {
    store(p, tile, pixel, sums[0]);
#pragma unroll
    for (int i = 1; i < kThreadPixels; ++i) sums[i - 1] = sums[i];
  }
}

/// While one team expands its rows, the other keeps shared memory busy.
template <class FilterSums, bool kPlaneInSharedMemory>
__global__ void __launch_bounds__(kTeams* kTeamThreads, 1)
    lookup_tiles(const __grid_constant__ Parameters p) {
  extern __shared__ uint4 shared[];
  const auto* plane = reinterpret_cast<const uint4*>(p.sweep.plane);
  if constexpr (kPlaneInSharedMemory) {
    uint4* copy = shared + kRowBytes / sizeof(uint4);
#pragma unroll 8
    for (unsigned i = threadIdx.x; i < kPlaneBytes / sizeof(uint4); i += kTeams * kTeamThreads) {
      copy[i] = __ldg(plane + i);
    }
    // Both teams read the whole table.
    __syncthreads();
    plane = copy;
  }
  take_turn_in_stream();

  // The shuffle shows the compiler what a whole warp shares, which then takes no thread's
  // registers.
  const unsigned warp_start = __shfl_sync(~0U, threadIdx.x, 0);
  const unsigned team = warp_start / kTeamThreads;
  const Rows rows(reinterpret_cast<std::byte*>(shared), team);
  for (unsigned index = team * gridDim.x + blockIdx.x; index < p.tiles;
       index += kTeams * gridDim.x) {
    run_tile<FilterSums>(p, Tile::at(p, index), reinterpret_cast<const uint2*>(plane), rows,
                         warp_start % kTeamThreads);
  }
}

}  // namespace

void run_tiles(const Layout& layout, const Piece& piece, std::int64_t filters, const Sweep& sweep,
               Stream stream) {
  const Packing& packing = layout.packing;
  const CodeShape shape = packing.shape(piece);
  Parameters p{};
  p.sweep = sweep;
  p.codes.group = shape.chunks * shape.positions();
  p.codes.chunk = shape.positions();
  p.codes.image = shape.rows * shape.columns;
  p.codes.row = packing.rows.stride * shape.columns;
  p.codes.column = packing.columns.stride;
  p.codes.row_tap = packing.rows.dilation * shape.columns;
  p.codes.column_tap = packing.columns.dilation;
  p.pixels = piece.pixels();
  p.rows = FastDivisor(piece.rows);
  p.columns = FastDivisor(piece.columns);
  p.row_taps = FastDivisor(packing.rows.taps);
  p.column_taps = FastDivisor(packing.columns.taps);
  p.steps = packing.steps();
  p.splits = FastDivisor(layout.splits);
  p.steps_per_split = ceil_div(p.steps, layout.splits);
  p.filter_tiles = FastDivisor(ceil_div(filters, kTileFilters));
  p.pixel_tiles = FastDivisor(ceil_div(p.pixels, sweep.tile_pixels));
  p.filters = filters;
  p.first_group = piece.first.group;
  p.tiles = piece.groups * layout.splits * p.pixel_tiles.value() * p.filter_tiles.value();

  const bool copied = sweep.plane_in_shared_memory;
  const unsigned blocks = std::min<unsigned>(p.tiles, sweep.processors);
  const std::size_t shared_bytes = kRowBytes + (copied ? kPlaneBytes : 0);
  auto* kernel = copied ? lookup_tiles<PairSums, true> : lookup_tiles<PairSums, false>;
  if (layout.adds_floats)
    kernel = copied ? lookup_tiles<FloatSums, true> : lookup_tiles<FloatSums, false>;
  launch(kernel,
         {"the look-up kernel", stream, blocks, kTeams * kTeamThreads, shared_bytes, shared_bytes},
         p);
}

}  // namespace anymul::gpu::lookup
