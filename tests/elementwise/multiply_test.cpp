#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "anymul/multiply.hpp"
#include "multiplier/model.hpp"
#include "support/environment.hpp"
#include "support/netlists.hpp"
#include "support/placed.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using enum DType;

struct Arithmetic {
  Multiplier multiplier;
  DType x;
  DType w;
  std::optional<DType> out;
};

/// Any bits at all, so floats have every exponent, and codes need masking.
Tensor random_tensor(DType dtype, const Shape& shape, std::uint64_t seed) {
  const Tensor tensor(TensorSpec::dense(dtype, shape));
  std::mt19937_64 random(seed);
  auto* bytes = static_cast<std::uint8_t*>(tensor.data);
  std::generate_n(bytes, tensor.spec.elements() * size_of(dtype), std::ref(random));
  return tensor;
}

Multiplier random_table(int x_bits, int w_bits, std::int64_t least, std::int64_t most,
                        OperandFormat format) {
  std::mt19937_64 random(x_bits);
  std::vector<std::int64_t> table(std::size_t{1} << (x_bits + w_bits));
  for (std::int64_t& product : table) product = std::uniform_int_distribution(least, most)(random);
  return Multiplier::from_table(table, x_bits, w_bits, format);
}

Multiplier random_ports(const FloatPorts& ports, int bits, int product_bits) {
  const Multiplier patterns =
      random_table(bits, bits, 0, (1 << product_bits) - 1, OperandFormat::unsigned_int);
  return Multiplier::from_float_table(patterns.table(), ports);
}

Multiplier wide_terms() {
  Term term{3, std::vector<std::int32_t>(1 << 14), std::vector<std::int32_t>(1 << 13)};
  std::iota(term.x.begin(), term.x.end(), -5);
  std::iota(term.w.rbegin(), term.w.rend(), 0);
  return Multiplier::from_terms(std::vector{term}, 14, 13);
}

Multiplier netlist(int x_bits, int w_bits, OperandFormat format) {
  return multiplier_from_netlist(or_array(x_bits, w_bits, 5), format);
}

std::vector<Arithmetic> every_kind() {
  using Port = OperandFormat;
  return {{"exact", u8, u8},
          {"exact", i8, u8},
          {"exact", i8, i8, i64},
          {"exact", u16, u16},
          {"exact", i16, i8, i32},
          {"exact", f16, f16},
          {"exact", bf16, bf16, f32},
          {"exact", f32, f32, bf16},
          {"exact", f64, f64},
          {"trunc:bits=8,cut=6", u8, u8},
          {"trunc:bits=8,cut=6,signed", i8, i8},
          {"trunc:bits=8,cut=6,signed", i32, i16, i64},
          {"drum:bits=5,keep=3", u8, u8},
          {"mitchell:bits=7,signmag", i8, i8},
          {"mitchell:bits=8,signmag", i16, i8},
          {"kulkarni:bits=12", u8, u8, i32},
          {"perforated:bits=16,rows=3", u16, u16},
          {"trunc:bits=16,cut=12,signed", i16, i32},
          {random_table(8, 8, 0, 65535, Port::unsigned_int), u8, u8},
          {random_table(8, 6, -30000, 35535, Port::signed_int), i8, i8},
          {random_table(8, 8, -1, 65535, Port::unsigned_int), u8, u8},
          {random_table(8, 8, 7, 7, Port::unsigned_int), u8, u8},
          {random_table(10, 9, -(1 << 20), 1 << 20, Port::signed_int), i16, i16},
          {wide_terms(), u16, u16},
          {netlist(16, 16, Port::unsigned_int), u16, u16},
          {netlist(16, 16, Port::unsigned_int), u8, u8},
          {netlist(13, 7, Port::signed_int), i16, i8, i32},
          {netlist(9, 14, Port::sign_magnitude), i32, i16},
          {netlist(24, 24, Port::floating), f32, f32},
          {netlist(13, 13, Port::floating), f16, f16},
          {"trunc:frac=8,cut=4", f32, f32},
          {"trunc:frac=24,cut=20", f32, f32},
          {"mitchell:frac=11", f16, f16},
          {"drum:frac=8,keep=4", bf16, bf16, f32},
          {"lmul:frac=8", f32, f32, f16},
          {random_table(6, 6, 0, 4095, Port::floating), f32, f32},
          {random_ports({"e4m3", "e5m2", "e4m3"}, 8, 8), u8, u8},
          {random_ports({"e4m3", "e4m3", "fp16"}, 8, 16), u8, u8},
          {random_ports({"e2m1", "e2m1", "e3m2"}, 4, 6), u8, u8, bf16}};
}

