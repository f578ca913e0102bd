// The host's share of the tensor-core solvers, on a described GPU. Needs no real one.
#include <gtest/gtest.h>

#include <optional>
#include <random>
#include <set>
#include <tuple>

#include "cuda/solvers.hpp"
#include "cuda/tensor_core/products/dropped_bits.hpp"
#include "cuda/tensor_core/shared/route.hpp"
#include "plan/planner.hpp"
#include "support/kinds.hpp"

namespace anymul::test {
namespace {

DeviceInfo described_gpu(int compute_capability) {
  return {Device::cuda(),
          "described",
          132,
          1.98e9,
          3.35e12,
          50 << 20,
          compute_capability,
          (compute_capability == 90 ? 227U : 99U) << 10};
}

Problem layer(std::int64_t batch, DType dtype, const Multiplier& multiplier = {},
              Layout layout = Layout::channels_last) {
  return Problem::conv2d({TensorSpec::dense(dtype, {batch, 64, 56, 56}, Device::cuda(), layout),
                          TensorSpec::dense(dtype, {64, 64, 3, 3}, Device::cuda(), layout)},
                         {.padding = Padding::all(1)}, {multiplier});
}

/// A convolution that keeps the size of its channels-last x.
Problem same_size(DType dtype, const Shape& x_shape, const Shape& w_shape,
                  std::optional<int> x_alignment = {}) {
  TensorSpec x = TensorSpec::dense(dtype, x_shape, Device::cuda(), Layout::channels_last);
  x.alignment = x_alignment.value_or(x.alignment);
  return Problem::conv2d({x, TensorSpec::dense(dtype, w_shape, Device::cuda())},
                         {.padding = Padding::all(w_shape[2] / 2)});
}

Survey survey_on(int compute_capability, const Problem& problem, const PlanOptions& options = {}) {
  return survey(problem, options, described_gpu(compute_capability), gpu::solvers());
}

TEST(FastDivisor, AgreesWithDivisionUpToTheLargestInt) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const auto divisor = std::max(static_cast<int>(random() >> (1 + trial % 31)), 1);
    const FastDivisor fast(divisor);
    const int multiple = INT32_MAX / divisor * divisor;
    for (const int dividend : {0, divisor - 1, divisor, multiple - 1, multiple, INT32_MAX}) {
      const auto [quotient, remainder] = fast.divide(dividend);
      ASSERT_EQ(quotient, dividend / divisor) << dividend << " / " << divisor;
      ASSERT_EQ(remainder, dividend % divisor) << dividend << " % " << divisor;
    }
  }
}

TEST(TensorPlanning, TilesCoverEachSplitOfEachSumOnce) {
  constexpr int kFilters = 600;
  for (const int cluster : {1, 2}) {
    for (int down = 1; down <= 2 * gpu::Tiling::kBand + 1; ++down) {
      const gpu::Box box{.groups = 2, .columns = down * 128 * cluster - 5};
      const gpu::Tiling tiling = gpu::tiling_for(box, kFilters, {{128, 256, cluster}, 3});
      std::set<std::tuple<int, int, int, int>> seen;
      for (int block = 0; block < tiling.count * cluster; ++block) {
        const auto [group, split, pixel, filter] = tiling.tile(block / cluster, block % cluster);
        ASSERT_TRUE(group < 2 && split < 3 && pixel < box.columns && filter < kFilters);
        seen.emplace(group, split, pixel, filter);
      }
      EXPECT_EQ(std::ssize(seen), 2 * 3 * down * cluster * 3);
    }
  }
}

TEST(TensorPlanning, EachGpuGetsItsNewestTier) {
  for (const Problem& problem : {layer(32, DType::f16), layer(32, DType::f32, "trunc:frac=8,cut=4"),
                                 layer(32, DType::u8, "trunc:bits=8,cut=6")}) {
    EXPECT_EQ(survey_on(90, problem).choices.at(0).solver->name, "hopper");
    EXPECT_EQ(survey_on(86, problem).choices.at(0).solver->name, "mma");
  }
  EXPECT_EQ(survey_on(90, layer(32, DType::f64)).choices.at(0).solver->name, "mma");
}

TEST(TensorPlanning, NoCommonMultiplierRunsPerProduct) {
  using enum DType;
  const std::vector<std::tuple<DType, Multiplier, std::string, std::string>> expected{
      {f32, "mitchell:frac=8", "logarithmic", "logarithmic"},
      {f32, "lmul:frac=11,carry", "logarithmic", "logarithmic"},
      {f32, "mitchell:frac=24", "logarithmic", "logarithmic"},
      {f32, "trunc:frac=24,cut=12", "truncated", "truncated"},
      {f32, random_table(8, 8, OperandFormat::floating, 1), "float-lookup", "float-lookup"},
      {i16, "exact", "hopper", "mma"},
      {u16, "trunc:bits=16,cut=12", "hopper", "mma"},
      {i16, "trunc:bits=8,cut=6,signmag", "hopper", "mma"}};
  for (const auto& [dtype, multiplier, on_hopper, on_others] : expected) {
    const Problem problem = layer(32, dtype, multiplier);
    EXPECT_EQ(survey_on(90, problem).choices.at(0).solver->name, on_hopper) << multiplier.name();
    EXPECT_EQ(survey_on(86, problem).choices.at(0).solver->name, on_others) << multiplier.name();
  }
}

