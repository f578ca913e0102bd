#include "arithmetic/datapath.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "api/plan_cache.hpp"
#include "arithmetic/option_table.hpp"
#include "plan/backends.hpp"
#include "plan/planner.hpp"
#include "plan/tuning_file.hpp"
#include "problem/details.hpp"
#include "support/environment.hpp"
#include "support/quantize.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using enum DType;

Datapath datapath_of(const Options& options) {
  return Datapath::of(OperandSpecs{TensorSpec::dense(f32, {2, 2}), TensorSpec::dense(f32, {2, 2})},
                      options, 0);
}

TEST(Datapath, TellsEveryOptionApartAndPrintsIt) {
  const Quantization codes{0.5F, 3, 0, 255};
  const std::vector<Options> all{{},
                                 {.multiplier = "mitchell:frac=8"},
                                 {.precision = Precision::ordered},
                                 {.activation = Activation::relu},
                                 {.alpha = 2},
                                 {.beta = 2},
                                 {.quantize_x = codes},
                                 {.quantize_w = codes},
                                 {.quantize_out = codes},
                                 {.x_format = "int8"},
                                 {.w_format = "int8"},
                                 {.accumulator = "fp16"},
                                 {.out_dtype = f16}};
  ASSERT_EQ(all.size(), 1 + std::tuple_size_v<decltype(kOptionTable)>);
  std::set<std::string> texts;
  for (const Options& one : all) {
    for (const Options& other : all)
      EXPECT_EQ(datapath_of(one) == datapath_of(other), &one == &other);
    EXPECT_FALSE(datapath_of(one).features().has(Feature::other_options));
    texts.insert(datapath_of(one).to_string());
  }
  EXPECT_EQ(texts.size(), all.size() - 1) << "the output's own description has its type";
}

TEST(Datapath, LeavesOutNamesAndTheValuesOfScalars) {
  const Multiplier multiplier("mitchell:bits=8");
  const Datapath first =
      datapath_of({.multiplier = multiplier, .alpha = 2, .quantize_x = {{0.5F, 3, 0, 255}}});
  const Options options{
      .multiplier = multiplier.with_name("mine"), .alpha = 7, .quantize_x = {{4, 3, 0, 255}}};
  const Datapath second = datapath_of(options);
  EXPECT_TRUE(first == second);
  EXPECT_EQ(first.hash(), second.hash());
  EXPECT_EQ(first.to_string(), "multiplier=" + multiplier.fingerprint() +
                                   " precision=strict alpha=* quantize_x=*,3,0,255");
  const Scalars scalars = Scalars::of("matmul", options);
  EXPECT_EQ(second.to_string(&scalars),
            "multiplier=mine precision=strict alpha=7 quantize_x=4,3,0,255");
}

TEST(Datapath, TuningKeysThatHoldScalarsStillMatch) {
  const std::string before =
      "matmul alpha=-2.5e-05 beta=1 quantize_x=0.5,3,0,255 quantize_out=1e+10,0,-128,127";
  const TuningFile file =
      parse_tuning_file(format_tuning_file({{TuningKey{before}, TuningEntry{}}}));
  EXPECT_EQ(file.entries.begin()->first.problem,
            "matmul alpha=* beta=* quantize_x=*,3,0,255 quantize_out=*,0,-128,127");
}

using Datapaths = DeviceTest;

TEST_P(Datapaths, AThousandScalesMakeOnePlan) {
  const Tensor x = tensor_of(f32, {1, 3}, {11, 23, 47}, device());
  const Tensor w = tensor_of(f32, {3, 1}, {5}, device());
  const Tensor out = tensor_of(f32, {1, 1}, {0}, device());
  forget_plans();
  const std::uint64_t before = plans_made();
  for (int step = 1; step <= 1000; ++step) {
    const Quantization to{1 + static_cast<float>(step) / 256, 2, 0, 255};
    matmul({x, w}, out, {.alpha = step + 1.0, .quantize_x = to, .quantize_w = to});
    const auto code = [&](float value) { return quantize(value, to) - to.zero_point; };
    ASSERT_EQ(values_of(out)[0], (step + 1) * (code(11) + code(23) + code(47)) * code(5));
  }
  EXPECT_EQ(plans_made() - before, 1);
  ANYMUL_EXPECT_ERROR(
      InvalidArgument, "quantize_x has scale -1",
      matmul({x, w}, out,
             {.alpha = 2, .quantize_x = {{-1, 2, 0, 255}}, .quantize_w = {{1, 2, 0, 255}}}));
}

TEST_P(Datapaths, PreparedWeightsFollowTheirScale) {
  const Tensor x = tensor_of(u8, {64, 32}, {3}, device());
  const PreparedWeights w(tensor_of(f32, {32, 16}, {12}, device()));
  const Tensor out = tensor_of(i32, {64, 16}, {0}, device());
  const auto options = [](float scale) {
    return Options{.multiplier = "trunc:bits=8,cut=0", .quantize_w = {{scale, 5, 0, 255}}};
  };
  for (const std::string& algorithm :
       applicable(Problem::matmul({x.spec, w.view().spec}, options(1)))) {
    for (const float scale : {1.0F, 2.0F, 4.0F, 1.0F}) {
      matmul({x, w.view()}, out, options(scale), {.algorithm = algorithm, .weights = &w});
      EXPECT_EQ(values_of(out).back(), 32 * 3 * 12 / scale) << algorithm;
    }
  }
}

