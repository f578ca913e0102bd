#include <cmath>
#include <limits>

#include "arithmetic/epilogue.hpp"
#include "support/buffer.hpp"
#include "support/case.hpp"
#include "support/environment.hpp"

namespace anymul::test {
namespace {

constexpr DType kFloats[] = {DType::f16, DType::bf16, DType::f32, DType::f64};
constexpr double kA = 2;
constexpr double kB = -0.3;

double unit_roundoff(DType type) {
  if (type == DType::f16) return 0x1p-11;
  if (type == DType::bf16) return 0x1p-8;
  return type == DType::f32 ? 0x1p-24 : 0x1p-53;
}

TensorSpec line(DType type, std::int64_t length, bool aligned = true) {
  TensorSpec spec = TensorSpec::dense(type, {length});
  if (!aligned) spec.alignment = static_cast<int>(size_of(type));
  return spec;
}

HostBuffer random_buffer(const TensorSpec& spec, std::uint64_t seed) {
  HostBuffer buffer(spec);
  Random random(seed);
  for (std::size_t i = 0; i < buffer.size(); ++i) buffer.set(i, random.normal());
  return buffer;
}

void expect_projection(const HostBuffer& x, const HostBuffer& y, const HostBuffer& out,
                       Activation activation) {
  const DType type = out.spec().dtype;
  const double arithmetic = 16 * unit_roundoff(type == DType::f64 ? type : DType::f32);
  EXPECT_TRUE(out.guards_are_intact());
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double expected = activate(activation, kA * x.get(i) + kB * y.get(i));
    const double magnitude = 1 + std::abs(kA * x.get(i)) + std::abs(kB * y.get(i));
    ASSERT_NEAR(out.get(i), expected,
                unit_roundoff(type) * std::abs(expected) + arithmetic * magnitude)
        << to_string(type) << " " << to_string(activation) << ", " << i << " of " << out.size();
  }
}

class Project : public DeviceTest {
 protected:
  static HostBuffer run(const HostBuffer& x, const HostBuffer& y, const TensorSpec& out_spec,
                        Activation activation) {
    HostBuffer out(out_spec);
    const DeviceBuffer device_out(out, device());
    const DeviceBuffer device_x(x, device());
    const DeviceBuffer device_y(y, device());
    project(device_x.view(), device_y.view(), kA, kB, device_out.view(), activation);
    device_out.read(out);
    return out;
  }

  static void check(const TensorSpec& x_spec, const TensorSpec& y_spec, const TensorSpec& out_spec,
                    Activation activation = Activation::none) {
    const HostBuffer x = random_buffer(x_spec, 1);
    const HostBuffer y = random_buffer(y_spec, 2);
    expect_projection(x, y, run(x, y, out_spec, activation), activation);
  }
};

TEST_P(Project, MatchesTheDefinitionForEveryTypeAndActivation) {
  using enum Activation;
  for (const DType type : kFloats) {
    for (const Activation activation : {none, relu, sigmoid, tanh, gelu, silu}) {
      check(line(type, 4500), line(type, 4500), line(type, 4500), activation);
    }
  }
}

TEST_P(Project, TakesAnyLengthAndAlignment) {
  for (const DType type : kFloats) {
    for (const std::int64_t length : {0, 1, 3, 31, 64, 1023, 1024, 1025, 4200}) {
      for (const int aligned : {0b000, 0b001, 0b010, 0b100, 0b111}) {
        check(line(type, length, (aligned & 1) != 0), line(type, length, (aligned & 2) != 0),
              line(type, length, (aligned & 4) != 0));
      }
    }
  }
}

TEST_P(Project, TakesAnyStrides) {
  for (const DType type : kFloats) {
    const TensorSpec plain = TensorSpec::dense(type, {2, 5, 7, 9});
    const TensorSpec turned = TensorSpec::dense(type, plain.shape, {}, Layout::channels_last);
    const auto strided = [&](const Shape& strides) {
      return TensorSpec{type, plain.shape, strides};
    };
    check(turned, turned, turned);
    check(plain, turned, plain);
    check(strided({0, 1, 0, 5}), strided({-315, -63, -9, -1}), strided({800, 160, 20, 2}));
  }
}

TEST_P(Project, WorksInPlace) {
  for (const DType type : kFloats) {
    for (const bool into_x : {true, false}) {
      const HostBuffer x = random_buffer(line(type, 5001, false), 1);
      const HostBuffer y = random_buffer(line(type, 5001), 2);
      const DeviceBuffer device_x(x, device());
      const DeviceBuffer device_y(y, device());
      const DeviceBuffer& target = into_x ? device_x : device_y;
      project(device_x.view(), device_y.view(), kA, kB, target.view(), Activation::sigmoid);
      HostBuffer out = into_x ? x : y;
      target.read(out);
      expect_projection(x, y, out, Activation::sigmoid);
    }
  }
}

TEST_P(Project, SigmoidSaturatesAndKeepsNan) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<double> sums{90, 1000, kInfinity, -90, -1000, -kInfinity, std::nan("")};
  for (const DType type : kFloats) {
    const TensorSpec spec = line(type, std::ssize(sums));
    HostBuffer x(spec);
    HostBuffer y(spec);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      x.set(i, sums[i] / kA);
      y.set(i, 0);
    }
    const HostBuffer out = run(x, y, spec, Activation::sigmoid);
    for (const int i : {0, 1, 2}) EXPECT_EQ(out.get(i), 1) << to_string(type);
    for (const int i : {3, 4, 5}) EXPECT_NEAR(out.get(i), 0, 1e-38) << to_string(type);
    EXPECT_TRUE(std::isnan(out.get(6)));
  }
}

TEST_P(Project, RefusesTensorsThatOverlapOrDisagree) {
  const Tensor memory(TensorSpec::dense(DType::f32, {400}, device()));
  const auto at = [&](int first, std::int64_t length = 100, DType type = DType::f32) {
    return TensorView(static_cast<float*>(memory.data) + first,
                      TensorSpec::dense(type, {length}, device()));
  };
  const auto expect_refusal = [&](const TensorView& y, const TensorView& out, const char* cause) {
    try {
      project(at(0), y, 1, 1, out);
      ADD_FAILURE() << "no error, where " << cause;
    } catch (const InvalidArgument& error) {
      EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
    }
  };
  expect_refusal(at(200), at(1), "out overlaps x");
  expect_refusal(at(200), at(101), "out overlaps y");
  expect_refusal(at(200, 99), at(100), "y has shape [99]");
  EXPECT_THROW(project(at(0), at(200, 100, DType::f16), 1, 1, at(100)), InvalidType);
  const TensorView integers = at(0, 100, DType::i32);
  EXPECT_THROW(project(integers, integers, 1, 1, integers), InvalidType);
}

ANYMUL_TEST_ON_EACH_DEVICE(Project);

}  // namespace
}  // namespace anymul::test
