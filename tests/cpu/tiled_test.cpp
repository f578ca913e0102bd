// Every tiling of every solver, on every instruction set, must give the reference's bits. Operands
// are chosen so that the order of a sum cannot matter.
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

#include "anymul/anymul.hpp"
#include "cpu/each_instruction_set.hpp"
#include "cpu/random_views.hpp"
#include "plan/planner.hpp"

namespace anymul::cpu {
namespace {

using Names = std::set<std::string>;
using enum DType;

struct Case {
  Operands operands;
  Window window;
  Options options;
};

/// Bitwise, but for the payload of a NaN and the sign of a zero.
bool same_values(DType type, const std::vector<std::byte>& a, const std::vector<std::byte>& b) {
  if (a == b || !is_float(type)) return a == b;
  for (std::size_t i = 0; i < a.size() / size_of(type); ++i) {
    const auto left = load_as<double>(a.data(), type, i);
    const auto right = load_as<double>(b.data(), type, i);
    if (left != right && !(std::isnan(left) && std::isnan(right))) return false;
  }
  return true;
}

/// An output in a random layout, which every run finds with the same contents.
class Output {
 public:
  Output(RandomViews& random, const Case& given) : operands_(given.operands) {
    const TensorSpec dense =
        Problem::conv2d(specs_of(operands_), given.window, given.options).output();
    view_ = random.view(dense.dtype, dense.shape, random.integers(0, 9));
    memory_ = &random.last_memory();
    before_ = *memory_;
    problem_ = Problem::conv2d(specs_of(operands_), given.window, given.options, view_.spec);
  }

  [[nodiscard]] const Problem& problem() const { return *problem_; }

  std::vector<std::byte> of(const Plan& plan) {
    // All ones is a NaN, so reading workspace that was never written shows.
    constexpr std::size_t kGuard = 512;
    const std::vector guard(kGuard, std::byte{0xff});
    std::vector workspace(plan.workspace_bytes() + kGuard, guard[0]);
    std::ranges::copy(before_, memory_->begin());
    plan.run(operands_, view_, {.workspace = std::span(workspace).first(plan.workspace_bytes())});
    EXPECT_EQ(std::memcmp(&workspace[plan.workspace_bytes()], guard.data(), kGuard), 0);
    return *memory_;
  }

