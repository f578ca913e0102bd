#include "support/kinds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace anymul::test {
namespace {

using enum DType;

/// Three terms, a part that depends on w alone, and T(0, 0) other than 0.
Multiplier low_rank_table(OperandFormat format) {
  const auto core = [](std::int64_t x, std::int64_t w) {
    return (x & ~3) * (w & ~1) + 2 * (x & 3) * (w >> 2) + ((x >> 4) & 1) * (w & 7) + (w & 5) + 32;
  };
  return Multiplier::from_function(core, 8, 8, format).with_name("low-rank");
}

bool takes_codes(const Case& test) { return !is_float(test.x_type) || test.options.quantize_x; }

Quantization random_quantization(const Multiplier& multiplier, int bits, Random& random) {
  OperandFormat format = multiplier.format();
  if (format == OperandFormat::native) {
    format = random.among({OperandFormat::signed_int, OperandFormat::unsigned_int});
    bits = 8;
  }
  const int count = 1 << std::min(bits, 12);
  Quantization to{random.among({0.25F, 0.0371F, 3.0F}), 0, 0, count - 1};
  if (format == OperandFormat::signed_int) to = {to.scale, 0, -count / 2, count / 2 - 1};
  if (format == OperandFormat::sign_magnitude) {
    to.max = random.one_in(2) ? count - 1 : count / 2 - 1;
    to.min = -to.max;
  }
  if (random.one_in(2)) to.zero_point = static_cast<int>(random.between(to.min, to.max));
  return to;
}

std::int64_t random_size(Random& random, std::int64_t most) {
  const std::int64_t size = random.one_in(3) ? random.among({8, 16, 32, 64, 128})
                                             : random.between(1, random.one_in(2) ? 9 : most);
  return std::min(size, most);
}

Case random_convolution(const Kind& kind, Random& random) {
  const std::int64_t groups = random.one_in(4) ? random.between(2, 9) : 1;
  const bool depthwise = groups > 1 && random.one_in(2);
  const bool common = random.one_in(3);
  Shape x{random.between(1, 3), depthwise ? 1 : random_size(random, 72 / groups), 0, 0};
  Shape w{groups * (depthwise ? random.between(1, 2) : random_size(random, 72 / groups)), x[1], 0,
          0};
  x[1] *= groups;
  Window window{.groups = groups, .flip = random.one_in(5)};
  std::int64_t* paddings[] = {&window.padding.top, &window.padding.bottom, &window.padding.left,
                              &window.padding.right};
  for (std::int64_t* padding : paddings) *padding = random.among({0, 0, 1, 1, 2, 4});
  for (std::size_t axis = 0; axis < 2; ++axis) {
    w[2 + axis] = common ? 3 : random.among({1, 1, 2, 3, 3, 5});
    window.stride[axis] = common ? 1 : random.among({1, 1, 2, 3});
    window.dilation[axis] = common ? 1 : random.among({1, 1, 1, 2, 3});
    const std::int64_t reach = (w[2 + axis] - 1) * window.dilation[axis] + 1;
    const std::int64_t least = reach - *paddings[2 * axis] - *paddings[2 * axis + 1];
    x[2 + axis] = std::max<std::int64_t>(least, 1) + random.between(0, x[1] * w[0] > 400 ? 5 : 16);
  }
  Case test = convolution(kind, x, w);
  test.window = window;
  if (is_integer(kind) && random.one_in(2)) {
    test.window.pad_value = static_cast<int>(random.between(0, 127));
  }
  return test;
}

Case random_product(const Kind& kind, Random& random) {
  const std::int64_t batch_axes = random.among({0, 0, 1, 1, 2, 3});
  const std::int64_t most = batch_axes == 0 ? 150 : 40;
  const std::int64_t depth = random.one_in(40) ? 0 : random_size(random, 2 * most);
  Shape x{random.one_in(40) ? 0 : random_size(random, most), depth};
  Shape w{depth, random_size(random, most)};
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    const std::int64_t size = random.between(1, 3);
    x.insert(x.begin(), random.one_in(4) ? 1 : size);
    w.insert(w.begin(), random.one_in(2) ? 1 : size);
  }
  if (random.one_in(12)) x = {depth};
  if (random.one_in(12)) w = {depth};
  return product(kind, x, w);
}

