#include <cmath>
#include <limits>

#include "anymul/anymul.hpp"
#include "arithmetic/epilogue.hpp"
#include "cpu/each_instruction_set.hpp"
#include "cpu/random_views.hpp"

namespace anymul::cpu {
namespace {

/// Element `index` in row-major order.
template <class Real>
Real element(const TensorView& view, std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t axis = view.spec.shape.size(); axis-- > 0; index /= view.spec.shape[axis]) {
    offset += index % view.spec.shape[axis] * view.spec.strides[axis];
  }
  return load_as<Real>(view.data, view.spec.dtype, offset);
}

template <class Real>
void expect_projection(RandomViews& random, DType type, Activation activation, double tolerance) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto values = [&] {
    if (random.one_in(20))
      return random.pick({0.0, 1e-20, 300.0, -6e4, kInfinity, -kInfinity, std::nan("")});
    return static_cast<double>(random.between(-9999, 9999)) / 1001;
  };
  const auto shape = random.pick<Shape>({{}, {4099}, {3, 700}, {2, 19, 5, 7}});
  const TensorView x = random.view(type, shape, values);
  const TensorView y = random.view(type, shape, values);
  const TensorView out = random.one_in(3) ? x : random.view(type, shape, values);
  std::vector<Real> expected(out.spec.elements());
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    Real stored{};
    store_as(&stored, type, 0,
             activate(activation, 2 * element<Real>(x, i) + Real{-0.75} * element<Real>(y, i)));
    expected[i] = load_as<Real>(&stored, type, 0);
  }

  project(x, y, 2, -0.75, out, activation);
  const double slack = type == DType::f16 ? 1e-7 : 1e-35;
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    const auto actual = element<Real>(out, i);
    if (actual == expected[i] || (std::isnan(actual) && std::isnan(expected[i]))) continue;
    ASSERT_GT(activation, Activation::relu) << "these two are exact";
    ASSERT_NEAR(actual, expected[i], tolerance * std::abs(expected[i]) + slack)
        << to_string(type) << " " << to_string(activation);
  }
}

ANYMUL_ON_EACH_INSTRUCTION_SET(Projection);

TEST_P(Projection, FollowsTheDefinitionInAnyLayout) {
  RandomViews random(1);
  for (int i = 0; i < 18; ++i) {
    const auto activation = static_cast<Activation>(i % 6);
    expect_projection<double>(random, DType::f64, activation, 2e-15);
    expect_projection<float>(random, DType::f32, activation, 6e-7);
    expect_projection<float>(random, DType::f16, activation, 0x1p-10);
    expect_projection<float>(random, DType::bf16, activation, 0x1p-7);
  }
}

}  // namespace
}  // namespace anymul::cpu