/// The reference solver's, from a batch of 1x1 matrices.
std::vector<double> reference_products(const Multiplier& multiplier, ConstTensorView x,
                                       ConstTensorView w, TensorSpec out) {
  out = TensorSpec::dense(out.dtype, out.shape);
  for (TensorSpec* spec : {&x.spec, &w.spec, &out}) {
    spec->shape.insert(spec->shape.end(), {1, 1});
    spec->strides.insert(spec->strides.end(), {1, 1});
  }
  Options options{.multiplier = multiplier};
  if (const auto ports = multiplier.ports()) {
    options.x_format = ports->x + ":per=none";
    options.w_format = ports->w + ":per=none";
  }
  const Tensor products(out);
  matmul({x, w}, products, options, {.algorithm = "reference"});
  return values_of(products);
}

class Multiply : public DeviceTest {
 protected:
  static void check(const Arithmetic& arithmetic, const Shape& x_shape, const Shape& w_shape,
                    std::array<Place, 3> places = {}) {
    const Multiplier& multiplier = arithmetic.multiplier;
    SCOPED_TRACE(multiplier.name() + " on " + std::string(to_string(arithmetic.x)) + " " +
                 testing::PrintToString(std::tuple(x_shape, w_shape, places)));
    const Tensor x = random_tensor(arithmetic.x, x_shape, 1);
    const Tensor w = random_tensor(arithmetic.w, w_shape, 2);
    TensorSpec spec = multiply_output(x.spec, w.spec, multiplier);
    spec.dtype = arithmetic.out.value_or(spec.dtype);

    Placer place_x(places[0], device());
    Placer place_w(places[1], device());
    const GuardedOutput out(spec, places[2], device());
    multiply(place_x(x), place_w(w), out.view(), multiplier);
    const std::vector<double> products = out.take();
    const std::vector<double> expected = reference_products(multiplier, x, w, spec);
    ASSERT_EQ(products.size(), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (std::isnan(expected[i]) && std::isnan(products[i])) continue;
      ASSERT_EQ(products[i], expected[i]) << "at " << i;
    }
  }
};

TEST_P(Multiply, MatchesTheReferenceForEveryKindOfMultiplier) {
  for (const Arithmetic& arithmetic : every_kind()) {
    check(arithmetic, {4099}, {4099});
    // The reference takes a netlist gate by gate.
    const bool is_slow = arithmetic.multiplier.model().core().kind == CoreKind::netlist;
    check(arithmetic, {is_slow ? 3 : 260, 1}, {256});
  }
}

TEST_P(Multiply, TakesAnyLength) {
  for (const std::int64_t length : {0, 1, 3, 4, 5, 2048, 16387, 65538}) {
    check({"mitchell:bits=8", u8, u8}, {length}, {length});
    check({"mitchell:bits=8", u8, u8}, {length}, {});
    check({"mitchell:bits=8", u8, u8}, {1}, {length});
  }
  // These give each of a GPU's blocks several turns, and have the CPU tabulate a float core.
  check({"mitchell:bits=8", u8, u8}, {2'300'001}, {2'300'001});
  check({"drum:frac=8,keep=4", f32, f32}, {600'000}, {600'000});
}

