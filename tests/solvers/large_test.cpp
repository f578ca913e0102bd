// Tensors of more than 2^31 elements, and more than 65,535 tiles along one axis, checked on
// samples. These need about 20 GB on the device, and run when ANYMUL_LARGE_TESTS is 1.
#include <gtest/gtest.h>

#include "measure/random.hpp"
#include "problem/details.hpp"
#include "support/environment.hpp"
#include "support/kinds.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using enum DType;

/// These multipliers run the emulating solvers, yet their products of small integers are exact.
constexpr const char* kFloats = "trunc:frac=8,cut=0";
constexpr const char* kCodes = "trunc:bits=8,cut=0,signed";

/// A tensor that repeats a row of small integers, so that the host knows all its elements.
class Patterned {
 public:
  Patterned(const TensorSpec& spec, std::size_t period) : tensor_(spec), pattern_(period) {
    Random random(period);
    for (double& value : pattern_) value = static_cast<double>(random.between(-2, 2));
    measure::fill(tensor_, tensor_of(spec.dtype, {static_cast<std::int64_t>(period)}, pattern_));
  }

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] double at(std::int64_t offset) const { return pattern_[offset % pattern_.size()]; }

 private:
  Tensor tensor_;
  std::vector<double> pattern_;
};

double sum_at(const Geometry& geometry, const Patterned& x, const Patterned& w, const Pixel& pixel,
              std::int64_t filter) {
  double sum = 0;
  for (std::int64_t tap = 0; tap < geometry.taps(); ++tap) {
    const std::int64_t r = tap / geometry.columns.taps;
    const std::int64_t s = tap % geometry.columns.taps;
    const Pixel source{pixel.group, pixel.image, geometry.rows.source(pixel.row, r),
                       geometry.columns.source(pixel.column, s)};
    if (!geometry.rows.inside(source.row) || !geometry.columns.inside(source.column)) continue;
    const std::int64_t first = geometry.offset(geometry.w.group, pixel.group) +
                               filter * geometry.w.filter + r * geometry.w.row +
                               s * geometry.w.column;
    for (std::int64_t c = 0; c < geometry.channels; ++c) {
      sum += x.at(offset_of(geometry, geometry.x, source) + c * geometry.x.channel) *
             w.at(first + c * geometry.w.channel);
    }
  }
  return sum;
}

class Large : public DeviceTest {
 protected:
  void SetUp() override {
    if (!large_tests()) GTEST_SKIP() << "ANYMUL_LARGE_TESTS is not 1";
    DeviceTest::SetUp();
  }
  void TearDown() override {
    if (!IsSkipped()) release_memory(device());
  }

  static void check(const Case& test) {
    const Problem problem = problem_of(test, device());
    const Patterned x(problem.operands().x, 100'003);
    const Patterned w(problem.operands().w, 10'007);
    const Tensor out(problem.output());
    const std::vector<Algorithm> all = algorithms(problem);
    for (const Algorithm& algorithm : all) {
      if (!algorithm.declined.empty()) continue;
      if (algorithm.estimated_seconds > 1 && &algorithm != &all.front()) continue;
      SCOPED_TRACE(algorithm.name + ": " + problem.to_string());
      measure::fill(out, tensor_of(out.spec.dtype, {100'003}, {-30'000}));
      const CallOptions call{.algorithm = algorithm.name};
      if (test.is_matmul) {
        matmul({x.tensor(), w.tensor()}, out, test.options, call);
      } else {
        conv2d({x.tensor(), w.tensor()}, out, test.window, test.options, call);
      }
      check_samples(problem.details().task, x, w, out, algorithm.name.starts_with("winograd"));
    }
  }

 private:
  static void check_samples(const Task& task, const Patterned& x, const Patterned& w,
                            const Tensor& out, bool inexact) {
    const Geometry& geometry = task.geometry;
    const ImageStrides& strides = task.epilogue.out_strides;
    Random random(1);
    const auto draw = [&](std::int64_t size) {
      return random.among({std::int64_t{0}, size - 1, size - 1, random.between(0, size - 1),
                           random.between(0, size - 1)});
    };
    for (int sample = 0; sample < 100; ++sample) {
      const Pixel pixel = pixel_at(geometry, draw(geometry.groups()), draw(geometry.pixels()));
      const std::int64_t filter = draw(geometry.filters);
      const std::int64_t at = offset_of(geometry, strides, pixel) + filter * strides.channel;
      const ConstTensorView cell{static_cast<std::byte*>(out.data) + at * size_of(out.spec.dtype),
                                 TensorSpec::dense(out.spec.dtype, {}, device())};
      const double exact = sum_at(geometry, x, w, pixel, filter);
      ASSERT_NEAR(values_of(cell)[0], values_of(tensor_of(out.spec.dtype, {}, {exact}))[0],
                  inexact ? 0.5 : 0)
          << "at element " << at;
    }
  }
};

TEST_P(Large, AnInputOfMoreThan2To31Elements) {
  for (const Kind& kind :
       {Kind{"exact", f16, f16}, Kind{kFloats, f16, f16}, Kind{kCodes, i8, i8}}) {
    const Case test = convolution(kind, {1, 514, 2048, 2048}, {1, 514, 3, 3}, 1);
    check(test);
    check(in_order(test, Order::turned));
  }
}

TEST_P(Large, AnOutputOfMoreThan2To31Elements) {
  for (const Kind& kind :
       {Kind{"exact", f16, f16}, Kind{kFloats, f16, f16}, Kind{kCodes, i8, i8}}) {
    check(product(kind, {46400, 16}, {16, 46400}));
  }
  check(convolution({"exact", f16, f16}, {33, 8, 1024, 1024}, {64, 8, 3, 3}, 1));
  check(in_order(convolution({"exact", f16, f16}, {33, 64, 1024, 1024}, {64, 1, 3, 3}, 1),
                 Order::turned));
}

TEST_P(Large, MoreThan65535TilesAlongOneAxis) {
  constexpr std::int64_t kLong = 65536 * 256 + 5;
  for (const Kind& kind : {Kind{"exact"}, Kind{kFloats}, Kind{kCodes, i8, i8}}) {
    check(product(kind, {kLong, 8}, {8, 3}));
    check(product(kind, {3, 8}, {8, kLong}));
    check(product(kind, {70000, 16, 16}, {70000, 16, 16}));
    check(convolution(kind, {1, 2, kLong, 1}, {2, 2, 3, 3}, 1));
    check(convolution(kind, {1, 2, 1, kLong}, {2, 2, 3, 3}, 1));
    check(convolution(kind, {70000, 2, 4, 4}, {2, 2, 3, 3}, 1));
    check(convolution(kind, {1, 140000, 4, 4}, {140000, 2, 3, 3}, 1));
  }
}

TEST_P(Large, ThinBf16ProductsRoundOnce) {
  check(product({"exact", bf16, bf16}, {64, 14336}, {14336, 4096}));
  check(product({"exact", bf16, bf16}, {64, 4096}, {4096, 14336}));
}

ANYMUL_TEST_ON_EACH_DEVICE(Large);

}  // namespace
}  // namespace anymul::test
