#include "solvers/families.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "support/environment.hpp"
#include "support/kinds.hpp"

namespace anymul::test {
namespace {

using Cases = std::vector<Case>;
using enum DType;

Order alternate(std::size_t count) { return count % 2 == 0 ? Order::turned : Order::plain; }

Cases types() {
  Cases cases;
  for (const Kind& kind : all_kinds()) {
    for (const Order order : {Order::turned, Order::plain}) {
      cases.push_back(in_order(convolution(kind, {2, 16, 7, 9}, {24, 16, 3, 3}, 1), order));
      cases.push_back(in_order(convolution(kind, {1, 5, 6, 7}, {7, 5, 3, 2}, 1), order));
      cases.push_back(in_order(convolution(kind, {2, 8, 6, 7}, {8, 1, 3, 3}, 1), order));
      cases.push_back(product(kind, {37, 48}, {48, 40}));
      cases.back().w_storage.order = order;
      cases.back().values = order == Order::plain ? Values::normal : Values::small_integers;
    }
  }
  return cases;
}

Cases windows() {
  Cases cases;
  for (const Kind& kind : main_kinds()) {
    Cases shapes{
        convolution(kind, {1, 1, 1, 1}, {1, 1, 1, 1}),
        convolution(kind, {2, 1, 9, 8}, {5, 1, 3, 3}, 1),
        convolution(kind, {1, 3, 19, 21}, {16, 3, 7, 7}, 3, 2),
        convolution(kind, {4, 3, 12, 12}, {2, 3, 5, 5}, 2),
        convolution(kind, {1, 8, 11, 14}, {8, 8, 3, 3}, 4),
        convolution(kind, {2, 32, 6, 5}, {16, 32, 1, 1}),
        convolution(kind, {2, 16, 7, 7}, {16, 16, 1, 1}, 1, 2),
        convolution(kind, {1, 16, 13, 12}, {8, 16, 3, 3}, 2, 1, 2),
        convolution(kind, {2, 8, 14, 11}, {9, 8, 3, 3}, 1, 3, 2),
        convolution(kind, {2, 32, 5, 6}, {16, 16, 3, 3}, 1),
        convolution(kind, {1, 9, 7, 6}, {15, 3, 2, 3}, 1),
        convolution(kind, {2, 19, 9, 9}, {38, 1, 3, 3}, 1, 2),
        convolution(kind, {1, 32, 8, 9}, {32, 1, 5, 5}, 2),
        convolution(kind, {3, 16, 4, 4}, {10, 16, 4, 4}),
        convolution(kind, {1, 4, 1, 150}, {6, 4, 1, 9}),
        convolution(kind, {1, 4, 70, 1}, {6, 4, 5, 1}),
        convolution(kind, {1, 16, 3, 3}, {1, 16, 3, 3}, 1),
        convolution(kind, {1, 2, 20, 22}, {3, 2, 17, 18}, 1),
    };
    Case uneven = convolution(kind, {2, 16, 8, 9}, {8, 16, 3, 3});
    uneven.window.padding = {0, 2, 3, 1};
    shapes.push_back(uneven);
    uneven.window.flip = true;
    shapes.push_back(uneven);
    uneven.window.stride = {2, 1};
    uneven.window.dilation = {1, 2};
    shapes.push_back(uneven);
    for (Case& test : shapes) {
      if (is_integer(kind)) test.window.pad_value = cases.size() % 4 == 0 ? 0 : 77;
      for (const Order order : {Order::turned, Order::plain})
        cases.push_back(in_order(test, order));
    }
  }
  return cases;
}

Cases matrices() {
  const std::vector<std::pair<Shape, Shape>> shapes{
      {{2, 3}, {3, 4}},
      {{1, 70}, {70, 33}},
      {{33, 70}, {70, 1}},
      {{19}, {19}},
      {{19}, {2, 19, 5}},
      {{2, 5, 19}, {19}},
      {{65, 1}, {1, 17}},
      {{3, 16, 32}, {32, 24}},
      {{16, 32}, {3, 32, 24}},
      {{2, 3, 17, 16}, {2, 3, 16, 17}},
      {{2, 1, 3, 9, 8}, {4, 1, 8, 5}},
      {{2, 1, 2, 1, 3, 4}, {1, 3, 1, 2, 4, 5}},
      {{5, 0}, {0, 7}},
      {{0, 5}, {5, 7}},
  };
  Cases cases;
  for (const Kind& kind : main_kinds()) {
    for (const auto& [x, w] : shapes) {
      cases.push_back(product(kind, x, w));
      cases.push_back(in_order(cases.back(), Order::turned));
    }
    for (int turned = 0; turned < 8; ++turned) {
      Case& test = cases.emplace_back(product(kind, {2, 48, 32}, {2, 32, 16}));
      test.x_storage.order = alternate(turned);
      test.w_storage.order = alternate(turned / 2);
      test.out_storage.order = alternate(turned / 4);
    }
  }
  return cases;
}

Cases layouts() {
  const std::vector<Storage> storages{
      {Order::turned, 0, 1}, {Order::plain, 0, 3},  {Order::turned, 16}, {Order::turned, 3},
      {Order::plain, 16},    {Order::plain, 1},     {Order::shuffled},   {Order::reversed},
      {Order::repeated},     {Order::turned, 0, 4}, {Order::plain}};
  Cases cases;
  for (const Kind& kind : main_kinds()) {
    for (const Storage& storage : storages) {
      const Case conv =
          in_order(convolution(kind, {2, 16, 5, 8}, {16, 16, 3, 3}, 1), Order::turned);
      for (Case test : {conv, product(kind, {2, 24, 32}, {32, 16})}) {
        test.bias = is_integer(kind) ? i32 : kind.x;
        cases.emplace_back(test).x_storage = storage;
        test.w_storage = test.channel_storage = storage;
        if (storage.order != Order::repeated) test.out_storage = storage;
        cases.push_back(test);
      }
    }
  }
  return cases;
}

/// Channels that fill no whole chunk, at each distance from a 16-byte boundary. The gaps hold NaN.
Cases offsets() {
  const std::vector<Kind> kinds{{"exact"},           {"exact", f32, f32, Precision::tf32},
                                {"exact", f16, f16}, {"exact", bf16, bf16},
                                {"exact", i8, i8},   {"exact", i8, u8}};
  Cases cases;
  for (const Kind& kind : kinds) {
    const auto size = static_cast<int>(size_of(kind.x));
    for (int offset = 1; offset * size < 16; offset += size == 1 ? 3 : 1) {
      const std::int64_t channels = 160 / size - offset;
      const Storage storage{Order::turned, offset, offset};
      const Case conv =
          convolution(kind, {2, channels, 9, 8}, {72, channels, 3, 3}, 1, 1 + offset % 2);
      cases.emplace_back(in_order(conv, Order::turned)).x_storage = storage;
      cases.emplace_back(product(kind, {2, 70, channels}, {2, channels, 72})).x_storage = {
          Order::plain, offset, offset};
      const Case sliding =
          convolution(kind, {2, channels, 7, 21}, {36, channels, 2, 2 + offset % 2}, offset % 3, 1,
                      1 + offset / 2 % 2);
      Case& test = cases.emplace_back(in_order(sliding, Order::turned));
      test.x_storage = test.w_storage = storage;
    }
  }
  return cases;
}

/// Each type of output at each distance from a vector, with whole and partial blocks of filters.
Cases output_offsets() {
  std::vector<Case> typed;
  for (const Kind& kind : std::vector<Kind>{{"exact"},
                                            {"exact", f16, f16},
                                            {"exact", bf16, bf16},
                                            {"exact", f64, f64},
                                            {"exact", i8, i8},
                                            {"exact", i8, i8, Precision::strict, i64}}) {
    typed.push_back(product(kind, {45, 256}, {256, 0}));
  }
  typed.emplace_back(typed.front()).options.quantize_out = {0.5F, 3, -128, 127};
  typed.emplace_back(typed.front()).options.beta = 0.5;
  Cases cases;
  for (Case test : typed) {
    for (const int filters : {4, 44, 64}) {
      for (int offset = 1; offset < 4; ++offset) {
        test.w_shape[1] = filters;
        test.out_storage = {Order::plain, offset == 2 ? 4 : 0, offset};
        cases.push_back(test);
      }
    }
  }
  return cases;
}

Case small_case(const Kind& kind, int number) {
  switch (number % 4) {
    case 0:
      return in_order(convolution(kind, {2, 16, 6, 7}, {24, 16, 3, 3}, 1), Order::turned);
    case 1:
      return convolution(kind, {2, 7, 8, 8}, {9, 7, 3, 3}, 1);
    case 2:
      return in_order(convolution(kind, {2, 12, 6, 5}, {12, number % 8 == 2 ? 1 : 4, 3, 3}, 1),
                      alternate(number / 8));
    default:
      return product(kind, {2, 21, 32}, {number % 8 == 3 ? 1 : 2, 32, 40});
  }
}

Cases epilogues() {
  Cases cases;
  Random random(1);
  for (const Kind& kind : all_kinds()) {
    const int count = &kind - all_kinds().data() < std::ssize(main_kinds()) ? 24 : 4;
    for (int number = 0; number < count; ++number) {
      add_epilogue(cases.emplace_back(small_case(kind, number)), random);
    }
  }
  return cases;
}

Cases quantized() {
  Cases cases;
  Random random(2);
  for (const Kind& kind : all_kinds()) {
    for (int number = 0; number < 12 && is_integer(kind); ++number) {
      Case& test = cases.emplace_back(small_case(kind, number));
      if (number < 10) {
        add_quantization(test, random);
      } else {
        test.w_zero_point = true;
      }
      if (random.one_in(2)) add_epilogue(test, random);
      if (random.one_in(4)) test.values = Values::special;
    }
  }
  return cases;
}

Cases special_values() {
  Cases cases;
  for (const Kind& kind : all_kinds()) {
    for (int number = 0; number < 8 && !is_integer(kind); ++number) {
      cases.emplace_back(small_case(kind, number)).values = Values::special;
    }
  }
  // The fault lies in one tile of several, and beta must read the old output only once.
  for (const Kind& kind : main_kinds()) {
    for (int number = 0; number < 2 && !is_integer(kind); ++number) {
      Case& test = cases.emplace_back(product(kind, {270, 16}, {16, 140}));
      test.values = Values::special;
      test.options.beta = 0.5;
    }
  }
  return cases;
}

/// Numbers of both signs with `count` biased fp32 exponents from `first`.
std::vector<double> with_exponents(int first, int count, int each, Random& random) {
  std::vector<double> values;
  for (int exponent = first; exponent < first + count; ++exponent) {
    for (int i = 0; i < each; ++i) {
      const auto bits = static_cast<std::uint32_t>(random.bits());
      const std::uint32_t fraction = i == 0 && exponent % 3 == 0 ? 0 : bits & 0x7fffff;
      values.push_back(std::bit_cast<float>((bits & 1U << 31) | exponent << 23 | fraction));
    }
  }
  return values;
}

Case outer_product(const Kind& kind, std::vector<double> x, std::vector<double> w) {
  Case test = product(kind, {std::ssize(x), 1}, {1, std::ssize(w)});
  test.x_values = std::move(x);
  test.w_values = std::move(w);
  return test;
}

/// Every pair of exponents at once, and then narrow bands, in which a solver cannot hide a wrong
/// fast path behind the slow one that some other value forces on it.
Cases exponents() {
  const std::vector<Kind> kinds{{"exact"},
                                {"exact", bf16, bf16, Precision::strict, f32},
                                {"trunc:frac=8,cut=4"},
                                {"trunc:frac=8,cut=7", bf16, bf16, Precision::strict, f32},
                                {"trunc:frac=11,cut=6"},
                                {"trunc:frac=24,cut=20"},
                                {"drum:frac=8,keep=4"},
                                {"mitchell:frac=8"},
                                {"lmul:frac=11,carry"},
                                {"trunc:frac=24,cut=12"},
                                {random_table(8, 8, OperandFormat::floating, 7)}};
  Cases cases;
  Random random(3);
  const auto add = [&](const Kind& kind, int x_first, int w_first, int count, int each) {
    cases.push_back(outer_product(kind, with_exponents(x_first, count, each, random),
                                  with_exponents(w_first, count, each, random)));
  };
  for (const Kind& kind : kinds) {
    add(kind, 0, 0, 256, 1);
    for (int x = 0; x < 256; x += 8) {
      for (const int product : {x % 32 - 8, 127, 250 - x % 16}) {
        const int w = product + 127 - x - 8;
        if (w >= 0 && w <= 248) add(kind, x, w, 8, 2);
      }
    }
  }
  add({"trunc:frac=8,cut=4", f16, f16, Precision::strict, f32}, 100, 100, 45, 2);
  add({"trunc:frac=11,cut=4", f16, f16}, 100, 100, 43, 2);
  add({"exact", f16, f16, Precision::strict, f32}, 100, 100, 45, 2);
  return cases;
}

/// The reference is held to the file's products elsewhere; here solvers must match it on them.
Cases vectors() {
  std::map<std::string, std::array<std::vector<double>, 2>> operands;
  for (const auto& row : read_csv("vectors/trunc_products.csv")) {
    auto& lists = operands[fmt::format("trunc:frac={},cut={}", row[0], row[1])];
    for (int side = 0; side < 2; ++side) {
      const auto bits = static_cast<std::uint32_t>(std::stoul(row[2 + side], nullptr, 16));
      lists[side].push_back(std::bit_cast<float>(bits));
    }
  }
  Cases cases;
  for (auto& [multiplier, lists] : operands) {
    auto& [x, w] = lists;
    Case test = outer_product({multiplier}, x, w);
    cases.push_back(test);
    test.x_shape = test.w_shape = {std::ssize(x), 1, 1};
    cases.push_back(test);
    for (auto& list : lists) {
      std::erase_if(list, [](double value) { return !(std::abs(std::logb(value)) < 40); });
    }
    cases.push_back(outer_product({multiplier}, x, w));
  }
  return cases;
}

/// Every table meets every shape among the large tests, and otherwise a few of the smaller ones.
Cases over_awkward_shapes(const std::vector<Multiplier>& tables, std::size_t every) {
  const auto rows = read_csv("shapes/benchdnn_conv.csv");
  Cases cases;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    const DType type = tables[table].format() == OperandFormat::signed_int ? i8 : u8;
    const Kind kind{tables[table], type, type};
    for (std::size_t row = 0; row < rows.size(); ++row) {
      std::array<std::int64_t, 14> cells{};
      std::ranges::transform(rows[row], cells.begin(), [](auto& cell) { return std::stoll(cell); });
      const auto [n, c, h, w, k, r, s, pad_h, pad_w, stride_h, stride_w, dil_h, dil_w, groups] =
          cells;
      Case test = convolution(kind, {n, c, h, w}, {k, c / groups, r, s});
      test.window = {{stride_h, stride_w}, {dil_h, dil_w}, {pad_h, pad_h, pad_w, pad_w}, groups};
      test.window.pad_value = row % 3 == 0 ? 5 : 0;
      if (large_tests() ||
          ((row + table) % every == 0 && problem_of(test, Device::cpu()).products() < 2e6)) {
        cases.push_back(in_order(test, alternate(row / every + table)));
      }
    }
    // All 65,536 products, each in an output of its own.
    std::vector<double> codes;
    for (int code = 0; code < 256; ++code) codes.push_back(type == i8 ? code - 128 : code);
    cases.push_back(outer_product(kind, codes, codes));
  }
  return cases;
}

Cases published_tables() {
  std::vector<Multiplier> tables;
  for (const std::string& path : multiplier_files(*data_folder() / "evoapprox8b")) {
    tables.emplace_back(path +
                        (path.find("mul8s_") != std::string::npos ? ":signed" : ":unsigned"));
  }
  EXPECT_EQ(tables.size(), 49);
  return over_awkward_shapes(tables, 20);
}

Cases random_tables() {
  return over_awkward_shapes({random_table(8, 8, OperandFormat::unsigned_int, 1),
                              random_table(8, 8, OperandFormat::signed_int, 2)},
                             2);
}

/// Tables that ignore x have no terms at all.
Cases constant_tables() {
  Cases cases;
  for (const std::int64_t slope : {0, 3}) {
    const Kind kind{
        Multiplier::from_function([=](std::int64_t, std::int64_t w) { return slope * w; }, 8, 8,
                                  OperandFormat::unsigned_int),
        u8, u8};
    cases.push_back(product(kind, {37, 70}, {70, 21}));
    cases.push_back(in_order(convolution(kind, {2, 16, 7, 6}, {12, 16, 3, 3}, 1), Order::turned));
  }
  return cases;
}

Cases long_sums() {
  Cases cases;
  for (const Kind& kind : main_kinds()) {
    const std::vector<Values> fills = is_integer(kind)
                                          ? std::vector{Values::normal, Values::extreme}
                                          : std::vector{Values::positive, Values::wide_range};
    for (const Values values : fills) {
      cases.emplace_back(product(kind, {5, 5000}, {5000, 9})).values = values;
      cases.emplace_back(convolution(kind, {1, 520, 4, 4}, {9, 520, 3, 3}, 1)).values = values;
    }
    if (kind.x == u8 || kind.x == i16) {
      Case& test = cases.emplace_back(product(kind, {2, 70000}, {70000, 3}));
      test.options.out_dtype = i64;
      test.values = Values::extreme;
    }
  }
  return cases;
}

/// Sums that are each within range, of operands and products that are not.
Cases tiny_values() {
  Cases cases;
  Random random(5);
  for (const Kind& kind : std::vector<Kind>{{"trunc:frac=8,cut=4"},
                                            {"drum:frac=11,keep=9"},
                                            {"lmul:frac=4,carry"},
                                            {"mitchell:frac=11"},
                                            {"mitchell:frac=24"},
                                            {"trunc:frac=20,cut=9"},
                                            {random_table(8, 8, OperandFormat::floating, 8)}}) {
    // Softmax outputs by weights, the reverse, and products on both sides of the least normal one.
    for (const auto [x_first, w_first, count] :
         {std::array{0, 120, 128}, {120, 0, 128}, {0, 120, 8}}) {
      Case& test = cases.emplace_back(product(kind, {24, 384}, {384, 40}));
      const auto fill = [&, tiny = count](int first, int size) {
        const int exponents = first == 0 ? tiny : 8;
        std::vector<double> values = with_exponents(first, exponents, size / exponents, random);
        for (std::size_t i = 1; i < values.size(); ++i) {
          std::swap(values[i], values[random.bits() % (i + 1)]);
        }
        std::fill_n(values.begin(), 384, 0);
        return values;
      };
      test.x_values = fill(x_first, 24 * 384);
      test.w_values = fill(w_first, 384 * 40);
    }
  }
  return cases;
}

/// What a quantised layer asks for, on whole and partial blocks, with many sizes of a position.
Cases layers() {
  Cases cases;
  Random random(6);
  for (const std::int64_t channels : {3, 16, 48, 80, 600}) {
    for (int number = 0; number < 16; ++number) {
      const Kind kind = number % 2 == 0 ? Kind{"trunc:bits=8,cut=6", u8, u8}
                                        : Kind{"trunc:bits=8,cut=6,signmag", i16, i16};
      const std::int64_t taps = random.among({1, 3});
      Case test =
          convolution(kind, {3, channels, 7, 6}, {random.among({8, 44}), channels, taps, taps},
                      random.among({0, 1}), random.among({1, 2}));
      test = in_order(test, Order::turned);
      if (random.one_in(3)) test.x_storage.order = Order::plain;
      if (random.one_in(4)) test.workspace_limit = 300'000;
      test.x_type = f32;
      test.options.quantize_x = {0.0371F, random.among({0, 100}), 0, 255};
      test.w_zero_point = !random.one_in(4);
      test.options.alpha = 3e-5;
      test.scale = test.bias = f32;
      if (random.one_in(2)) test.residual = random.among({f32, f16, bf16});
      if (random.one_in(2)) test.options.activation = Activation::relu;
      if (random.one_in(3)) {
        test.options.quantize_out = {0.125F, 100, 0, 255};
      } else {
        test.options.out_dtype = random.among({f32, f16, bf16});
      }
      cases.push_back(test);
    }
  }
  return cases;
}

Cases tiles() {
  Cases cases;
  Random random(4);
  for (const Kind& kind : main_kinds()) {
    cases.push_back(
        in_order(convolution(kind, {3, 16, 11, 10}, {136, 16, 3, 3}, 1), Order::turned));
    cases.push_back(convolution(kind, {2, 72, 13, 12}, {20, 72, 3, 3}, 1));
    add_epilogue(cases.emplace_back(product(kind, {270, 72}, {72, 264})), random);
  }
  return cases;
}

/// More tiles than a GPU has multiprocessors, and sums deeper than its pipelines.
Cases waves() {
  Cases cases;
  for (const Kind& kind : main_kinds()) {
    const std::size_t first = cases.size();
    cases.push_back(convolution(kind, {12, 8, 57, 56}, {16, 8, 3, 3}, 1));
    cases.push_back(convolution(kind, {2, 160, 14, 14}, {136, 160, 3, 3}, 1));
    cases.push_back(product(kind, {300, 24, 40}, {300, 40, 16}));
    for (std::size_t i = first; i < cases.size(); ++i) {
      cases[i] = in_order(cases[i], alternate(i + (cases[i].is_matmul ? 1 : 0)));
      if (kind.multiplier.format() == OperandFormat::native)
        cases[i].values = Values::small_integers;
    }
  }
  return cases;
}

Cases workspace_limits() {
  Cases cases;
  for (const Kind& kind : main_kinds()) {
    for (const std::size_t limit : {0, 30'000, 100'000, 400'000}) {
      Case test = convolution(kind, {5, 8, 22, 21}, {8, 8, 3, 3}, 1);
      test.workspace_limit = limit;
      cases.push_back(in_order(test, alternate(cases.size())));
    }
  }
  return cases;
}

Cases random_cases() {
  Cases cases;
  for (std::uint64_t seed = 1; seed <= 200; ++seed) cases.push_back(random_case(~seed));
  return cases;
}

}  // namespace

std::span<const Family> families() {
  static constexpr Family kFamilies[]{
      {"types", types, kEvery},
      {"windows", windows},
      {"matrices", matrices},
      {"layouts", layouts},
      {"offsets", offsets, kEvery, false, true},
      {"output_offsets", output_offsets, kEvery, false, true},
      {"epilogues", epilogues},
      {"quantized", quantized},
      {"special_values", special_values},
      {"exponents", exponents},
      {"tiny_values", tiny_values, kEvery},
      {"layers", layers},
      {"vectors", vectors, kEvery, true},
      {"published_tables", published_tables, kSome, true},
      {"random_tables", random_tables, kSome, true},
      {"constant_tables", constant_tables, kEvery},
      {"long_sums", long_sums},
      {"tiles", tiles, kEvery},
      {"waves", waves, kSome, false, true},
      {"workspace_limits", workspace_limits},
      {"random", random_cases},
  };
  return kFamilies;
}

}  // namespace anymul::test
