// The truncated float multiplier, for significands too wide to lift. A product is the exact one
// less the dropped bits, which a fused multiply-add rounds once. The dropped bits are a dot product
// of 16 bytes from each operand, so one matrix instruction gives them for 128 products.
#include "cuda/tensor_core/products/dropped_bits.hpp"
#include "cuda/tensor_core/products/tile.cuh"

namespace anymul::gpu::products {
namespace {

constexpr std::uint32_t kSignAndExponent = 0xff800000U;

/// The dot products of two rows of x with two filters, each added to the bits of `start`.
__device__ __forceinline__ void add_dot_products(float (&results)[4], const std::uint32_t (&x)[2],
                                                 std::uint32_t w, const std::uint32_t (&start)[4]) {
  std::uint32_t bits[4];
  asm("mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%7, %8, %9, %10};"
      : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
      : "r"(x[0]), "r"(x[1]), "r"(w), "r"(start[0]), "r"(start[1]), "r"(start[2]), "r"(start[3]));
  for (int at = 0; at < 4; ++at) results[at] = __uint_as_float(bits[at]);
}

class TruncatingWarp : public WarpTile<kBlockFilters> {
 public:
  explicit __device__ TruncatingWarp(const Work& work)
      : dropped_(work.originals.core.x_bits, work.originals.core.cut, lane_index() % 4) {
    // Copies that the compiler takes for equal are made anew for each instruction.
    for (int at = 0; at < 4; ++at)
      bases_[at] = __float_as_uint(dropped_.base()) + work.zero * (at + lane_index());
  }

  __device__ __forceinline__ void multiply(float (&sums)[kSums], std::uint32_t stage) const {
    const std::uint32_t x_rows = stage + (pixel + lane_index() / 4) * kChunkBytes;
    const std::uint32_t w_rows = stage + (kTilePixels + filter) * kChunkBytes;
#pragma unroll 2
    for (unsigned byte = 0; byte < kChunkBytes; byte += sizeof(float)) {
      const auto load = [&](std::uint32_t row_address, unsigned row_of_eight) {
        return load_shared(row_address + (byte ^ row_of_eight * kVectorBytes));
      };
      Filters filters[kFilters / 8];
#pragma unroll
      for (int run = 0; run < kFilters / 8; ++run) {
        const auto weight = [&](unsigned row) {
          return load(w_rows + (8 * run + row) * kChunkBytes, row);
        };
        filters[run].factors = dropped_.w_factors(weight(lane_index() / 4));
        for (int i = 0; i < 2; ++i) {
          const std::uint32_t w = weight(lane_index() % 4 * 2 + i);
          filters[run].powers[i] = __uint_as_float(w & kSignAndExponent);
          filters[run].significands[i] = __uint_as_float((w & ~kSignAndExponent) | 0x3f800000U);
        }
      }
#pragma unroll
      for (int row = 0; row < kRows; row += 2) {
        const auto x = [&](int own) {
          return load(x_rows + 8 * own * kChunkBytes, lane_index() / 4);
        };
        add_strip(sums, row, {x(row), x(row + 1)}, filters);
      }
    }
  }

 private:
  /// A lane's share of a run of eight.
  struct Filters {
    std::uint32_t factors;
    float powers[2];
    float significands[2];
  };

  __device__ __forceinline__ void add_strip(float (&sums)[kSums], int row,
                                            const std::uint32_t (&x)[2],
                                            const Filters (&filters)[kFilters / 8]) const {
    // The dot products are added to the bits of a float whose last place is worth one dropped unit.
    // That makes floats of them with no conversion.
    const float powers[2] = {__uint_as_float(x[0] & kSignAndExponent),
                             __uint_as_float(x[1] & kSignAndExponent)};
    const std::uint32_t factors[2] = {dropped_.x_factors(x[0]), dropped_.x_factors(x[1])};
#pragma unroll
    for (int run = 0; run < kFilters / 8; ++run) {
      const Filters& w = filters[run];
      float raised[4];
      add_dot_products(raised, factors, w.factors, bases_);
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const float lost = fmaf(raised[at], -powers[at / 2], dropped_.base() * powers[at / 2]);
        const float product = fmaf(__uint_as_float(x[at / 2]), w.significands[at % 2], lost);
        float& sum = sums[pair_at(row, run) + at];
        sum = fmaf(product, w.powers[at % 2], sum);
      }
    }
  }

  DroppedBits dropped_;
  std::uint32_t bases_[4];
};

}  // namespace

void multiply_truncated(const Work& work, Stream stream) {
  run_tiles<MathKind::truncated_f32, TruncatingWarp>("truncated", work, stream);
}

}  // namespace anymul::gpu::products
