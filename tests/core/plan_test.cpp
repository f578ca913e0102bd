#include <gtest/gtest.h>

#include <algorithm>

#include "plan/planner.hpp"
#include "support/environment.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using enum DType;
using Names = std::vector<std::string_view>;

const Problem& some_problem() {
  static const Problem problem =
      Problem::matmul({TensorSpec::dense(f32, {8, 8}), TensorSpec::dense(f32, {8, 8})});
  return problem;
}

constexpr Solver kInvented[]{
    {"slow", Features::all(),
     [](const Task&, const DeviceInfo&) { return Offer{{{.seconds = 9}}}; }},
    {"new", Features::all(),
     [](const Task&, const DeviceInfo& device) {
       return device.compute_capability >= 90 ? Offer{{{.seconds = 1}}} : decline("too old");
     }},
    {"hungry", Features::all(),
     [](const Task&, const DeviceInfo&) {
       return Offer{{{.seconds = 2, .workspace_bytes = 1 << 20}}};
     }},
    {"rough", Features::all(),
     [](const Task&, const DeviceInfo&) {
       return Offer{{{.seconds = 0.1}}, {}, true};
     }},
    {"pieces", Features::all(), [](const Task& task, const DeviceInfo&) {
       return Offer{
           {{.seconds = 3, .workspace_bytes = task.workspace_limit, .packed_weight_bytes = 5000}}};
     }}};

Survey ask(int compute_capability, const PlanOptions& options = {}) {
  return survey(some_problem(), options, {.compute_capability = compute_capability}, kInvented);
}

Names names_of(const Survey& survey) {
  Names names;
  for (const Choice& choice : survey.choices) names.push_back(choice.solver->name);
  return names;
}

TEST(Planner, RanksByCostOnADescribedDevice) {
  EXPECT_EQ(names_of(ask(90)), (Names{"new", "hungry", "pieces", "slow", "rough"}));
  EXPECT_EQ(names_of(ask(80)).front(), "hungry");
  EXPECT_EQ(ask(80).declined.at(0).declined, "too old");
  EXPECT_EQ(names_of(ask(90, {"rough"})), Names{"rough"});
  ANYMUL_EXPECT_ERROR(InvalidArgument, "expected one of slow, new, hungry", ask(90, {"quick"}));
}