Storage random_storage(Random& random, Order usual, bool is_input) {
  Storage storage{usual};
  if (random.one_in(4)) {
    storage.order = random.among({Order::plain, Order::turned, Order::shuffled, Order::reversed,
                                  is_input ? Order::repeated : Order::turned});
  }
  if (random.one_in(6)) storage.gap = random.among({1, 3, 16});
  if (random.one_in(6)) storage.offset = random.among({1, 2, 3, 4});
  return storage;
}

}  // namespace

Multiplier random_table(int x_bits, int w_bits, OperandFormat format, std::uint64_t seed) {
  Random random(seed);
  const std::int64_t count = std::int64_t{1} << (x_bits + w_bits);
  const std::int64_t least = format == OperandFormat::signed_int ? -count / 2 : 0;
  std::vector<std::int64_t> table(count);
  for (std::int64_t& entry : table) entry = least + random.between(0, count - 1);
  table[0] |= 1;
  return Multiplier::from_table(table, x_bits, w_bits, format)
      .with_name(fmt::format("random-{}x{}-{}", x_bits, w_bits, to_string(format)));
}

const std::vector<Kind>& main_kinds() {
  static const std::vector<Kind> kinds{
      {"exact", f32, f32},
      {"exact", f32, f32, Precision::tf32},
      {"exact", f16, f16},
      {"exact", bf16, bf16},
      {"exact", f64, f64},
      {"exact", u8, i8},
      {"trunc:frac=8,cut=4", f32, f32},
      {"trunc:frac=11,cut=3", f32, f32},
      {"mitchell:frac=8", f32, f32},
      {"trunc:bits=8,cut=6,signed", i8, i8},
      {low_rank_table(OperandFormat::unsigned_int), u8, u8},
      {random_table(8, 8, OperandFormat::unsigned_int, 1), u8, u8},
      {"exact", i16, i16},
  };
  return kinds;
}

const std::vector<Kind>& all_kinds() {
  static const std::vector<Kind> kinds = [] {
    std::vector<Kind> all{
        {"exact", f32, f32, Precision::fast},
        {"exact", f32, f32, Precision::ordered},
        {"exact", f64, f64, Precision::ordered},
        {"exact", f16, f16, Precision::strict, f32},
        {"exact", f16, f16, Precision::fast},
        {"exact", bf16, bf16, Precision::ordered, f32},
        {"exact", f32, f32, Precision::strict, bf16},
        {"exact", i8, i8},
        {"exact", u8, u8, Precision::strict, i64},
        {"exact", i8, u8},
        {"exact", i16, u16},
        {"trunc:frac=8,cut=4", f16, f16},
        {"trunc:frac=8,cut=0", bf16, bf16},
        {"trunc:frac=8,cut=4", f32, f32, Precision::ordered},
        {"trunc:frac=3,cut=2", bf16, bf16, Precision::strict, f32},
        {"trunc:frac=12,cut=9", f32, f32},
        {"trunc:frac=24,cut=20", f32, f32},
        {"drum:frac=8,keep=4", f32, f32},
        {"lmul:frac=8,carry", bf16, bf16},
        {"lmul:frac=11,carry", f32, f32},
        {"lmul:frac=20,carry", f16, f16, Precision::strict, f32},
        {"mitchell:frac=30", f32, f32},
        {"trunc:frac=24,cut=12", f32, f32},
        {"trunc:frac=16,cut=7", f32, f32},
        {random_table(7, 7, OperandFormat::floating, 6), f32, f32},
        {"exact", i16, i8},
        {"trunc:bits=16,cut=12,signmag", i32, i16},
        {"trunc:bits=12,cut=7", u8, u16},
        {"mitchell:bits=16,signmag", i32, i16},
        {low_rank_table(OperandFormat::sign_magnitude), i16, i16},
        {"trunc:bits=8,cut=6", u8, u8},
        {"trunc:bits=8,cut=5,signmag", i8, i8},
        {"trunc:bits=8,cut=5,signmag", i16, i16},
        {"trunc:bits=4,cut=2", u8, u8},
        {"trunc:bits=6,cut=3,signed", i8, i8},
        {"trunc:bits=12,cut=7,signed", i16, i16},
        {"mitchell:bits=8", u8, i32},
        {"drum:bits=16,keep=6", u16, u16},
        {low_rank_table(OperandFormat::signed_int), i16, i8, Precision::strict, i64},
        {random_table(8, 8, OperandFormat::signed_int, 2), i8, i8},
        {random_table(7, 7, OperandFormat::sign_magnitude, 3), i8, i8},
        {random_table(8, 4, OperandFormat::unsigned_int, 4), u8, u8},
        {random_table(10, 9, OperandFormat::unsigned_int, 5), u16, u16},
    };
    all.insert(all.begin(), main_kinds().begin(), main_kinds().end());
    return all;
  }();
  return kinds;
}

