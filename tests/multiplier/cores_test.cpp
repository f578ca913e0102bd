// Each built-in against its definition, written a second time in the plainest way.

#include <fmt/format.h>

#include <cmath>
#include <functional>

#include "anymul/multiplier.hpp"
#include "multiplier/helpers.hpp"
#include "multiplier/model.hpp"
#include "multiplier/product.hpp"
#include "support/check.hpp"
#include "support/environment.hpp"
#include "support/kinds.hpp"

namespace anymul::test {
namespace {

using Definition = std::function<std::int64_t(std::int64_t, std::int64_t)>;

/// On the corners and on a sample of the bit patterns.
void expect_core(const Multiplier& multiplier, const Definition& definition) {
  const std::int64_t most = (std::int64_t{1} << multiplier.x_bits()) - 1;
  const std::int64_t least = multiplier.format() == OperandFormat::floating ? most / 2 + 1 : 0;
  Random random(1);
  const auto draw = [&] {
    return random.among({least, most,
                         least + (random.between(0, most - least) >> random.between(0, 15)),
                         random.between(least, most)});
  };
  const AnyCore core{multiplier.model().core()};
  for (int trial = 0; trial < 1000; ++trial) {
    const std::int64_t x = draw();
    const std::int64_t w = draw();
    ASSERT_EQ(static_cast<std::int64_t>(core(x, w)), definition(x, w))
        << multiplier.name() << " at " << x << ", " << w;
  }
}

/// The partial-product bits x_i * w_j for which `keeps(i, j)`.
Definition array_of(const std::function<bool(int, int)>& keeps) {
  return [=](std::int64_t x, std::int64_t w) {
    std::int64_t sum = 0;
    for (int i = 0; x >> i != 0; ++i) {
      for (int j = 0; w >> j != 0; ++j) sum += keeps(i, j) ? (x >> i & w >> j & 1) << (i + j) : 0;
    }
    return sum;
  };
}

TEST(Cores, ArraysDropTheBitsThatTheyName) {
  for (const int cut : {0, 1, 7, 16, 25, 100}) {
    const auto column = [=](int i, int j) { return i + j >= cut; };
    expect_core(fmt::format("trunc:bits=16,cut={}", cut), array_of(column));
    expect_core(fmt::format("trunc:frac=31,cut={}", cut), array_of(column));
    expect_core(fmt::format("broken_array:bits=16,rows=3,cut={}", cut),
                array_of([=](int i, int j) { return column(i, j) && j >= 3; }));
  }
  expect_core("perforated:bits=12,rows=2", array_of([](int, int j) { return j >= 2; }));
  expect_core("perforated:frac=12,first=1,rows=3,swap",
              array_of([](int i, int) { return i < 1 || i > 3; }));
}

TEST(Cores, SignedTruncationCutsABaughWooleyArray) {
  for (const int bits : {1, 2, 8, 16}) {
    for (int cut = 0; cut <= 2 * bits; cut += 1 + bits / 8) {
      const auto weight = [=](int column) { return column < cut ? 0 : std::int64_t{1} << column; };
      expect_core(fmt::format("trunc:bits={},cut={},signed", bits, cut),
                  [=](std::int64_t x, std::int64_t w) {
                    std::int64_t sum = weight(bits) - weight(2 * bits - 1);
                    for (int i = 0; i < bits; ++i) {
                      for (int j = 0; j < bits; ++j) {
                        const bool inverted = (i == bits - 1) != (j == bits - 1);
                        sum += ((x >> i & w >> j & 1) != 0) != inverted ? weight(i + j) : 0;
                      }
                    }
                    return sum;
                  });
    }
  }
  const auto exact = Multiplier::from_function(std::multiplies(), 8, 8, OperandFormat::signed_int);
  EXPECT_EQ(Multiplier("trunc:bits=8,cut=0,signed").fingerprint(), exact.fingerprint());
}

TEST(Cores, MitchellAddsLogarithms) {
  const auto logarithm = [](double value) {
    return std::logb(value) + value / std::exp2(std::logb(value)) - 1;
  };
  const Definition mitchell = [&](std::int64_t x, std::int64_t w) -> std::int64_t {
    if (x == 0 || w == 0) return 0;
    const double sum = logarithm(x) + logarithm(w);
    return std::llround(std::exp2(std::floor(sum)) * (1 + sum - std::floor(sum)));
  };
  expect_core("mitchell:bits=16", mitchell);
  expect_core("mitchell:frac=24", mitchell);
}

TEST(Cores, DrumKeepsTheLeadingBits) {
  const auto shortened = [](std::int64_t value) {
    int shift = 0;
    for (; value >= 64; value /= 2) ++shift;
    return shift == 0 ? value : (value | 1) << shift;
  };
  expect_core("drum:bits=16,keep=6",
              [&](std::int64_t x, std::int64_t w) { return shortened(x) * shortened(w); });
}

TEST(Cores, KulkarniIsBuiltFromBlocks) {
  expect_core("kulkarni:bits=15", [](std::int64_t x, std::int64_t w) {
    std::int64_t sum = 0;
    for (int i = 0; i < 16; i += 2) {
      for (int j = 0; j < 16; j += 2)
        sum += std::min<std::int64_t>((x >> i & 3) * (w >> j & 3), 7) << (i + j);
    }
    return sum;
  });
}

TEST(Cores, LMulAddsFractionsAndAnOffset) {
  for (const auto& [frac, offset] :
       {std::pair{2, 0.5}, {4, 0.125}, {5, 0.125}, {6, 0.0625}, {24, 0.0625}}) {
    const Core formula = Multiplier(fmt::format("lmul:frac={}", frac)).model().core();
    const Core adder = Multiplier(fmt::format("lmul:frac={},carry", frac)).model().core();
    EXPECT_EQ(float_product(formula, AnyCore{formula}, 3.0F, -6.0F), -8 * (2 + offset));
    EXPECT_EQ(float_product(adder, AnyCore{adder}, 3.0F, -6.0F), -16 * (1 + offset));
    EXPECT_EQ(float_product(formula, AnyCore{formula}, 0.0F, 6.0F), 0);
  }
}

std::vector<Term> two_terms(int x_bits, int w_bits) {
  std::vector<Term> terms{{1}, {std::int64_t{1} << (x_bits + w_bits - 4)}};
  for (int x = 0; x < 1 << x_bits; ++x) {
    terms[0].x.push_back(x & ~3);
    terms[1].x.push_back(x % 3);
  }
  for (int w = 0; w < 1 << w_bits; ++w) {
    terms[0].w.push_back(w);
    terms[1].w.push_back(w & 1);
  }
  return terms;
}

TEST(Cores, AUserCanGiveTermsOrAFunction) {
  const auto wide = Multiplier::from_terms(two_terms(16, 16), 16, 16);
  expect_core(wide, [](std::int64_t x, std::int64_t w) {
    return (x & ~3) * w + ((x % 3) * (w & 1) << 28);
  });
  EXPECT_EQ(wide.terms(), 2);

  const auto narrow = Multiplier::from_terms(two_terms(8, 4), 8, 4);
  const auto function = Multiplier::from_function(
      [](std::int64_t w, std::int64_t x) { return (x & ~3) * w + ((x % 3) * (w & 1) << 8); }, 4, 8);
  EXPECT_EQ(narrow.swapped().table(), function.table());
  EXPECT_EQ(function.swapped().fingerprint(), narrow.fingerprint());
}

TEST(Cores, WrongUserCoresAreRefused) {
  std::vector<Term> terms = two_terms(4, 4);
  EXPECT_TRUE(fails_with("factors of 32", [&] { Multiplier::from_terms(terms, 5, 4); }));
  EXPECT_TRUE(fails_with("terms, not 0", [&] { Multiplier::from_terms({}, 4, 4); }));
  terms[1].scale = -100;
  EXPECT_TRUE(fails_with("unsigned core",
                         [&] { Multiplier::from_terms(terms, 4, 4, OperandFormat::floating); }));
  terms[1].scale = INT64_MIN;
  EXPECT_TRUE(fails_with("can add up to", [&] { Multiplier::from_terms(terms, 4, 4); }));
  EXPECT_TRUE(
      fails_with("1 to 12 bits", [] { Multiplier::from_function(std::multiplies(), 13, 8); }));
  EXPECT_TRUE(fails_with("[0][1] is -1", [] {
    Multiplier::from_function(std::minus(), 4, 4, OperandFormat::sign_magnitude);
  }));
}

TEST(MultiplierString, ErrorsNameTheCause) {
  for (const auto& wrong : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "the built-ins are exact, trunc"},
           {"trunk:bits=8", "no built-in or file"},
           {"exact:signed", "takes no options"},
           {"trunc", "either bits=N"},
           {"trunc:bits=8", "cut=N is missing"},
           {"trunc:bits=17,cut=1", "from 1 to 16"},
           {"trunc:frac=33,cut=1", "from 1 to 32"},
           {"trunc:frac=8,cut=99999999999", "cut must be an integer"},
           {"trunc:frac=8,cut=1,cut=2", "given twice"},
           {"trunc:frac=8,cut=1,signed", "exclude each other"},
           {"trunc:bits=8,cut=1,signed=1", "takes no value"},
           {"trunc:bits=8,cut", "needs a value"},
           {"mitchell:bits=8,cut=1", "unknown option \"cut\""},
           {"mitchell:bits=8,signed", "no signed form"},
           {"drum:bits=8,keep=9", "from 1 to 8"},
           {"lmul:bits=8", "float multiplier"}}) {
    EXPECT_TRUE(fails_with(wrong.second, [&] { Multiplier{wrong.first}; }));
  }
  EXPECT_TRUE(
      fails_with<FileError>("cannot open missing.bin:", [] { Multiplier{"missing.bin:signed"}; }));
  EXPECT_EQ(Multiplier(" trunc : frac = 8, cut=4 ").name(), "trunc:frac=8,cut=4");
}

