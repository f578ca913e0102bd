#include <gtest/gtest.h>

#include <cmath>

#include "attention/call.hpp"
#include "support/check.hpp"
#include "support/environment.hpp"
#include "support/placed.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using Values = std::vector<double>;

constexpr std::int64_t kBatch = 2;
constexpr std::int64_t kHeads = 4;
constexpr std::int64_t kSharing = 2;
constexpr std::int64_t kQueries = 21;
constexpr std::int64_t kKeys = 45;
constexpr std::int64_t kChannels = 24;
constexpr std::int64_t kValueChannels = 16;
constexpr std::int64_t kWindow = 30;

/// Its product with 0 is not 0, so a masked key that took part would show.
Multiplier biased() {
  std::vector<std::int64_t> table;
  for (int x = 0; x < 256; ++x) {
    for (int w = 0; w < 256; ++w) table.push_back((x & ~1) * w + (w & 5) + 1);
  }
  return Multiplier::from_table(table, 8, 8);
}

class Attention : public DeviceTest {
 protected:
  static AttentionOptions in_window(const Options& product) {
    return {.qk = product, .pv = product, .causal = true, .window = kWindow};
  }

  /// Exact attention in plain loops.
  [[nodiscard]] Values by_definition() const {
    const Values q = values_of(q_);
    const Values k = values_of(k_);
    const Values v = values_of(v_);
    const Values mask = values_of(mask_);
    Values out(out_.elements());
    for (std::int64_t row = 0; row < kBatch * kHeads * kQueries; ++row) {
      const std::int64_t position = kKeys - kQueries + row % kQueries;
      double total = 0;
      for (std::int64_t key = 0; key <= position; ++key) {
        if (position - key >= kWindow || mask[row / (kHeads * kQueries) * kKeys + key] == 0)
          continue;
        const std::int64_t token = row / (kSharing * kQueries) * kKeys + key;
        double score = 0;
        for (int c = 0; c < kChannels; ++c)
          score += q[row * kChannels + c] * k[token * kChannels + c];
        const double weight = std::exp(score / std::sqrt(kChannels));
        total += weight;
        for (int c = 0; c < kValueChannels; ++c) {
          out[row * kValueChannels + c] += weight * v[token * kValueChannels + c];
        }
      }
      for (int c = 0; c < kValueChannels; ++c) out[row * kValueChannels + c] /= total;
    }
    return out;
  }

  [[nodiscard]] Values by_reference(const AttentionOptions& options) const {
    const Tensor out(out_);
    attention({q_, k_, v_, mask_}, out, options, {.algorithm = "reference"});
    return values_of(out);
  }

  /// On each solver that takes both products, and on the planner's choice.
  void check(const AttentionOptions& options, const Values& expected, double tolerance) const {
    std::vector<std::string> solvers = solver_names(device());
    solvers.emplace_back();
    int count = 0;
    for (const Place place : kPlaces) {
      Placer put(place, device());
      const AttentionOperands operands{put(q_), put(k_), put(v_), put(mask_)};
      const GuardedOutput out(out_, place, device());
      for (const std::string& solver : solvers) {
        SCOPED_TRACE(solver + " under " + options.qk.multiplier.name());
        const CallOptions where{.algorithm = solver};
        std::optional<AttentionCall> call;
        const std::string refusal = error_of([&] { call.emplace(operands, options, where); });
        if (!call) {
          EXPECT_PRED_FORMAT2(testing::IsSubstring, "does not apply", refusal);
          continue;
        }
        const GuardedWorkspace workspace(call->workspace_bytes(), device());
        call->run(out.view(), {workspace.data(), call->workspace_bytes()});
        const Values results = out.take();
        EXPECT_TRUE(workspace.guards_are_intact());
        for (std::size_t i = 0; i < results.size(); ++i) {
          ASSERT_NEAR(results[i], expected[i], tolerance) << "at " << i;
        }
        ++count;
      }
    }
    EXPECT_GE(count, 3 * std::ssize(kPlaces));
  }

  Tensor q_ = normal_tensor({kBatch, kHeads, kQueries, kChannels});
  Tensor k_ = normal_tensor({kBatch, kHeads / kSharing, kKeys, kChannels});
  Tensor v_ = normal_tensor({kBatch, kHeads / kSharing, kKeys, kValueChannels});
  Tensor mask_ = tensor_of(DType::u8, {kBatch, 1, 1, kKeys}, {1, 1, 0, 1, 1, 1, 0});
  TensorSpec out_ = TensorSpec::dense(DType::f32, {kBatch, kHeads, kQueries, kValueChannels});
};

TEST_P(Attention, FollowsItsDefinition) { check(in_window({}), by_definition(), 1e-5); }

TEST_P(Attention, IntegersGiveTheSameBitsEverywhere) {
  for (const Options& product :
       {Options{.multiplier = biased(), .x_format = "uint8", .w_format = "uint8"},
        Options{.multiplier = biased(), .x_format = "uint8:group=16", .w_format = "uint4:group=8"},
        Options{.x_format = "int8:per=tensor", .w_format = "int8:per=tensor"}}) {
    check(in_window(product), by_reference(in_window(product)), 0);
  }
}

TEST_P(Attention, SmallFloatsAgreeWithTheReference) {
  // These scores are exact in any order, so no probability can round the other way.
  for (const Options& product :
       {Options{.multiplier = "lmul:frac=4,carry", .x_format = "mxfp6", .w_format = "mxfp4"},
        Options{.x_format = "e2m3", .w_format = "uint4"},
        Options{.x_format = "nvfp4", .w_format = "nvfp4"}}) {
    check(in_window(product), by_reference(in_window(product)), 1e-5);
  }
}

TEST_P(Attention, EightBitsStayNearTheFloats) {
  check(in_window({.x_format = "uint8", .w_format = "uint8"}), by_definition(), 0.03);
}

TEST_P(Attention, NamesWhatIsWrong) {
  const Tensor q = q_.to(device());
  const Tensor k = k_.to(device());
  const Tensor out(TensorSpec::dense(DType::f32, q.spec.shape, device()));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "overlaps q", attention({q, k, k}, q));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "out has shape", attention({q, k, v_.to(device())}, out));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "qk takes only",
                      attention({q, k, k}, out, {.qk = {.alpha = 2}}));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "each probability is in fp32",
                      attention({q, k, k}, out, {.pv = {.multiplier = biased()}}));
}

ANYMUL_TEST_ON_EACH_DEVICE(Attention);

}  // namespace
}  // namespace anymul::test