bool is_integer(const Kind& kind) { return !is_float(kind.x); }

Case product(const Kind& kind, Shape x, Shape w) {
  Case test{true, std::move(x), std::move(w), kind.x, kind.w};
  test.options = {
      .multiplier = kind.multiplier, .precision = kind.precision, .out_dtype = kind.out};
  return test;
}

Case convolution(const Kind& kind, Shape x, Shape w, std::int64_t padding, std::int64_t stride,
                 std::int64_t dilation) {
  const std::int64_t groups = w[1] == 0 ? 1 : x[1] / w[1];
  Case test = product(kind, std::move(x), std::move(w));
  test.is_matmul = false;
  test.window = {{stride, stride}, {dilation, dilation}, Padding::all(padding), groups};
  return test;
}

Case in_order(Case test, Order order) {
  test.x_storage.order = test.w_storage.order = order;
  test.out_storage.order = test.residual_storage.order = order;
  return test;
}

void add_quantization(Case& test, Random& random) {
  if (!takes_codes(test)) return;
  Options& options = test.options;
  const Multiplier& multiplier = options.multiplier;
  const std::int64_t which = random.between(0, 3);
  if (which != 0) {
    options.quantize_x = random_quantization(multiplier, multiplier.x_bits(), random);
    test.x_type = random.among({f32, f32, f16, bf16});
    test.window.pad_value = 0;
  }
  if (which == 0 || which == 3) {
    options.quantize_w = random_quantization(multiplier, multiplier.w_bits(), random);
    test.w_type = random.among({f32, f32, f16});
  }
  test.w_zero_point =
      random.one_in(3) && (!options.quantize_w || options.quantize_w->zero_point == 0);
}

void add_epilogue(Case& test, Random& random) {
  Options& options = test.options;
  const bool codes = takes_codes(test);
  if (codes && random.one_in(3)) {
    test.bias = i32;
    options.activation = random.among({Activation::none, Activation::relu});
    return;
  }
  const DType usual = codes ? f32 : test.x_type;
  const auto any_float = [&] { return random.one_in(4) ? random.among({f32, f16, bf16}) : usual; };
  if (!random.one_in(3)) test.bias = codes && random.one_in(4) ? i32 : any_float();
  if (random.one_in(3)) test.scale = any_float();
  if (random.one_in(3)) test.residual = codes && random.one_in(4) ? i8 : any_float();
  if (random.one_in(2)) {
    options.activation = random.among({Activation::relu, Activation::relu, Activation::sigmoid,
                                       Activation::tanh, Activation::gelu, Activation::silu});
  }
  if (codes) {
    options.alpha = 3e-5;
    options.out_dtype = random.among({f32, f32, f16, bf16});
  } else if (random.one_in(3)) {
    options.alpha = random.among({0.3, -1.5});
  }
  if (random.one_in(5)) {
    options.out_dtype.reset();
    options.quantize_out =
        random.among<Quantization>({{0.05F, 3, -128, 127}, {0.125F, 100, 0, 255}, {1, 0, -7, 7}});
  } else if (random.one_in(4)) {
    options.beta = random.among({1.0, -0.7});
  }
}

Case random_case(std::uint64_t seed) {
  Random random(seed);
  const std::vector<Kind>& kinds = random.one_in(2) ? main_kinds() : all_kinds();
  const Kind& kind = kinds[random.bits() % kinds.size()];
  Case test = random.one_in(3) ? random_product(kind, random) : random_convolution(kind, random);
  test.seed = seed;
  const Order usual = test.is_matmul || random.one_in(2) ? Order::plain : Order::turned;
  test.x_storage = random_storage(random, usual, true);
  test.w_storage = random_storage(random, random.among({Order::plain, Order::turned}), true);
  test.out_storage = random_storage(random, usual, false);
  test.residual_storage = random_storage(random, usual, true);
  test.channel_storage = random_storage(random, Order::plain, true);
  if (random.one_in(3)) add_quantization(test, random);
  if (random.one_in(2)) {
    add_epilogue(test, random);
  } else {
    test.values = random.among({Values::normal, Values::small_integers, Values::positive,
                                Values::wide_range, Values::special});
  }
  return test;
}

}  // namespace anymul::test
