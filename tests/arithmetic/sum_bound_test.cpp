// The error bounds of docs/numerics.md, against a model of tensor cores and of our main loops.
#include "measure/sum_bound.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/element.hpp"
#include "cuda/tensor_core/shared/work.hpp"
#include "multiplier/model.hpp"
#include "support/case.hpp"
#include "support/environment.hpp"

namespace anymul::test {
namespace {

constexpr double kUnit = 0x1p-24;

struct Product {
  double x = 0;
  double w = 0;
};

using Products = std::vector<Product>;

/// Toward zero, to a multiple of 2^exponent.
double cut(double value, int exponent) {
  return std::ldexp(std::trunc(std::ldexp(value, -exponent)), exponent);
}

double with_bits(double value, int bits) {
  return value == 0 ? 0 : cut(value, std::ilogb(value) + 1 - bits);
}

struct TensorCore {
  int compute_capability;
  std::size_t block_bytes;  ///< of each operand
  int aligned_bits;

  /// Adds `products` of operands of `type` to `sum`, block by block. fp32 stands for TF32.
  [[nodiscard]] double add(double sum, std::span<const Product> products, DType type) const {
    const auto exponent = [least = type == DType::f16 ? -14 : -126](double value) {
      return std::max(std::ilogb(value), least);
    };
    while (!products.empty()) {
      const auto block = products.first(std::min(products.size(), block_bytes / size_of(type)));
      products = products.subspan(block.size());
      int largest = sum == 0 ? -132 : std::ilogb(sum);
      for (const auto& [x, w] : block) {
        if (x * w != 0) largest = std::max(largest, exponent(x) + exponent(w));
      }
      sum = cut(sum, largest - aligned_bits);
      for (const auto& [x, w] : block) sum += cut(x * w, largest - aligned_bits);
      sum = with_bits(sum, 24);
    }
    return sum;
  }
};

constexpr TensorCore kAmpere{80, 16, 24};
constexpr TensorCore kAda{89, 16, 24};
constexpr TensorCore kHopper{90, 32, 25};

/// One output of a convolution whose window has `products.size() / channels` taps.
struct Sum {
  DType type;
  Products products;
  std::size_t channels = products.size();
  Options options;

  /// Each tap starts a new chunk, and so a new block.
  [[nodiscard]] std::vector<Products> chunks(DType instruction) const {
    std::vector<Products> all;
    for (std::size_t at = 0; at < products.size(); ++at) {
      if (at % channels % (gpu::kChunkBytes / size_of(instruction)) == 0) all.emplace_back();
      all.back().push_back(products[at]);
    }
    return all;
  }

  [[nodiscard]] double promised() const { return static_cast<double>(products.size() + 8); }