TEST(Planner, RespectsAWorkspaceLimit) {
  const Survey found = ask(80, {.workspace_limit = 100'000});
  EXPECT_EQ(names_of(found), (Names{"pieces", "slow", "rough"}));
  EXPECT_LE(found.choices[0].workspace.bytes, 100'000);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "the limit is 100000", found.declined.at(1).declined);
}

TEST(Planner, PreparedWeightsTakeNoWorkspace) {
  const Choice choice = ask(80, {"pieces", 100'000, true}).choices.at(0);
  EXPECT_GT(choice.candidate.workspace_bytes, 99'000);
}

class Plans : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    x = tensor_of(u8, {64, 96}, {1, 2, 3}, device());
    w = tensor_of(u8, {96, 48}, {5}, device());
    out = tensor_of(i32, {64, 48}, {-1}, device());
  }

  [[nodiscard]] Problem problem() const { return Problem::matmul({x.spec, w.spec}, options); }
  [[nodiscard]] static Tensor workspace_for(const Plan& plan) {
    return Tensor(
        TensorSpec::dense(u8, {static_cast<std::int64_t>(plan.workspace_bytes())}, device()));
  }
  static std::span<std::byte> bytes(const Tensor& tensor) {
    return {static_cast<std::byte*>(tensor.data), static_cast<std::size_t>(tensor.spec.elements())};
  }

  const Options options{"trunc:bits=8,cut=0"};
  const std::vector<double> expected = std::vector<double>(64 * 48, 32 * 6 * 5);
  Tensor x;
  Tensor w;
  Tensor out;
};

TEST_P(Plans, ListEveryAlgorithmWithItsReason) {
  const std::vector<Algorithm> all = algorithms(problem());
  EXPECT_EQ(all.front().name, Plan(problem()).algorithm());
  EXPECT_EQ(all.front().workspace_bytes, Plan(problem()).workspace_bytes());
  const auto winograd = std::ranges::find(all, "winograd", &Algorithm::name);
  ASSERT_NE(winograd, all.end());
  ANYMUL_EXPECT_ERROR(InvalidArgument, "does not apply: " + winograd->declined,
                      Plan(problem(), {"winograd"}));
}

TEST_P(Plans, RunWithNoWorkspaceAtAll) {
  Plan(problem(), {.workspace_limit = 0}).run({x, w}, out);
  EXPECT_EQ(values_of(out), expected);
}

TEST_P(Plans, RefuseTensorsThatAreNotTheProblems) {
  const Plan plan(problem(), {"lookup"});
  const Tensor workspace = workspace_for(plan);
  const RunOptions run{.workspace = bytes(workspace)};
  ANYMUL_EXPECT_ERROR(InvalidArgument, "x is uint8 [96, 48]", plan.run({w, w}, out, run));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "without a bias", plan.run({x, w, w}, out, run));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "null address", plan.run({{nullptr, x.spec}, w}, out, run));
  const ConstTensorView shifted{static_cast<std::byte*>(x.data) + 1, x.spec};
  ANYMUL_EXPECT_ERROR(InvalidArgument, "aligned to 1 bytes; expected 16",
                      plan.run({shifted, w}, out, run));
  if (plan.workspace_bytes() > 0) {
    ANYMUL_EXPECT_ERROR(InvalidArgument, "the workspace has 0 bytes", plan.run({x, w}, out));
    const RunOptions inside{
        .workspace = {static_cast<std::byte*>(out.data), plan.workspace_bytes()}};
    ANYMUL_EXPECT_ERROR(InvalidArgument, "the workspace overlaps", plan.run({x, w}, out, inside));
  }
  EXPECT_EQ(values_of(out)[0], -1);
}

TEST_P(Plans, PreparedWeightsAreACopyAndServeSeveralMultipliers) {
  const PreparedWeights weights(w);
  copy(tensor_of(u8, w.spec.shape, {0}), w);
  for (const std::string& algorithm : applicable(problem())) {
    const CallOptions call{.algorithm = algorithm, .weights = &weights};
    matmul({x, weights.view()}, out, options, call);
    EXPECT_EQ(values_of(out), expected) << algorithm;
    // The cut drops 1 * 1 from the products of odd codes.
    matmul({x, weights.view()}, out, {"trunc:bits=8,cut=1"}, call);
    EXPECT_EQ(values_of(out)[0], expected[0] - 64) << algorithm;
  }
  ANYMUL_EXPECT_ERROR(InvalidArgument, "their view as w",
                      matmul({x, w}, out, options, {.weights = &weights}));
}

TEST_P(Plans, CachedOnesAreToldApartByEveryOption) {
  const Tensor floats = tensor_of(f32, out.spec.shape, {0}, device());
  for (const double alpha : {2.0, 3.0, 2.0}) {
    matmul({x, w}, floats, {.alpha = alpha});
    EXPECT_EQ(values_of(floats)[0], alpha * expected[0]);
  }
  // Tables have no name of their own.
  for (const std::int64_t product : {1, 2}) {
    matmul({x, w}, out, {Multiplier::from_table(std::vector(256, product), 4, 4)});
    EXPECT_EQ(values_of(out)[0], 96 * product);
  }
}

TEST_P(Plans, CopyChangesLayoutAndDevice) {
  const std::vector<double> values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const Tensor turned(TensorSpec::dense(f16, {1, 3, 2, 2}, device(), Layout::channels_last));
  copy(tensor_of(f16, {1, 3, 2, 2}, values), turned);
  EXPECT_EQ(values_of(turned.to(Device::cpu())), values);
  EXPECT_EQ(values_of({turned.data, {f16, {4}, {3}, device()}}), (std::vector<double>{0, 1, 2, 3}));
  ANYMUL_EXPECT_ERROR(InvalidType, "the source is uint8", copy(x, out));
}

ANYMUL_TEST_ON_EACH_DEVICE(Plans);

}  // namespace
}  // namespace anymul::test