 private:
  Operands operands_;
  TensorView view_;
  std::vector<std::byte>* memory_;
  std::vector<std::byte> before_;
  std::optional<Problem> problem_;
};

/// Returns the solvers that ran, with the number of the method where they have several.
Names expect_reference(RandomViews& random, const Case& given, const PlanOptions& options = {}) {
  Output out(random, given);
  const auto expected = out.of(Plan(out.problem(), {.algorithm = "reference"}));
  Names names;
  for (const Choice& choice : survey(out.problem(), options).choices) {
    std::string name(choice.solver->name);
    if (name == "reference" || name == "winograd") continue;
    if (name == "lookup" || name == "direct") name += std::to_string(choice.candidate.config[0]);
    if (!names.insert(name).second && !random.one_in(4)) continue;
    EXPECT_TRUE(same_values(out.problem().output().dtype, out.of(make_plan(out.problem(), choice)),
                            expected))
        << name << " " << testing::PrintToString(choice.candidate.config) << " on "
        << out.problem().to_string();
  }
  return names;
}

struct Source {
  DType type;
  RandomViews::Values values;
};

Case random_case(RandomViews& random, const Source& x, const Source& w, const Options& options) {
  Case result{.options = options};
  Window& window = result.window;
  window.groups = random.pick<std::int64_t>({1, 1, 1, 2, 19});
  const bool thin = window.groups > 2;
  const auto channels =
      thin ? random.between(1, 2) : random.pick<std::int64_t>({1, 3, 8, 17, 37, 70});
  const auto filters = thin ? random.between(1, 2) : random.pick<std::int64_t>({1, 5, 16, 35, 83});
  const std::int64_t square = random.pick<std::int64_t>({0, 0, 1, 3});
  Shape taps{square, square};
  if (square == 0) {
    taps = {random.between(1, 4), random.between(1, 4)};
    window.stride = {random.between(1, 3), random.between(1, 3)};
    window.dilation = {random.between(1, 2), random.between(1, 5)};
    window.flip = random.one_in(4);
  }
  if (square != 1) {
    window.padding = {random.between(0, 2), random.between(0, 2), random.between(0, 4),
                      random.between(0, 2)};
  }
  const std::int64_t room = channels * filters * window.groups * taps[0] * taps[1] > 1500 ? 2 : 11;
  const Shape image{random.between(1, 2), channels * window.groups,
                    (taps[0] - 1) * window.dilation[0] + random.between(1, room),
                    (taps[1] - 1) * window.dilation[1] + random.between(1, 2 * room)};
  result.operands.x = random.view(x.type, image, x.values);
  result.operands.w =
      random.view(w.type, {filters * window.groups, channels, taps[0], taps[1]}, w.values);
  return result;
}

void add_float_epilogue(RandomViews& random, Case& to, DType type) {
  const auto values = random.integers(-999, 999, 0.0013);
  const Shape shape = Problem::conv2d(specs_of(to.operands), to.window, to.options).output().shape;
  to.operands.scale = random.view(type, {shape[1]}, values);
  if (random.one_in(2)) to.operands.bias = random.view(type, {shape[1]}, values);
  if (random.one_in(3)) to.operands.residual = random.view(type, shape, values);
  to.options.alpha = random.pick({1.0, 0.037});
  to.options.activation = static_cast<Activation>(random.between(0, 5));
  if (random.one_in(3)) {
    to.options.quantize_out = Quantization{0.3F, 3};
  } else if (random.one_in(3)) {
    to.options.beta = -0.7;
  }
}

Multiplier random_table(RandomViews& random, int bits, OperandFormat format, std::int64_t low,
                        std::int64_t high) {
  std::vector<std::int64_t> table(std::size_t{1} << 2 * bits);
  for (std::int64_t& entry : table) entry = random.between(low, high);
  return Multiplier::from_table(table, bits, bits, format);
}

/// Full significands, and now and then any exponent at all.
RandomViews::Values wild_floats(RandomViews& random, int rarity) {
  return [&random, rarity] {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (random.one_in(8 * rarity)) return random.pick({0.0, kInfinity, -kInfinity, std::nan("")});
    const auto exponent =
        static_cast<int>(random.one_in(rarity) ? random.between(-135, 127) : random.between(-3, 3));
    return std::ldexp(
        static_cast<double>(random.between(1 << 23, (1 << 24) - 1) * random.pick({-1, 1})),
        exponent - 23);
  };
}

ANYMUL_ON_EACH_INSTRUCTION_SET(Tiled);

TEST_P(Tiled, ExactFloats) {
  RandomViews random(1);
  Names names;
  for (int i = 0; i < 40; ++i) {
    const Source source{random.pick({f32, f32, f64, f16, bf16}), random.integers(-9, 9, 0.25)};
    Case given = random_case(random, source, source, {});
    if (random.one_in(2)) add_float_epilogue(random, given, source.type);
    names.merge(expect_reference(random, given));
  }
  EXPECT_EQ(names, (Names{"direct0", "direct3", "gemm", "per-product", "winograd-2x2"}));
}

TEST_P(Tiled, FloatMultipliers) {
  RandomViews random(2);
  Names names;
  for (const char* multiplier :
       {"trunc:frac=8,cut=6", "trunc:frac=11,cut=13", "trunc:frac=30,cut=52", "drum:frac=7,keep=3",
        "mitchell:frac=4", "mitchell:frac=14"}) {
    for (int i = 0; i < 4; ++i) {
      const Source source{random.pick({f32, f32, f16, bf16}), random.integers(-63, 63, 0.0625)};
      names.merge(expect_reference(random, random_case(random, source, source, {multiplier})));
    }
  }
  EXPECT_EQ(names, (Names{"direct0", "direct3", "direct5", "lifted", "logarithmic", "lookup0",
                          "per-product"}));
}

TEST_P(Tiled, IntegerMultipliers) {
  using enum OperandFormat;
  RandomViews random(3);
  const std::vector<Multiplier> multipliers = {{},
                                               "trunc:bits=8,cut=5",
                                               "trunc:bits=8,cut=4,signed",
                                               "trunc:bits=7,cut=3,signmag",
                                               "trunc:bits=16,cut=9",
                                               "trunc:bits=15,cut=20,signmag",
                                               "mitchell:bits=12",
                                               random_table(random, 8, unsigned_int, 0, 65535),
                                               random_table(random, 5, signed_int, -32768, 32767),
                                               random_table(random, 9, sign_magnitude, 0, 1 << 18)};
  Names names;
  for (const Multiplier& multiplier : multipliers) {
    const int bits = std::max(multiplier.x_bits(), 8);
    const auto codes = [&](bool is_signed) {
      if (bits > 8) return Source{i32, random.integers(-99999, 99999)};
      return is_signed ? Source{i8, random.integers(-128, 127)}
                       : Source{u8, random.integers(0, 255)};
    };
    for (int i = 0; i < 5; ++i) {
      const auto is_signed = [&] {
        return multiplier.format() == native ? random.one_in(2)
                                             : multiplier.format() != unsigned_int;
      };
      const Source x = codes(is_signed());
      Case given = random_case(random, x, codes(is_signed()), {multiplier});
      const Shape filters{given.operands.w.spec.shape[0]};
      if (i % 2 == 0) {
        given.operands.x =
            random.view(f32, given.operands.x.spec.shape, random.integers(-99, 99, 0.125));
        given.options.quantize_x = Quantization{0.5F, 4, x.type == i8 ? -15 : 0, 15};
        if (i > 0) given.operands.w_zero_point = random.view(i32, filters, random.integers(0, 9));
        add_float_epilogue(random, given, f32);
      } else {
        given.window.pad_value = 7;
        if (i > 1) given.operands.bias = random.view(i32, filters, random.integers(-999, 999));
        if (i > 1) given.options.activation = Activation::relu;
      }
      names.merge(expect_reference(random, given));
    }
  }
  Names expected{"direct0", "gemm", "lifted", "logarithmic", "lookup0", "lookup1", "per-product"};
  if (GetParam() == "avx512-vnni") expected.insert({"direct2", "direct4", "lookup2", "lookup4"});
  EXPECT_EQ(names, expected);
}

TEST_P(Tiled, OrderedSumsKeepEveryRounding) {
  RandomViews random(4);
  for (const char* multiplier : {"exact", "trunc:frac=8,cut=4", "trunc:frac=24,cut=12",
                                 "trunc:frac=32,cut=40", "lmul:frac=6"}) {
    for (int i = 0; i < 3; ++i) {
      const Source source{f32, wild_floats(random, 500)};
      EXPECT_TRUE(expect_reference(
                      random, random_case(random, source, source, {multiplier, Precision::ordered}))
                      .contains("per-product"));
    }
  }
}

TEST_P(Tiled, SingleProductsAtEveryExponent) {
  RandomViews random(5);
  for (const char* multiplier :
       {"trunc:frac=8,cut=4", "trunc:frac=12,cut=3", "trunc:frac=1,cut=0", "trunc:frac=24,cut=1",
        "trunc:frac=24,cut=30", "trunc:frac=8,cut=16", "trunc:frac=32,cut=63", "mitchell:frac=4",
        "mitchell:frac=24", "mitchell:frac=31", "drum:frac=8,keep=3"}) {
    const Operands operands{random.view(f32, {1, 1, 1, 150}, wild_floats(random, 1)),
                            random.view(f32, {150, 1, 1, 1}, wild_floats(random, 1))};
    expect_reference(random, {operands, {}, {multiplier}});
    const Operands depthwise{random.view(f32, {1, 37, 1, 50}, wild_floats(random, 1)),
                             random.view(f32, {37, 1, 1, 1}, wild_floats(random, 1))};
    expect_reference(random, {depthwise, {.groups = 37}, {multiplier}});
  }
}

TEST_P(Tiled, WideClosedFormsAreLifted) {
  RandomViews random(10);
  const Source codes{i32, random.integers(-99999, 99999)};
  for (const char* multiplier :
       {"drum:bits=16,keep=6,signmag", "trunc:bits=16,cut=17,signed", "trunc:bits=16,cut=32",
        "kulkarni:bits=16", "broken_array:bits=12,cut=5,rows=2"}) {
    Case given = random_case(random, codes, codes, {multiplier});
    given.window.pad_value = 300;
    EXPECT_TRUE(expect_reference(random, given).contains("lifted")) << multiplier;
  }
}

TEST_P(Tiled, SumsBeyondInt32) {
  RandomViews random(6);
  const Operands operands{random.view(u8, {1, 35000, 1, 2}, random.integers(250, 255)),
                          random.view(u8, {2, 35000, 1, 1}, random.integers(250, 255))};
  EXPECT_TRUE(expect_reference(random, {operands, {}, {.out_dtype = i64}}).contains("gemm"));
  EXPECT_TRUE(expect_reference(
                  random, {operands, {}, {.multiplier = "trunc:bits=8,cut=2", .out_dtype = i64}})
                  .contains("lookup1"));
}

TEST_P(Tiled, SixteenBitLookupSumsDoNotOverflow) {
  RandomViews random(7);
  std::vector<std::int64_t> table(1 << 16, 65535);
  table[0] = 0;
  const Operands operands{random.view(u8, {1, 2, 1, 600}, random.integers(1, 255)),
                          random.view(u8, {1, 2, 1, 300}, random.integers(1, 255))};
  expect_reference(random, {operands, {}, {Multiplier::from_table(table, 8, 8)}}, {"lookup"});
}

TEST_P(Tiled, ThreadsAndWorkspaceChangeNoBit) {
  RandomViews random(8);
  for (const Options& options :
       {Options{}, Options{"trunc:frac=8,cut=1"}, Options{.precision = Precision::fast}}) {
    const Operands operands{random.view(f32, {1, 70, 20, 20}, wild_floats(random, 5000)),
                            random.view(f32, {20, 70, 3, 3}, wild_floats(random, 5000))};
    Output out(random, {operands, {.padding = Padding::all(1)}, options});
    set_num_threads(1);
    const Plan alone(out.problem());
    const auto expected = out.of(alone);
    set_num_threads(5);
    EXPECT_GT(survey(out.problem()).choices[0].candidate.config[3], 1) << "one image is divided";
    EXPECT_TRUE(same_values(f32, out.of(Plan(out.problem())), expected));
    const Plan confined(out.problem(), {alone.algorithm(), alone.workspace_bytes() * 9 / 10});
    EXPECT_LT(confined.workspace_bytes(), alone.workspace_bytes());
    EXPECT_TRUE(same_values(f32, out.of(confined), expected));
  }
}

TEST_P(Tiled, WorkspaceDoesNotGrowWithTheBatch) {
  set_num_threads(4);
  const OperandSpecs specs{TensorSpec::dense(u8, {100000, 64, 226, 226}),
                           TensorSpec::dense(u8, {64, 64, 3, 3})};
  for (const Choice& choice : survey(Problem::conv2d(specs, {}, {"mitchell:bits=8"})).choices) {
    EXPECT_LT(choice.workspace.bytes, 32U << 20) << choice.solver->name;
  }
}

TEST_P(Tiled, WorkspaceDoesNotGrowWithTheWeights) {
  set_num_threads(4);
  const TensorSpec matrices = TensorSpec::dense(f32, {64, 4096, 4096});
  for (const Choice& choice :
       survey(Problem::matmul({matrices, matrices}, {"trunc:frac=8,cut=4"})).choices) {
    EXPECT_LT(choice.workspace.bytes, 32U << 20) << choice.solver->name;
  }
}

TEST_P(Tiled, WinogradStaysNearTheReference) {
  RandomViews random(9);
  const auto values = random.integers(-999, 999, 0.001);
  const Operands operands{random.view(f32, {2, 2 * 133, 5, 9}, values),
                          random.view(f32, {2 * 19, 133, 3, 3}, values)};
  Output out(random, {operands, {.padding = {1, 0, 2, 1}, .groups = 2, .flip = true}});
  const auto expected = out.of(Plan(out.problem(), {"reference"}));
  const auto actual = out.of(Plan(out.problem(), {"winograd"}));
  for (std::size_t i = 0; i < actual.size() / sizeof(float); ++i) {
    ASSERT_NEAR(load_as<float>(actual.data(), f32, i), load_as<float>(expected.data(), f32, i),
                1e-3);
  }
}

TEST(CpuInstructionSet, AnUnknownNameIsRefused) {
  const std::string before = instruction_set();
  EXPECT_THROW(use_instruction_set("mmx"), InvalidArgument);
  EXPECT_EQ(instruction_set(), before);
}

}  // namespace
}  // namespace anymul::cpu
