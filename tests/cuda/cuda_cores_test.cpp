// What is particular to the GPU solvers without tensor cores.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "cuda/cuda_core/shared/truncation.hpp"
#include "support/check.hpp"
#include "support/kinds.hpp"

namespace anymul::test {
namespace {

/// In NCHW and in NHWC.
void check(std::string_view solver, const Case& test) {
  for (const Order order : {Order::plain, Order::turned}) {
    EXPECT_GT(Checker(in_order(test, order)).check(Device::cuda(), solver), 0);
  }
}

Kind table_within(std::int64_t lowest, std::int64_t highest) {
  Random random(7);
  return {Multiplier::from_function(
              [&](std::int64_t, std::int64_t) { return random.between(lowest, highest); }, 8, 8,
              OperandFormat::signed_int),
          DType::i8, DType::i8};
}

std::vector<double> normal_values(const Shape& shape, double deviation, Random& random) {
  std::vector<double> values(std::reduce(shape.begin(), shape.end(), 1L, std::multiplies{}));
  for (double& value : values) value = deviation * random.normal();
  return values;
}

TEST(DroppedFactors, GiveWhatTheTruncatedCoreDrops) {
  std::mt19937 engine(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const std::uint32_t a = engine() >> 8;
    const std::uint32_t b = engine() >> 8;
    const gpu::DroppedFactors x = gpu::dropped_x_factors(a);
    const gpu::DroppedFactors w = gpu::dropped_w_factors(b);
    ASSERT_EQ(std::uint64_t{a} * b - std::inner_product(x.begin(), x.end(), w.begin(), 0),
              (TruncCore{24, gpu::kDroppedColumns}(a, b)));
  }
}

class CudaCores : public testing::Test {
  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "needs a GPU";
  }
};

TEST_F(CudaCores, OrderedSumsKeepTheirBitsAtEveryCutAndNearTheSafeExponents) {
  Random random(1);
  for (const char* name :
       {"trunc:frac=24,cut=12", "trunc:frac=24,cut=13", "trunc:frac=24,cut=0",
        "trunc:frac=13,cut=7", "trunc:frac=32,cut=27", "trunc:frac=26,cut=3", "trunc:frac=5,cut=9",
        "trunc:frac=5,cut=8", "trunc:frac=1,cut=0", "trunc:frac=32,cut=61", "trunc:frac=32,cut=64",
        "mitchell:frac=23", "drum:frac=32,keep=6"}) {
    const Kind kind{.multiplier = name, .precision = Precision::ordered};
    for (const double deviation : {1.0, 0x1p-55, 0x1p43, 0x1p60}) {
      for (const std::int64_t channels : {6, 1}) {
        Case test = convolution(kind, {2, 6, 9, 8}, {6, channels, 3, 3}, 1);
        test.x_values = normal_values(test.x_shape, deviation, random);
        test.w_values = normal_values(test.w_shape, deviation, random);
        test.x_values.front() = 0;
        test.x_values.back() = INFINITY;
        check(channels == 1 ? "direct" : "per-product", test);
      }
    }
  }
}

TEST_F(CudaCores, WideIntegerArraysAreExact) {
  for (const char* name : {"trunc:bits=16,cut=0", "trunc:bits=16,cut=3", "trunc:bits=16,cut=21",
                           "trunc:bits=16,cut=9,signed", "trunc:bits=12,cut=23,signed",
                           "trunc:bits=12,cut=7,signmag", "broken_array:bits=16,cut=11,rows=3"}) {
    Case test = convolution({name, DType::i32, DType::i32}, {2, 10, 9, 8}, {6, 5, 3, 2}, 1);
    test.window.pad_value = 3;
    check("per-product", test);
    check("direct", test);
  }
}

TEST_F(CudaCores, LookupTakesTablesOfAnyRange) {
  for (const std::int64_t highest : {32767, 32768, 1 << 20, 2'000'000'000}) {
    Kind kind = table_within(-highest, highest);
    if (highest > 1 << 20) kind.out = DType::i64;
    Case test = convolution(kind, {3, 20, 27, 25}, {11, 20, 3, 3}, 1);
    test.window.pad_value = 9;
    check("lookup", test);
  }
}

TEST_F(CudaCores, LookupSumsDoNotWrap) {
  constexpr std::int64_t kDepth = 70000;
  Case test = product(
      {.multiplier = "trunc:bits=8,cut=2", .x = DType::u8, .w = DType::u8, .out = DType::i64},
      {2, kDepth}, {kDepth, 2});
  test.x_values = test.w_values = std::vector<double>(2 * kDepth, 255);
  check("lookup", test);
}

TEST_F(CudaCores, LookupWorksInPiecesOfAnySize) {
  const Kind kind = table_within(0, 65535);
  for (const std::int64_t channels : {3, 8}) {
    for (const std::size_t limit : {6500, 9000, 20000, 60000}) {
      Case test = convolution(kind, {3, 2 * channels, 11, 45}, {10, channels, 2, 5});
      test.window = {{2, 1}, {1, 2}, {1, 2, 3, 0}, 2, 100};
      test.workspace_limit = limit;
      check("lookup", test);
      test.bias = DType::i32;
      check("lookup", test);
    }
  }
}

TEST_F(CudaCores, DepthwiseEpiloguesAreThoseOfTheDefinition) {
  const std::vector<Kind> kinds{table_within(-500, 60000),
                                {"exact", DType::u8, DType::i8},
                                {"exact", DType::f16, DType::f16},
                                {"exact", DType::bf16, DType::bf16},
                                {"exact", DType::f32, DType::f32},
                                {"exact", DType::f64, DType::f64},
                                {"trunc:frac=8,cut=4"}};
  Random random(1);
  for (const Kind& kind : kinds) {
    for (int trial = 0; trial < 18; ++trial) {
      Case test = convolution(kind, {2, 5, 61, 9}, {10, 1, 3, 3}, 1, 1 + trial % 3);
      if (trial >= 9) add_quantization(test, random);
      if (trial >= 3) add_epilogue(test, random);
      test.w_zero_point = is_integer(kind) && trial % 2 == 0 && !test.options.quantize_w;
      check("direct", test);
    }
  }
}

}  // namespace
}  // namespace anymul::test