TEST_P(Multiply, BroadcastsTensorsOfAnyStridesAndAlignment) {
  const std::vector<std::pair<Shape, Shape>> shapes{
      {{}, {}},         {{3, 5, 8}, {3, 5, 8}}, {{3, 5, 8}, {8}},    {{3, 1, 1}, {2, 3, 4, 6}},
      {{7, 1}, {1, 9}}, {{6, 1, 12}, {5, 1}},   {{2, 2100}, {2, 1}}, {{0, 1}, {3}}};
  for (const Arithmetic& arithmetic :
       {Arithmetic{"perforated:bits=8,rows=2", u8, u8}, Arithmetic{"lmul:frac=8", f16, f16}}) {
    for (const auto& [x_shape, w_shape] : shapes) {
      for (const Place x : kPlaces) {
        for (const Place w : kPlaces) {
          for (const Place out : kPlaces) check(arithmetic, x_shape, w_shape, {x, w, out});
        }
      }
    }
  }
}

TEST_P(Multiply, KeepsTheSignOfZeroAndWorksInPlace) {
  for (const char* multiplier : {"exact", "mitchell:frac=8"}) {
    const Tensor x = tensor_of(f32, {5000}, {0, 3, -0.0, -5}, device());
    const Tensor w = tensor_of(f32, {}, {-2}, device());
    multiply(x, w, x, multiplier);
    const std::vector<double> products = values_of(x);
    EXPECT_EQ(products, values_of(tensor_of(f32, {5000}, {0, -6, 0, 10})));
    EXPECT_TRUE(std::signbit(products[0]));
    EXPECT_FALSE(std::signbit(products[2]));
  }
}

TEST_P(Multiply, RefusesWhatHasNoMeaning) {
  const auto make = [&](DType dtype, const Shape& shape) {
    return tensor_of(dtype, shape, {1}, device());
  };
  const Tensor codes = make(u8, {2, 3});
  const Tensor reals = make(f32, {2, 3});
  const Tensor out = make(i32, {2, 3});
  const char* const unsigned_core = "trunc:bits=8,cut=2";
  ANYMUL_EXPECT_ERROR(InvalidArgument, "do not broadcast", multiply(codes, make(u8, {2}), out));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "out has shape [3]; expected [2, 3]",
                      multiply(codes, codes, make(i32, {3})));
  ANYMUL_EXPECT_ERROR(InvalidType, "expected int32 or int64", multiply(codes, codes, codes));
  ANYMUL_EXPECT_ERROR(InvalidType, "takes integer codes",
                      multiply(reals, reals, out, unsigned_core));
  ANYMUL_EXPECT_ERROR(InvalidType, "takes unsigned codes",
                      multiply(make(i8, {3}), codes, out, unsigned_core));
  ANYMUL_EXPECT_ERROR(InvalidType, "x is uint8", multiply(codes, codes, reals, "lmul:frac=8"));
  ANYMUL_EXPECT_ERROR(InvalidType, "bit patterns",
                      multiply(reals, reals, reals, random_ports({"e2m1", "e2m1", "e2m1"}, 4, 4)));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "overflow int32",
                      multiply(make(u16, {3}), make(u16, {2, 1}), out));
  const TensorView first_row(reals.data, TensorSpec::dense(f32, {3}, device()));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "out overlaps w", multiply(reals, first_row, reals));
}

ANYMUL_TEST_ON_EACH_DEVICE(Multiply);

TEST(MultiplyOutput, FollowsTheLayoutOfAnOperandOfItsShape) {
  const TensorSpec image = TensorSpec::dense(u8, {2, 3, 4, 5}, {}, Layout::channels_last);
  const TensorSpec gains = TensorSpec::dense(u8, {3, 1, 1});
  const TensorSpec expected = TensorSpec::dense(i32, image.shape, {}, Layout::channels_last);
  EXPECT_EQ(multiply_output(image, gains), expected);
  EXPECT_EQ(multiply_output(gains, image), expected);
  EXPECT_EQ(multiply_output(gains, TensorSpec::dense(u8, {5}), "mitchell:bits=12"),
            TensorSpec::dense(i64, {3, 1, 5}));
}

}  // namespace
}  // namespace anymul::test
