// The command line's checks must fail on a wrong result, which no solver will give them.
#include <gtest/gtest.h>

#include <cmath>

#include "anymul/error.hpp"
#include "anymul/operations.hpp"
#include "verify.hpp"
#include "workloads/spot_check.hpp"

namespace anymul::cli {
namespace {

/// How many samples are wrong if `run` stands in for `expected`, or if nothing is written.
std::int64_t wrong_samples(const char* expected, const char* run) {
  const Workload layer = parse_workloads({"conv:n=2,c=9,h=6,k=5,r=3,pad=1"}, 0).front();
  const Variant variant = Selection{.multipliers = {expected}, .device = "cpu"}.variants().front();
  Inputs inputs(layer, variant);
  const Tensor out(variant.problem(layer).output());
  const SpotCheck check(inputs.samples(out.spec, 16), variant.options);

  SpotCheck::poison(out);
  if (run != nullptr) conv2d({inputs.x(), inputs.w()}, out, layer.window, {.multiplier = run});
  return check
      .compare(out, tolerance_for(check.depth(), variant.dtype, out.spec.dtype, Precision::strict,
                                  Activation::none, ""))
      .wrong();
}

TEST(SpotCheck, TellsMultipliersApart) {
  EXPECT_EQ(wrong_samples("trunc:bits=8,cut=1", "trunc:bits=8,cut=1"), 0);
  EXPECT_GT(wrong_samples("trunc:bits=8,cut=1", "trunc:bits=8,cut=0"), 24);
  EXPECT_EQ(wrong_samples("exact", "exact"), 0);
  EXPECT_GT(wrong_samples("exact", "trunc:frac=11,cut=0"), 24);
}

TEST(SpotCheck, NoticesOutputsThatWereNeverWritten) {
  EXPECT_EQ(wrong_samples("exact", nullptr), 32);
  EXPECT_EQ(wrong_samples("trunc:bits=8,cut=1", nullptr), 32);
}

TEST(SpotCheck, TellsFormatsApart) {
  const Workload layer = parse_workloads({"conv:n=2,c=40,h=6,k=5,r=3,pad=1"}, 0).front();
  const Variant variant =
      Selection{.x_format = "uint8:group=8", .w_format = "int4", .device = "cpu"}
          .variants()
          .front();
  const Problem problem = variant.problem(layer);
  Inputs inputs(layer, variant);
  const Tensor out(problem.output());
  const SpotCheck check(inputs.samples(out.spec, 16), variant.options);
  const auto wrong_in = [&](const char* x_format, const char* w_format) {
    conv2d({inputs.x(), inputs.w()}, out, layer.window,
           {.x_format = x_format, .w_format = w_format});
    return check.compare(out, tolerance_for(problem, "", variant.device)).wrong();
  };
  EXPECT_EQ(wrong_in("uint8:group=8", "int4"), 0);
  EXPECT_GT(wrong_in("uint8", "int4"), 24);
  EXPECT_GT(wrong_in("uint8:group=8", "int4:per=tensor"), 16);
}

TEST(SpotCheck, TellsAccumulatorsApart) {
  const char* const kLayer = "conv:n=2,c=40,h=6,k=6,r=3,pad=1,stride=2,groups=2";
  for (const char* word : {kLayer, "gemm:9x33x70"}) {
    const Workload layer = parse_workloads({word}, 0).front();
    const Selection selection{.accumulator = "bf16:round=stochastic",
                              .x_format = "bf16",
                              .w_format = "e4m3:group=16",
                              .device = "cpu",
                              .bias = true};
    const Variant variant = selection.variants().front();
    const Problem problem = variant.problem(layer);
    const Inputs inputs(layer, variant);
    const SpotCheck check(layer, inputs, variant.options, problem.output(), 32);
    const auto wrong_under = [&](const char* accumulator) {
      Options options = variant.options;
      options.accumulator = accumulator;
      const Arrays arrays{inputs.on_host()};
      const Tensor out = arrays.run(Plan(arrays.problem(describer_of(layer), options)));
      return check.compare(out, tolerance_for(problem, "", variant.device)).wrong();
    };
    EXPECT_EQ(wrong_under("bf16:round=stochastic"), 0);
    EXPECT_GT(wrong_under("bf16:round=stochastic,seed=1"), 0);
    EXPECT_GT(wrong_under("exact"), 0);
  }
}

TEST(Verify, DemandsTheSameBitsOfAnAccumulator) {
  const Tensor matrix = measure::random_tensor(TensorSpec::dense(DType::f32, {20, 20}), {}, 1);
  const Arrays arrays{{matrix, matrix}};
  const Options options{.accumulator = "fp32:round=zero"};
  const Plan plan(arrays.problem(Problem::matmul, options));
  const Tensor result = arrays.run(plan);
  EXPECT_EQ(verify(arrays, Problem::matmul, options, plan.algorithm(), result).wrong(), 0);
  float& element = static_cast<float*>(result.data)[123];
  element = std::nextafter(element, 0.0F);
  EXPECT_EQ(verify(arrays, Problem::matmul, options, plan.algorithm(), result).wrong(), 1);
}

TEST(Verify, FindsOneWrongElement) {
  const auto matrix = [](std::uint32_t seed) {
    return measure::random_tensor(TensorSpec::dense(DType::f32, {20, 20}), {}, seed);
  };
  const Arrays arrays{{matrix(1), matrix(2)}};
  for (const Options& options :
       {Options{}, Options{.x_format = "uint8", .w_format = "int4:group=8"},
        Options{.multiplier = "lmul:frac=4,carry", .x_format = "mxfp8", .w_format = "nvfp4"}}) {
    const Plan plan(arrays.problem(Problem::matmul, options));
    const Tensor result = arrays.run(plan);
    const auto agreement = [&] {
      return verify(arrays, Problem::matmul, options, plan.algorithm(), result);
    };
    EXPECT_EQ(agreement().wrong(), 0);

    float& element = static_cast<float*>(result.data)[123];
    element += 1e-3F;
    EXPECT_EQ(agreement().wrong(), 1);
    element = std::nanf("");
    EXPECT_EQ(agreement().wrong(), 1);
    EXPECT_THROW(report(agreement()), Error);
  }
}

TEST(Tolerance, GrowsByTheDevicesExtraRoundoffs) {
  const auto admits_47_roundoffs = [](double extra) {
    return tolerance_for(32, DType::f32, DType::f32, Precision::strict, Activation::none, "mma",
                         extra)
        .admits(1 - 47 * 0x1p-24, 1, 1);
  };
  EXPECT_FALSE(admits_47_roundoffs(0));
  EXPECT_TRUE(admits_47_roundoffs(9));
}

}  // namespace
}  // namespace anymul::cli