TEST(MultiplierString, SwappingTwiceChangesNothing) {
  for (const char* text :
       {"exact", "perforated:bits=12,rows=2", "perforated:bits=12,rows=2,swap"}) {
    EXPECT_EQ(Multiplier(text).swapped().swapped().name(), text);
  }
  EXPECT_EQ(Multiplier("perforated:swap,bits=12,rows=2").swapped().fingerprint(),
            Multiplier("perforated:bits=12,rows=2").fingerprint());
}

TEST(Metrics, MatchThePublishedWorstCases) {
  const ErrorMetrics block = Multiplier("kulkarni:bits=2").metrics();
  EXPECT_EQ(block.ep, 1.0 / 16);
  EXPECT_EQ(block.bias, -2.0 / 16);
  EXPECT_DOUBLE_EQ(block.mre, 2.0 / 9 / 9);
  EXPECT_TRUE(block.commutative && block.exhaustive);
  // A ninth too low, at 1.5 * 1.5.
  EXPECT_EQ(Multiplier("mitchell:frac=8").metrics().wce, 192 * 192 / 9);
  const ErrorMetrics sampled = Multiplier("perforated:bits=16,rows=2").metrics();
  EXPECT_FALSE(sampled.commutative || sampled.exhaustive);
  EXPECT_EQ(sampled.wce, 3 * 65535);
  EXPECT_NEAR(sampled.mae, 1.5 * 65535 / 2, 100);
}