TEST(TensorPlanning, EveryTierLooksUpInItsMainLoop) {
  const Problem four_terms = layer(32, DType::u8, "trunc:bits=8,cut=3");
  const auto looks_up = [](const auto& choice) {
    return gpu::Choice::from(choice.candidate.config).way == gpu::Way::looked_up;
  };
  // On an H100, that is the faster way for this layer in both tiers.
  for (const std::string solver : {"hopper", "mma"}) {
    EXPECT_TRUE(looks_up(survey_on(90, four_terms, {solver}).choices.at(0))) << solver;
  }
  for (const int capability : {80, 86}) {
    EXPECT_TRUE(std::ranges::any_of(survey_on(capability, four_terms, {"mma"}).choices, looks_up));
  }
}

TEST(TensorPlanning, ATableThatIgnoresXRunsOnTensorCores) {
  const Multiplier table = Multiplier::from_function([](std::int64_t, std::int64_t w) { return w; },
                                                     8, 8, OperandFormat::unsigned_int);
  EXPECT_EQ(survey_on(90, layer(32, DType::u8, table)).choices.at(0).solver->name, "hopper");
}

TEST(DroppedBits, AreWhatTheTruncatedCoreLacks) {
  std::mt19937 random(1);
  for (int frac = 1; frac <= 24; ++frac) {
    for (int trial = 0; trial < 2000; ++trial) {
      const int cut = trial % std::min(frac, gpu::kDroppedColumns + 1);
      const auto x = static_cast<std::uint32_t>(random() & ~0U << (24 - frac));
      const auto w = static_cast<std::uint32_t>(random() & ~0U << (24 - frac));
      std::uint64_t dropped = 0;
      for (int quarter = 0; quarter < 4; ++quarter) {
        const gpu::products::DroppedBits bits(frac, cut, quarter);
        for (int shift = 0; shift < 32; shift += 8) {
          dropped +=
              std::uint64_t{bits.x_factors(x) >> shift & 255} * (bits.w_factors(w) >> shift & 255);
        }
      }
      const std::uint32_t a = significand(bit_cast<float>(x), frac);
      const std::uint32_t b = significand(bit_cast<float>(w), frac);
      ASSERT_EQ(dropped, (std::uint64_t{a} * b - TruncCore{frac, cut}(a, b))
                             << (gpu::kDroppedColumns - cut))
          << "frac " << frac << ", cut " << cut;
    }
  }
}

TEST(TensorPlanning, AlignedChannelsAreReadInPlace) {
  for (const Problem& problem :
       {layer(32, DType::f16), layer(32, DType::u8, "trunc:bits=8,cut=6")}) {
    EXPECT_EQ(survey_on(90, problem).choices.at(0).candidate.workspace_bytes, 0U);
  }
}

TEST(TensorPlanning, MisalignedChannelsAreReadInPlaceOnHopper) {
  for (const DType dtype : {DType::f32, DType::f16, DType::i8}) {
    const Problem problem =
        same_size(dtype, {32, 256, 56, 56}, {64, 256, 1, 1}, static_cast<int>(size_of(dtype)));
    EXPECT_EQ(survey_on(90, problem).choices.at(0).candidate.workspace_bytes, 0U);
    EXPECT_GT(survey_on(80, problem, {"mma"}).choices.at(0).candidate.workspace_bytes, 0U);
  }
}

TEST(TensorPlanning, MisalignedWindowsAreNotPacked) {
  for (const auto& [dtype, reach] :
       {std::pair{DType::f16, gpu::Reach::skew_and_slide}, {DType::f32, gpu::Reach::skew}}) {
    const Problem problem = same_size(dtype, {32, 128, 28, 28}, {128, 128, 3, 3}, 4);
    const Config config = survey_on(90, problem).choices.at(0).candidate.config;
    EXPECT_EQ(gpu::Choice::from(config).reach, reach);
  }
}

TEST(TensorPlanning, ShallowLayersTakeFewTallTiles) {
  for (const std::int64_t batch : {8, 32, 256}) {
    const Problem problem = same_size(DType::f16, {batch, 64, 112, 112}, {64, 64, 1, 1});
    const Config config = survey_on(90, problem, {"hopper"}).choices.at(0).candidate.config;
    EXPECT_GT(gpu::Choice::from(config).tile.pixels, 64) << "batch " << batch;
  }
}

TEST(TensorPlanning, WorkspaceIsBoundedAtAnyBatch) {
  for (const std::int64_t batch : {1, 300, 100000}) {
    const Problem bytes = layer(batch, DType::u8, "trunc:bits=8,cut=8", Layout::row_major);
    const Problem words = layer(batch, DType::i16);
    const Problem floats = layer(batch, DType::f32, "mitchell:frac=8");
    for (const auto& [problem, solver] : {std::pair{bytes, "hopper"},
                                          {bytes, "mma"},
                                          {words, "hopper"},
                                          {floats, "logarithmic"},
                                          {floats, "float-lookup"}}) {
      const Survey found = survey_on(90, problem, {solver});
      ASSERT_FALSE(found.choices.empty());
      for (const Choice& choice : found.choices) EXPECT_LE(choice.workspace.bytes, 256'000'000U);
    }
  }
}

}  // namespace
}  // namespace anymul::test