  [[nodiscard]] double bound(const TensorCore& core) const {
    const auto taps = static_cast<std::int64_t>(products.size() / channels);
    const auto spec = TensorSpec::dense(type, {1, static_cast<std::int64_t>(channels), taps, 1});
    return promised() + measure::extra_roundoffs(Problem::conv2d({spec, spec}, {}, options),
                                                 core.compute_capability);
  }
};

/// What a main loop makes of a product for one pass over a chunk.
using Pass = std::function<Product(Product)>;

std::vector<Pass> split_passes() {
  const auto high = [](double value) { return gpu::tf32_high_half(static_cast<float>(value)); };
  const auto low = [=](double value) { return with_bits(value - high(value), 11); };
  return {[=](Product p) {
            return Product{high(p.x), low(p.w)};
          },
          [=](Product p) {
            return Product{low(p.x), high(p.w)};
          },
          [=](Product p) {
            return Product{high(p.x), high(p.w)};
          }};
}

std::vector<Pass> lifted_passes(const FloatTerms& lifted) {
  const auto lift = [](double value, const std::vector<float>& factors) {
    const double power = std::copysign(std::ldexp(1, std::ilogb(value)), value);
    return power * factors[static_cast<std::size_t>((value / power - 1) * std::ssize(factors))];
  };
  std::vector<Pass> passes;
  for (const FloatTerm& term : lifted.terms) {
    passes.emplace_back([=](Product p) { return Product{lift(p.x, term.x), lift(p.w, term.w)}; });
  }
  return passes;
}

/// Split and lifted sums start each chunk from zero, and add the chunks in fp32.
double add_in_passes(const TensorCore& core, const Sum& sum, DType instruction,
                     const std::vector<Pass>& passes) {
  float total = 0;
  for (const Products& chunk : sum.chunks(instruction)) {
    double part = 0;
    for (const Pass& pass : passes) {
      Products changed(chunk.size());
      std::ranges::transform(chunk, changed.begin(), pass);
      part = core.add(part, changed, instruction);
    }
    total += static_cast<float>(part);
  }
  return total;
}

/// Terms that no mask makes are packed as further channels, each from a 16-byte boundary.
Sum with_terms_as_channels(const Sum& sum, DType instruction, const std::vector<Pass>& terms) {
  const std::size_t padded = round_up(sum.channels, gpu::kVectorBytes / size_of(instruction));
  Sum packed{instruction, {}, padded * terms.size()};
  for (std::size_t tap = 0; tap < sum.products.size(); tap += sum.channels) {
    for (const Pass& term : terms) {
      for (std::size_t at = 0; at < padded; ++at) {
        packed.products.push_back(at < sum.channels ? term(sum.products[tap + at]) : Product{});
      }
    }
  }
  return packed;
}

double add_lifted(const TensorCore& core, const Sum& sum, const FloatTerms& lifted) {
  const std::vector<Pass> terms = lifted_passes(lifted);
  const DType instruction = lifted.significant_bits <= 8 ? DType::bf16 : DType::f32;
  const bool is_masked = std::ssize(terms) <= gpu::kMaxMasks &&
                         std::ranges::all_of(lifted.terms, [](const FloatTerm& term) {
                           return term.x_mask >= 1U << 23;
                         });
  if (is_masked) return add_in_passes(core, sum, instruction, terms);
  return add_in_passes(core, with_terms_as_channels(sum, instruction, terms), instruction,
                       {std::identity()});
}

/// In units of u S.
double error_of(const TensorCore& core, const Sum& sum) {
  std::vector<Pass> terms{std::identity()};
  double result = 0;
  if (sum.options.multiplier.format() == OperandFormat::floating) {
    const FloatTerms& lifted = *sum.options.multiplier.model().float_terms();
    terms = lifted_passes(lifted);
    result = add_lifted(core, sum, lifted);
  } else if (sum.type == DType::f32 && sum.options.precision == Precision::strict) {
    result = add_in_passes(core, sum, DType::f32, split_passes());
  } else {
    for (const Products& chunk : sum.chunks(sum.type)) result = core.add(result, chunk, sum.type);
  }
  long double exact = 0;
  double magnitudes = 0;
  for (const Product& operands : sum.products) {
    double product = 0;
    for (const Pass& term : terms) product += term(operands).x * term(operands).w;
    exact += product;
    magnitudes += std::abs(product);
  }
  return static_cast<double>(std::abs(result - exact)) / (kUnit * magnitudes);
}

int operand_bits(const Sum& sum) { return sum.type == DType::bf16 ? 8 : 11; }

/// After `first`, products just below what alignment keeps, and one to a block just below 2 u.
Sum worst_case(const TensorCore& core, DType type, std::size_t count, std::size_t channels,
               Product first = {1, 1}) {
  Sum sum{type, {first}, channels};
  const std::size_t block = core.block_bytes / size_of(type);
  const double almost = 0x1p-12 * (1 - std::ldexp(1, -operand_bits(sum)));
  for (std::size_t at = 1; at < count; ++at) {
    const bool ends_block = (at % channels + 1) % block == 0 || (at + 1) % channels == 0;
    sum.products.push_back({almost, std::ldexp(1, ends_block ? -11 : 12 - core.aligned_bits)});
  }
  return sum;
}

/// Splitting loses the most of this operand: its low half is as large and as long as can be.
constexpr double kWorstToSplit = 1 + 0x1p-11 - 0x1p-23;

TEST(SumBound, AmpereAndAdaNeedTheirOwn) {
  for (const TensorCore& core : {kAmpere, kAda}) {
    const Sum split = worst_case(core, DType::f32, 32, 32, {kWorstToSplit, kWorstToSplit});
    EXPECT_NEAR(error_of(core, split), 47, 0.1);
    EXPECT_EQ(split.promised(), 40);
    EXPECT_EQ(split.bound(core), 49);

    const Sum halves = worst_case(core, DType::f16, 4096, 4096);
    EXPECT_GT(error_of(core, halves), 4588);
    EXPECT_LE(error_of(core, halves), halves.bound(core));
    EXPECT_EQ(halves.promised(), 4104);
    EXPECT_EQ(halves.bound(core), 4616);
  }
}

TEST(SumBound, IsNearlyReachedWithAnyNumberOfChannels) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
    for (const std::size_t channels : {1, 2, 3, 8, 9, 20, 64}) {
      Sum sum = worst_case(kAmpere, type, 49 * channels, channels);
      if (type == DType::f32) sum.options.precision = Precision::tf32;
      const double error = error_of(kAmpere, sum);
      EXPECT_GT(error, std::max(sum.promised(), 0.9 * sum.bound(kAmpere))) << channels;
      EXPECT_LE(error, sum.bound(kAmpere)) << channels;
    }
  }
}

TEST(SumBound, HopperNeedsNoMoreFromThreeChannelsUp) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
    for (const std::size_t channels : {1, 2, 3, 4, 17, 32, 100}) {
      const double first = type == DType::f32 ? kWorstToSplit : 1;
      const Sum sum = worst_case(kHopper, type, 49 * channels, channels, {first, first});
      const double error = error_of(kHopper, sum);
      EXPECT_EQ(sum.bound(kHopper), sum.promised() + (channels < 3 ? 49 : 0));
      EXPECT_LE(error, sum.bound(kHopper)) << channels;
      EXPECT_EQ(error > sum.promised(), channels < 3 && type != DType::f32) << channels;
    }
  }
}

