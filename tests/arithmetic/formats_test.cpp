// Products in formats: every candidate of every solver against the reference.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "measure/sum_bound.hpp"
#include "plan/planner.hpp"
#include "problem/details.hpp"
#include "support/environment.hpp"
#include "support/placed.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using Values = std::vector<double>;

Options arithmetic(const char* x_format, const char* w_format, const char* multiplier = "exact") {
  Options options{.multiplier = multiplier, .out_dtype = DType::f32, .w_format = w_format};
  if (x_format != nullptr) options.x_format = x_format;
  return options;
}

/// One for each way through the lowerings.
std::vector<Options> datapaths() {
  return {arithmetic("uint8", "uint8", "trunc:bits=8,cut=5"),
          arithmetic("int8", "int4:group=32"),
          arithmetic("uint10:group=8", "uint9:group=24", "drum:bits=10,keep=4"),
          arithmetic("e4m3", "e5m2:per=tensor"),
          arithmetic("mxfp8", "mxfp4", "lmul:frac=4,carry"),
          arithmetic("nvfp4", "nvfp4", "trunc:frac=2,cut=1"),
          arithmetic(nullptr, "uint4:group=32")};
}

/// One for each solver and shortcut of the accumulators.
std::vector<Options> stepwise_datapaths() {
  const auto under = [](const char* accumulator, Options options) {
    options.accumulator = accumulator;
    return options;
  };
  return {under("wrap:bits=14", arithmetic("uint8", "uint4:group=32", "trunc:bits=8,cut=5")),
          under("saturate:bits=14,chunk=50", arithmetic("int8", "int8")),
          under("saturate:bits=14", arithmetic("int8", "int8", "trunc:bits=8,cut=5,signed")),
          under("e6m9", arithmetic("mxfp8", "mxfp4")),
          under("fp16", arithmetic("fp16", "e2m1:group=32", "mitchell:frac=11")),
          under("bf16:round=stochastic", arithmetic(nullptr, "uint4:group=32")),
          under("h100", arithmetic("e4m3", "e5m2:per=tensor"))};
}

Tensor magnitudes_of(const Tensor& tensor) {
  Values values = values_of(tensor);
  for (double& value : values) value = std::abs(value);
  return tensor_of(tensor.spec.dtype, tensor.spec.shape, values);
}

enum class Given : std::uint8_t { floats, codes_of_w, codes_of_both };

/// One product, and what the reference makes of it on dense floats.
class Product {
 public:
  Product(const Shape& x, const Shape& w, const std::optional<Window>& window, Options options)
      : window_(window),
        options_(std::move(options)),
        x_(normal_tensor(x, DType::bf16)),
        w_(normal_tensor(w)),
        bias_(normal_tensor({window ? w.front() : w.back()})),
        expected_(by_reference({x_, w_, bias_})),
        magnitudes_(by_reference({magnitudes_of(x_), magnitudes_of(w_), magnitudes_of(bias_)})) {}

  /// Returns how many candidates ran.
  [[nodiscard]] int check(Device device, Place place, Given given,
                          const PlanOptions& wanted) const {
    Placer put(place, device);
    Operands operands{.bias = put(bias_)};
    const auto give = [&](const Tensor& values, const std::optional<Format>& format, int axis,
                          ScaleSet<ConstTensorView>& scales) {
      if (!format) return put(values);
      const Quantized quantized(values, *format, window_ ? Axes{1, 2, 3} : Axes{axis});
      scales = quantized.scales();
      for (auto* one : {&scales.scales, &scales.zero_points, &scales.tensor_scale}) {
        if (*one) *one = put(**one);
      }
      return put(quantized.codes());
    };
    operands.x = give(x_, given == Given::codes_of_both ? options_.x_format : std::nullopt, -1,
                      operands.x_scales);
    operands.w =
        give(w_, given == Given::floats ? std::nullopt : options_.w_format, -2, operands.w_scales);
    // All candidates share them, so two forms under one name would show.
    std::optional<PreparedWeights> weights;
    if (wanted.prepared_weights) {
      operands.w = weights.emplace(operands.w, operands.w_scales, Stream{}).view();
      operands.w_scales = weights->scales();
    }
    const GuardedOutput out(describe(operands, {}).output(), place, device);
    const Problem problem = describe(operands, out.view().spec);

    int count = 0;
    for (const Choice& choice : survey(problem, wanted).choices) {
      if (choice.solver->name.starts_with("winograd")) continue;
      const Plan plan = make_plan(problem, choice);
      SCOPED_TRACE(fmt::format("{} {{{}}}{} on {}", plan.algorithm(),
                               fmt::join(choice.candidate.config, ", "),
                               weights ? ", prepared," : "", problem.to_string()));
      if (weights) plan.prepare(*weights);
      const std::size_t bytes = plan.workspace_bytes();
      EXPECT_LE(bytes, wanted.workspace_limit.value_or(bytes));
      const GuardedWorkspace workspace(bytes, device);
      plan.run(operands, out.view(),
               {{}, {workspace.data(), bytes}, weights ? &*weights : nullptr});
      judge(plan, out.take());
      EXPECT_TRUE(workspace.guards_are_intact());
      ++count;
    }
    return count;
  }

