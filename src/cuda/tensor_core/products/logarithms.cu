// A product is one operand's bit pattern plus the other's fraction, times what is left of that
// other: its sign and its power of two. The multiplication is exact, and comes free with the sum.
#include "cuda/tensor_core/products/tile.cuh"
#include "cuda/tensor_core/shared/mma.cuh"

namespace anymul::gpu::products {
namespace {

template <MathKind kKind>
constexpr std::uint32_t kFractions = element_bytes(kKind) == 2 ? 0x007f007f : 0x007fffff;

/// Two pipelines can add integers, each at half the rate at which instructions issue. The compiler
/// gives every sum of two numbers to the one that multiplies, so sums `of_three` keep the other
/// busy.
struct Adder {
  std::uint32_t zero;

  __device__ __forceinline__ std::uint32_t operator()(std::uint32_t a, std::uint32_t b,
                                                      bool of_three) const {
    if (!of_three) return a + b;
    std::uint32_t sum = 0;
    asm("{\n"
        ".reg .u32 both;\n"
        "add.u32 both, %1, %2;\n"
        "add.u32 %0, both, %3;\n"
        "}"
        : "=r"(sum)
        : "r"(a), "r"(b), "r"(zero));
    return sum;
  }
};

/// An instruction adds up the products of 16 pixels with one filter. Its second operand has that
/// filter's powers in their column, and zeros in the other seven.
template <MathKind kKind>
struct TensorCoreWarp : WarpTile<kBlockFilters> {
  Adder add;

  explicit __device__ TensorCoreWarp(const Work& work) : add{work.zero} {}

  __device__ __forceinline__ void multiply(float (&sums)[kSums], std::uint32_t stage) const {
    // Any order of the depth will do if both operands share it. A vector serves two steps.
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const int vector = lane_index() % 4 * 2 + half;
      Words x[kRows];
      load_x(stage, vector, x);
#pragma unroll 2
      for (int column = 0; column < 8; ++column) {
        const std::uint32_t kept = lane_index() / 4 == column ? ~kFractions<kKind> : 0;
#pragma unroll
        for (int run = 0; run < kFilters / 8; ++run) {
          const Words w = load_words(stage, kTilePixels + filter + 8 * run + column, vector);
          add_step(sums, run, x, w, 0, kept);
          add_step(sums, run, x, w, 2, kept);
        }
      }
    }
  }

 private:
  __device__ __forceinline__ void add_step(float (&sums)[kSums], int run, const Words (&x)[kRows],
                                           const Words& w, int word, std::uint32_t kept) const {
    const Fragment powers{w.values[word] & kept, 0, w.values[word + 1] & kept};
    const auto added = [&](int row, int at) {
      return add(x[row].values[at], w.values[at] & kFractions<kKind>, row % 3 == 0);
    };
#pragma unroll
    for (int row = 0; row < kRows; row += 2) {
      const Fragment patterns{added(row, word), added(row + 1, word), added(row, word + 1),
                              added(row + 1, word + 1)};
      mma<Math<kKind>::kInstruction, false>(&sums[pair_at(row, run)], patterns, powers, 0);
    }
  }
};

/// A lane has fewer pixels than filters, so it is x that is taken apart.
struct OrdinaryWarp : WarpTile<kTileFilters> {
  static constexpr int kAtOnce = 8;

  Adder add;

  explicit __device__ OrdinaryWarp(const Work& work) : add{work.zero} {}

  __device__ __forceinline__ void multiply(float (&sums)[kSums], std::uint32_t stage) const {
    constexpr std::uint32_t kFraction = kFractions<MathKind::added_f32>;
#pragma unroll 1
    for (int vector = 0; vector < kVectors; ++vector) {
      Words x[kRows];
      load_x(stage, vector, x);
#pragma unroll
      for (int first = 0; first < kFilters / 4; first += kAtOnce) {
        Words w[kAtOnce];
#pragma unroll
        for (int own = first; own < first + kAtOnce; ++own) {
          w[own - first] =
              load_words(stage, kTilePixels + own / 2 * 8 + lane_index() % 4 * 2 + own % 2, vector);
        }
#pragma unroll
        for (int at = 0; at < 4 * kRows; ++at) {
          const std::uint32_t word = x[at % kRows].values[at / kRows];
#pragma unroll
          for (int own = first; own < first + kAtOnce; ++own) {
            const std::uint32_t added =
                add(w[own - first].values[at / kRows], word & kFraction, own % kAtOnce != 0);
            float& sum = sums[pair_at(at % kRows, own / 2) + own % 2];
            sum = fmaf(__uint_as_float(added), __uint_as_float(word & ~kFraction), sum);
          }
        }
      }
    }
  }
};

}  // namespace

void add_logarithms(MathKind math, const Work& work, Stream stream) {
  using enum MathKind;
  constexpr std::string_view kName = "logarithmic";
  if (math == added_bf16) {
    run_tiles<added_bf16, TensorCoreWarp<added_bf16>>(kName, work, stream);
  } else if (math == added_tf32) {
    run_tiles<added_tf32, TensorCoreWarp<added_tf32>>(kName, work, stream);
  } else {
    run_tiles<added_f32, OrdinaryWarp>(kName, work, stream);
  }
}

}  // namespace anymul::gpu::products