TEST(SumBound, ASubnormalOperandCountsAsTheLeastNormalNumber) {
  Sum sum{DType::f16, Products(8, {0x1p-13 - 0x1p-24, 0x1p-14})};
  sum.products[0] = {0x1p-24, 1};
  const double magnitudes = 0x1p-24 + 7 * sum.products[1].x * sum.products[1].w;
  const double raised = magnitudes - 0x1p-24 + 0x1p-14;
  sum.products[1].w += 0x1p-24;
  for (const TensorCore& core : {kAmpere, kHopper}) {
    EXPECT_GT(error_of(core, sum), sum.bound(core));
    EXPECT_LE(error_of(core, sum) * magnitudes, sum.bound(core) * raised);
  }
}

TEST(SumBound, LongSumsOfAFewTermsNeedNoMore) {
  const Sum sum{DType::bf16, Products(4096), 4096, {.multiplier = "trunc:frac=8,cut=4"}};
  EXPECT_EQ(sum.bound(kAmpere), sum.promised());
}

/// Changes one product, or all but the first, and keeps each change that does not lower the error.
double climb(const TensorCore& core, Sum sum, int bits, Random& random) {
  const auto near = [&](double value) {
    const int reach = random.one_in(2) ? 1 : 4;
    const double scale = std::ldexp(1, static_cast<int>(random.between(-reach, reach)));
    const double significand = random.among({1.0, 2 - 0x1p-23, 1 + random.unit()});
    const double power = std::clamp(scale * std::ldexp(1, std::ilogb(value)), 0x1p-14, 1.0);
    return with_bits(significand * power, bits) * (random.one_in(16) ? -1 : 1);
  };
  double worst = error_of(core, sum);
  for (int step = 0; step < 400; ++step) {
    const Products before = sum.products;
    const std::size_t at = random.one_in(4) ? 0 : random.bits() % before.size();
    sum.products[at] = {near(before[at].x), near(before[at].w)};
    if (at > 0 && random.one_in(2)) {
      std::ranges::fill(std::span(sum.products).subspan(1), Product{sum.products[at]});
    }
    const double error = error_of(core, sum);
    if (error < worst) sum.products = before;
    worst = std::max(worst, error);
  }
  return worst;
}

TEST(SumBound, HoldsAgainstASearchForWorseSums) {
  struct Kind {
    DType type;
    int bits;
    const char* multiplier;
    bool is_known_to_need_more = true;
  };
  Random random(13);
  for (const auto& [type, bits, multiplier, is_known_to_need_more] :
       {Kind{DType::f16, 11, "exact"}, Kind{DType::bf16, 8, "exact"}, Kind{DType::f32, 24, "exact"},
        Kind{DType::bf16, 8, "trunc:frac=8,cut=4", false}, Kind{DType::bf16, 8, "lmul:frac=8"},
        Kind{DType::f32, 11, "trunc:frac=11,cut=3", false},
        Kind{DType::bf16, 8, "kulkarni:frac=8", false}}) {
    int beyond_promise = 0;
    for (const std::size_t channels : {1, 5, 32, 64}) {
      const std::size_t count = channels < 32 ? 16 * channels : channels;
      const double first = bits == 24 ? kWorstToSplit : 1;
      for (const TensorCore& core : {kAmpere, kHopper}) {
        Sum sum = worst_case(core, type, count, channels, {first, first});
        sum.options.multiplier = multiplier;
        const double error = climb(core, sum, bits, random);
        EXPECT_LE(error, sum.bound(core)) << multiplier << ", " << bits << " bits, " << channels;
        beyond_promise += error > sum.promised() ? 1 : 0;
      }
    }
    EXPECT_TRUE(beyond_promise > 0 || !is_known_to_need_more)
        << multiplier << ", " << bits << " bits";
  }
}

TEST(SumBound, TheModelGivesTheMeasuredBits) {
  if (!data_folder()) GTEST_SKIP() << "ANYMUL_TEST_DATA is not set";
  const auto value_at = [](const std::string& hex, std::size_t index, DType type) {
    const std::size_t digits = 2 * size_of(type);
    const std::uint64_t bits = std::stoull(hex.substr(index * digits, digits), nullptr, 16);
    return load_as<double>(&bits, type, 0);
  };
  for (const auto& [device, core] :
       {std::pair{"A100", kAmpere}, {"Ada", kAda}, {"H100", kHopper}}) {
    for (const auto& [format, type] :
         {std::pair{"fp16", DType::f16}, {"bf16", DType::bf16}, {"tf32", DType::f32}}) {
      const std::string name = std::string(device) + "_" + format + "_fp32.csv";
      const auto rows = read_csv("tensor_cores/hardware/" + name);
      ASSERT_FALSE(rows.empty()) << name;
      for (const auto& row : rows) {
        Products products;
        for (std::size_t at = 0; at < row[1].size() / (2 * size_of(type)); ++at) {
          products.push_back({value_at(row[1], at, type), value_at(row[2], at, type)});
        }
        ASSERT_EQ(core.add(value_at(row[3], 0, DType::f32), products, type),
                  value_at(row[4], 0, DType::f32))
            << name << ", row " << row[0];
      }
    }
  }
}

}  // namespace
}  // namespace anymul::test