  /// The most that any candidate takes without a limit. The leanest may have nothing to cut.
  [[nodiscard]] std::size_t workspace_bytes(Device device) const {
    std::size_t most = 0;
    const Problem problem = describe({x_.to(device), w_.to(device), bias_.to(device)}, {});
    for (const Choice& choice : survey(problem, {}).choices) {
      most = std::max(most, choice.workspace.bytes);
    }
    return most;
  }

 private:
  [[nodiscard]] Problem describe(const Operands& operands,
                                 const std::optional<TensorSpec>& out) const {
    return window_ ? Problem::conv2d(specs_of(operands), *window_, options_, out)
                   : Problem::matmul(specs_of(operands), options_, out);
  }

  [[nodiscard]] Values by_reference(const OperandSet<Tensor>& tensors) const {
    const Operands operands{tensors.x, tensors.w, tensors.bias};
    const Tensor out(describe(operands, {}).output());
    if (window_) {
      conv2d(operands, out, *window_, options_, {.algorithm = "reference"});
    } else {
      matmul(operands, out, options_, {.algorithm = "reference"});
    }
    return values_of(out);
  }

  void judge(const Plan& plan, const Values& results) const {
    const Problem& problem = plan.problem();
    const Task& task = problem.details().task;
    const bool same_bits = task.is_integer() || task.precision() == Precision::ordered ||
                           task.has(Feature::accumulator);
    const double roundoffs = same_bits ? 0
                                       : static_cast<double>(task.geometry.depth() + 8) +
                                             measure::extra_roundoffs(problem, plan.algorithm(),
                                                                      problem.output().device);
    for (std::size_t i = 0; i < results.size(); ++i) {
      ASSERT_NEAR(results[i], expected_[i], same_bits ? 0 : roundoffs * 0x1p-24 * magnitudes_[i])
          << "at " << i;
    }
  }

  std::optional<Window> window_;
  Options options_;
  Tensor x_;
  Tensor w_;
  Tensor bias_;
  Values expected_;
  Values magnitudes_;
};

class Formats : public DeviceTest {
 protected:
  /// Stops at the first failure.
  static void check(const Shape& x, const Shape& w, const std::optional<Window>& window = {},
                    Precision precision = Precision::strict) {
    for (Options options : datapaths()) {
      options.precision = precision;
      const Product product(x, w, window, options);
      bool prepared = false;
      for (const Place place : kPlaces) {
        for (const Given given : {Given::floats, Given::codes_of_w, Given::codes_of_both}) {
          // The groups of x's own codes would not start anew in each of the convolution's.
          if (given == Given::codes_of_both && window && window->groups > 1) continue;
          prepared = !prepared;
          EXPECT_GT(product.check(device(), place, given, {.prepared_weights = prepared}), 1);
          if (HasFailure()) return;
        }
      }
    }
  }
};

TEST_P(Formats, MatrixProducts) {
  check({37, 171}, {171, 45});
  check({2, 256}, {256, 70});
  check({3, 1, 5, 96}, {2, 96, 8});
}

TEST_P(Formats, Convolutions) {
  check({2, 50, 7, 6}, {9, 50, 3, 3}, Window{.padding = Padding::all(1)});
  check({2, 3, 9, 9}, {5, 3, 3, 2}, Window{.dilation = {2, 1}, .flip = true});
  check({2, 80, 6, 5}, {8, 40, 2, 3},
        Window{.stride = {2, 1}, .padding = {2, 0, 0, 1}, .groups = 2, .flip = true});
  check({2, 35, 1, 1}, {5, 35, 2, 2}, Window{.padding = Padding::all(1)});
  check({2, 16, 6, 6}, {16, 1, 3, 3}, Window{.padding = Padding::all(1), .groups = 16});
}

TEST_P(Formats, OrderedSumsHaveTheReferencesBits) {
  check({9, 100}, {100, 11}, {}, Precision::ordered);
  check({1, 40, 4, 4}, {5, 40, 2, 2}, Window{.padding = Padding::all(1)}, Precision::ordered);
}