class WideCores : public DeviceTest {};
ANYMUL_TEST_ON_EACH_DEVICE(WideCores);

TEST_P(WideCores, RunBitExactOnEverySolver) {
  const auto check = [](const Kind& kind) {
    SCOPED_TRACE(kind.multiplier.name());
    check_every_solver(convolution(kind, {2, 5, 6, 7}, {9, 5, 3, 3}, 1), device(), 1);
  };
  const Definition rough = [](std::int64_t x, std::int64_t w) { return x * w + (x ^ w) % 7; };
  check({Multiplier::from_function(rough, 12, 12), DType::u16, DType::u16});
  check({Multiplier::from_terms(two_terms(16, 16), 16, 16), DType::u16, DType::u16});
  check({Multiplier::from_terms(two_terms(10, 10), 10, 10, OperandFormat::floating)});
  check({"trunc:bits=16,cut=17,signed", DType::i16, DType::i16});
  check({"lmul:frac=8"});
  check({"lmul:frac=4,carry"});
  for (const char* core :
       {"trunc:cut=5,", "broken_array:cut=5,rows=2,", "perforated:first=1,rows=2,",
        "mitchell:", "drum:keep=6,", "kulkarni:"}) {
    check({fmt::format("{}bits=16", core), DType::u16, DType::u16});
    check({fmt::format("{}bits=7,signmag", core), DType::i8, DType::i8});
    check({fmt::format("{}frac=8", core)});
    check({fmt::format("{}frac=32", core)});
  }
}

}  // namespace
}  // namespace anymul::test