TEST_P(Datapaths, AFeatureThatNoFastSolverListsRunsOnTheReferenceAlone) {
  const Tensor x = tensor_of(f32, {1, 1, 3, 3}, {2}, device());
  const Tensor w = tensor_of(f32, {1, 1, 3, 3}, {5}, device());
  Task task = Problem::conv2d({x.spec, w.spec}).details().task;
  task.epilogue.steps.add(Feature::other_options);
  const std::span<const Solver> solvers = backend_of(device()).solvers();
  const Survey found = survey(task, {}, describe(device()), solvers);
  for (const Solver& solver : solvers) {
    if (solver.name == "reference") continue;
    const auto answer = std::ranges::find(found.declined, solver.name, &Algorithm::name);
    ASSERT_NE(answer, found.declined.end()) << solver.name;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "an option that only the reference has",
                        answer->declined)
        << solver.name;
  }
  const std::vector<SubPlan> ways = sub_plans(task, describe(device()));
  ASSERT_EQ(ways.size(), device() == Device::cpu() ? 1 : 0);
  if (ways.empty()) return;
  EXPECT_EQ(ways[0].solver->name, "reference");
  const Tensor out = tensor_of(f32, {1}, {0});
  ways[0].build()->run(task.arguments(x.data, w.data, out.data));
  EXPECT_EQ(values_of(out)[0], 9 * 2 * 5);
}

TEST(Datapath, ASolverIsNotAskedAboutWhatItDoesNotList) {
  const TensorSpec matrix = TensorSpec::dense(f32, {8, 8});
  const auto never = [](const Task&, const DeviceInfo&) -> Offer { throw Error("it was asked"); };
  const Solver solvers[]{{"plain", {Feature::exact_floats, Feature::relu}, never}};
  const Problem problem = Problem::matmul({.x = matrix, .w = matrix, .residual = matrix},
                                          {.activation = Activation::relu, .alpha = 2});
  EXPECT_EQ(survey(problem, {}, {}, solvers).declined.at(0).declined,
            "it does not support alpha, or a residual");
}

TEST(Datapath, ZeroPointsCostTime) {
  const OperandSpecs operands{TensorSpec::dense(f32, {512, 512}),
                              TensorSpec::dense(f32, {512, 512})};
  const auto seconds = [&](std::int32_t x_zero, std::int32_t w_zero) {
    const Options options{.quantize_x = {{1, x_zero, 0, 255}}, .quantize_w = {{1, w_zero, 0, 255}}};
    return algorithms(Problem::matmul(operands, options), {"gemm"}).front().estimated_seconds;
  };
  EXPECT_LT(seconds(0, 0), seconds(3, 0));
  EXPECT_LT(seconds(3, 0), seconds(3, 3));
}

/// Codes with stray high bits give what their masked forms give, in products and zero points alike.
TEST_P(Datapaths, ZeroPointsMeetMaskedCodes) {
  struct Operand {
    const char* multiplier;
    DType dtype;
    std::vector<double> stray, masked;
  };
  for (const auto& [multiplier, dtype, stray, masked] :
       {Operand{"trunc:bits=4,cut=1", u8, {0xf3, 0x1f, 7, 0x80, 0x2a}, {3, 15, 7, 0, 10}},
        {"trunc:bits=4,cut=1,signed", i8, {0x73, 0x1f, -7, -128, 0x2a}, {3, -1, -7, 0, -6}},
        {"trunc:bits=7,cut=1,signmag", i8, {-128, 5, -7, 127, 1}, {0, 5, -7, 127, 1}},
        {"trunc:bits=8,cut=1", i32, {0x1f03, -1, 7, 256, 42}, {3, 255, 7, 0, 42}}}) {
    for (const std::int64_t groups : {1, 32}) {
      const auto on_device = [&](DType type, const Shape& shape,
                                 const std::vector<double>& values) {
        Tensor tensor(TensorSpec::dense(type, shape, device(), Layout::channels_last));
        copy(tensor_of(type, shape, values), tensor);
        return tensor;
      };
      const Shape x_shape{2, 32, 9, 9};
      const Shape w_shape{32, 32 / groups, 3, 3};
      const Tensor zero_points = tensor_of(i32, {32}, {2, 5, 3}, device());
      const Tensor floats = on_device(f32, x_shape, {1, 0, 2});
      const Tensor out(TensorSpec::dense(i32, x_shape, device()));
      const Options quantized{.multiplier = multiplier, .quantize_x = {{1, 3, 0, 7}}};
      const auto results = [&, dtype = dtype, multiplier = multiplier](
                               const std::vector<double>& codes, const std::string& algorithm) {
        const Tensor w = on_device(dtype, w_shape, codes);
        const Window window{.padding = Padding::all(1), .groups = groups};
        Window padded = window;
        padded.pad_value = static_cast<std::int32_t>(codes[0]);
        const Tensor x = on_device(dtype, x_shape, codes);
        conv2d({.x = x, .w = w, .w_zero_point = zero_points}, out, padded, {multiplier},
               {.algorithm = algorithm});
        const std::vector<double> with_w_zero = values_of(out);
        conv2d({floats, w}, out, window, quantized, {.algorithm = algorithm});
        return std::pair(with_w_zero, values_of(out));
      };
      const OperandSpecs specs{TensorSpec::dense(dtype, x_shape, device(), Layout::channels_last),
                               TensorSpec::dense(dtype, w_shape, device())};
      for (const std::string& algorithm :
           applicable(Problem::conv2d(specs, {.groups = groups}, {multiplier}))) {
        EXPECT_EQ(results(stray, algorithm), results(masked, algorithm))
            << multiplier << " by " << algorithm << " in " << groups;
      }
    }
  }
}

ANYMUL_TEST_ON_EACH_DEVICE(Datapaths);

}  // namespace
}  // namespace anymul::test