TEST_P(Formats, AccumulatorsHaveTheReferencesBits) {
  const Window window{.stride = {2, 1}, .padding = {2, 0, 0, 1}, .groups = 2, .flip = true};
  for (const Options& options : stepwise_datapaths()) {
    const Product wide({3, 72}, {72, 700}, {}, options);
    const std::size_t limit = wide.workspace_bytes(device()) * 4 / 5;
    EXPECT_GT(wide.check(device(), Place::same, Given::codes_of_w, {.workspace_limit = limit}), 0);
    for (const Product& product : {Product({2, 1, 19, 171}, {3, 171, 13}, {}, options),
                                   Product({2, 80, 6, 5}, {8, 40, 2, 3}, window, options)}) {
      bool prepared = false;
      for (const Place place : kPlaces) {
        prepared = !prepared;
        EXPECT_GT(product.check(device(), place, Given::codes_of_w, {.prepared_weights = prepared}),
                  0);
      }
      if (HasFailure()) return;
    }
  }
}

TEST_P(Formats, ALimitCutsTheProductIntoPieces) {
  // A piece has at least 256 filters or pixels.
  for (const Options& options : datapaths()) {
    for (const Product& product :
         {Product({20, 72}, {72, 790}, {}, options),
          Product({27, 40, 6, 6}, {11, 40, 2, 2}, Window{.padding = {1, 0, 1, 0}}, options)}) {
      const std::size_t limit = product.workspace_bytes(device()) * 2 / 3;
      int count = 0;
      for (const bool prepared : {false, true}) {
        count += product.check(device(), Place::same, Given::codes_of_w,
                               {.workspace_limit = limit, .prepared_weights = prepared});
      }
      EXPECT_GT(count, 0);
      if (HasFailure()) return;
    }
  }
}

TEST_P(Formats, GiveRealUnits) {
  // x becomes 2 * (7, -2, 2), and w becomes (15, 0, 5) / 2 with the zero point 3.
  const Tensor x = tensor_of(DType::f64, {1, 3}, {14, -5, 3}, device());
  const Quantized w(tensor_of(DType::f32, {3, 1}, {6, -1.5, 1.25}, device()), "uint4", {-2});
  const Options options{.x_format = "int4", .w_format = "uint4"};
  const PreparedWeights weights(w.codes(), w.scales(), {});
  const Operands operands{.x = x, .w = weights.view(), .w_scales = weights.scales()};
  const Tensor out(Problem::matmul(specs_of(operands), options).output());
  matmul(operands, out, options, {.weights = &weights});
  EXPECT_EQ(out.spec.dtype, DType::f32);
  EXPECT_EQ(values_of(out), Values{14 * 6 + 4 * 1.5 + 4 * 1});

  ANYMUL_EXPECT_ERROR(InvalidArgument, "no scales", matmul({x, w.codes()}, out, options));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "prepared",
                      matmul({.x = x, .w = weights.view(), .w_scales = w.scales()}, out, options,
                             {.weights = &weights}));
}

TEST_P(Formats, PreparedWeightsKeepEachFormatApart) {
  const Tensor x = normal_tensor({20, 64}).to(device());
  const Tensor w = normal_tensor({64, 24}).to(device());
  const PreparedWeights weights(w);
  const Tensor out(TensorSpec::dense(DType::f32, {20, 24}, device()));
  for (const char* x_format : {"int8", "uint8", "e4m3", "mxfp8", "nvfp4"}) {
    for (const char* w_format : {"int8", "int4", "int4:group=32", "e4m3", "e5m2", "mxfp4"}) {
      const Options options{.x_format = x_format, .w_format = w_format};
      matmul({x, w}, out, options);
      const Values expected = values_of(out);
      matmul({x, weights.view()}, out, options, {.weights = &weights});
      const Values results = values_of(out);
      for (std::size_t i = 0; i < results.size(); ++i) {
        ASSERT_NEAR(results[i], expected[i], 1e-4) << x_format << " by " << w_format;
      }
    }
  }
}

TEST_P(Formats, WinogradsTransformsRefuseThem) {
  const OperandSpecs operands{TensorSpec::dense(DType::f16, {1, 4, 8, 8}, device()),
                              TensorSpec::dense(DType::f16, {4, 4, 3, 3}, device())};
  for (const char* format : {"fp32", "bf16", "e4m3"}) {
    const Problem problem = Problem::conv2d(operands, {}, {.x_format = format, .w_format = format});
    ANYMUL_EXPECT_ERROR(InvalidArgument, "format", WinogradTransforms(problem));
  }
}

ANYMUL_TEST_ON_EACH_DEVICE(Formats);

}  // namespace
}  // namespace anymul::test
