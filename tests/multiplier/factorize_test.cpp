#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "anymul/multiplier.hpp"
#include "multiplier/factorize/digits.hpp"
#include "multiplier/helpers.hpp"
#include "multiplier/model.hpp"
#include "multiplier/product.hpp"
#include "support/environment.hpp"
#include "support/kinds.hpp"

namespace anymul::test {
namespace {

/// The whole contract of `ByteTerms`. Returns the number of phases.
std::size_t expect_terms_give(const ByteTerms& terms, std::span<const std::int32_t> table) {
  std::vector<std::pair<int, bool>> phases;
  std::vector<std::int64_t> sums;
  for (int x = 0; x < kByteCodes; ++x)
    sums.insert(sums.end(), terms.w_only.begin(), terms.w_only.end());
  for (const ByteTerm& term : terms.terms) {
    phases.emplace_back(-term.shift, term.w_is_signed);
    const std::uint8_t* factor = term.w.data();
    for (std::size_t x = 0; x < kByteCodes; ++x) {
      const std::int64_t scaled = std::int64_t{term.x[x]} << term.shift;
      std::int64_t* row = &sums[x * kByteCodes];
      for (int w = 0; scaled != 0 && w < kByteCodes; ++w) {
        row[w] += scaled * (term.w_is_signed ? static_cast<std::int8_t>(factor[w]) : factor[w]);
      }
    }
  }
  EXPECT_TRUE(std::equal(sums.begin(), sums.end(), table.begin(), table.end()));
  EXPECT_TRUE(std::is_sorted(phases.begin(), phases.end()));
  return std::set(phases.begin(), phases.end()).size();
}

void expect_byte_terms(const Multiplier& multiplier, int most) {
  SCOPED_TRACE(multiplier.name());
  ASSERT_NE(multiplier.model().byte_terms(), nullptr);
  expect_terms_give(*multiplier.model().byte_terms(), multiplier.model().byte_table());
  EXPECT_LE(multiplier.terms(), most);
}

TEST(ByteTerms, BuiltInsNeedNoMoreThanTheirClosedForms) {
  for (int cut = 0; cut <= 16; cut += 3) {
    for (const char* sign : {"unsigned", "signed", "signmag"}) {
      expect_byte_terms(fmt::format("trunc:bits=8,cut={},{}", cut, sign), std::min(cut + 1, 8));
    }
  }
  expect_byte_terms("trunc:bits=4,cut=2,signed", 3);
  expect_byte_terms("broken_array:bits=8,rows=2,cut=6", 5);
  expect_byte_terms("perforated:bits=7,rows=3,signmag", 1);
  expect_byte_terms("drum:bits=8,keep=4", 1);
  expect_byte_terms("kulkarni:bits=8", 2);
  EXPECT_EQ(Multiplier("trunc:bits=16,cut=6").terms(), 7);
  EXPECT_EQ(Multiplier("mitchell:bits=16").terms(), std::nullopt);
}

TEST(ByteTerms, OfExactProducts) {
  const auto byte_range = [](bool is_signed) {
    return is_signed ? CodeRange{-128, 127} : CodeRange{0, 255};
  };
  for (const bool x_is_signed : {false, true}) {
    for (const bool w_is_signed : {false, true}) {
      std::vector<std::int32_t> table;
      for (int x = 0; x < kByteCodes; ++x) {
        for (int w = 0; w < kByteCodes; ++w) {
          table.push_back((x_is_signed ? static_cast<std::int8_t>(x) : x) *
                          (w_is_signed ? static_cast<std::int8_t>(w) : w));
        }
      }
      expect_terms_give(exact_byte_terms(byte_range(x_is_signed), byte_range(w_is_signed)), table);
    }
  }
}

/// On the extreme codes and on drawn ones.
template <class Product>
void expect_digits_give(const ByteTerms& terms, CodeRange x_codes, CodeRange w_codes,
                        const Product& product) {
  std::mt19937 random(1);
  const auto draw = [&](CodeRange codes) {
    const std::array choices{codes.least, codes.most, 0,
                             std::uniform_int_distribution(codes.least, codes.most)(random)};
    return choices.at(std::min<std::size_t>(random() % 8, 3));
  };
  const auto at = [](const auto& factor, std::int32_t code) {
    return factor[code & (factor.size() - 1)];
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const std::int32_t x = draw(x_codes);
    const std::int32_t w = draw(w_codes);
    std::int64_t sum = at(terms.w_only, w);
    for (const ByteTerm& term : terms.terms) {
      const int factor = term.w_is_signed ? static_cast<std::int8_t>(at(term.w, w)) : at(term.w, w);
      ASSERT_LE(std::abs(at(term.x, x) * factor), term.largest_product);
      sum += std::int64_t{at(term.x, x)} * factor << term.shift;
    }
    ASSERT_EQ(sum, product(x, w)) << x << " by " << w;
  }
}

TEST(DigitTerms, OfExactProducts) {
  const std::vector<std::pair<CodeRange, std::size_t>> ranges{{{-128, 127}, 1},
                                                              {{-255, 255}, 2},
                                                              {{-32768, 32767}, 2},
                                                              {{0, 65535}, 2},
                                                              {{-65535, 65535}, 3}};
  for (const auto& [x, x_digits] : ranges) {
    for (const auto& [w, w_digits] : ranges) {
      const ByteTerms& terms = exact_byte_terms(x, w);
      EXPECT_EQ(terms.terms.size(), x_digits * w_digits);
      expect_digits_give(terms, x, w, [](std::int64_t a, std::int64_t b) { return a * b; });
    }
  }
}

TEST(DigitTerms, OfWideMultipliers) {
  const auto rounded = [](std::int64_t x, std::int64_t w) {
    return (x | 3) * (w & ~1) + (w & 5) + 7;
  };
  const std::vector<std::pair<Multiplier, std::size_t>> multipliers{
      {"trunc:bits=16,cut=12", 21},
      {"trunc:bits=16,cut=12,signed", 24},
      {"trunc:bits=8,cut=6,signmag", 8},
      {"trunc:bits=16,cut=20,signmag", 24},
      {"drum:bits=16,keep=6", 4},
      {"kulkarni:bits=12", 8},
      {Multiplier::from_function(rounded, 8, 8, OperandFormat::sign_magnitude), 8}};
  for (const auto& [multiplier, most] : multipliers) {
    SCOPED_TRACE(multiplier.name());
    const Core& core = multiplier.model().core();
    const ByteTerms* terms = multiplier.model().digit_terms();
    ASSERT_NE(terms, nullptr);
    EXPECT_LE(terms->terms.size(), most);
    const std::int32_t count = 1 << core.x_bits;
    CodeRange codes{core.format == OperandFormat::sign_magnitude ? 1 - count : 0, count - 1};
    if (core.format == OperandFormat::signed_int) codes = {-count / 2, count / 2 - 1};
    expect_digits_give(*terms, codes, codes, [&](std::int32_t x, std::int32_t w) {
      return integer_product(core, AnyCore{core}, x, w);
    });
  }
  EXPECT_EQ(Multiplier("mitchell:bits=16").model().digit_terms(), nullptr);
}

TEST(ByteTerms, AreFoundForDrawnSumsOfTerms) {
  Random random(6);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<Term> terms(random.between(1, 12));
    for (Term& term : terms) {
      term.scale = random.among({1, -1, 3, 8});
      for (auto* factor : {&term.x, &term.w}) {
        const std::int64_t most = random.among({1, 3, 40});
        const std::int64_t least = random.among({std::int64_t{0}, -most});
        for (int code = 0; code < kByteCodes; ++code)
          factor->push_back(random.between(least, most));
      }
    }
    expect_byte_terms(Multiplier::from_terms(terms, 8, 8), 2 * static_cast<int>(terms.size()));
  }
}

TEST(ByteTerms, WideFactorsSplitIntoDigits) {
  const auto function = [](auto core) { return Multiplier::from_function(core, 8, 8); };
  expect_byte_terms(
      function([](std::int64_t x, std::int64_t w) { return (x * x / 8) * (w * w / 8); }), 4);
  expect_byte_terms(function([](std::int64_t x, std::int64_t w) { return x * x / 8 * w; }), 2);
  expect_byte_terms(
      function([](std::int64_t x, std::int64_t w) { return (x & 1) * (w & 1) * 1001; }), 2);
  expect_byte_terms(function([](std::int64_t, std::int64_t w) { return w * w * w; }), 0);
}

TEST(ByteTerms, AnOddScaleCanPushAFactorOutOfItsByte) {
  const auto core = [](std::int64_t x, std::int64_t w) { return 85 * (x & 7) * (w % 4 - 1); };
  expect_byte_terms(Multiplier::from_function(core, 8, 8), 2);
}

TEST(ByteTerms, RandomTablesHaveNone) {
  EXPECT_EQ(random_table(8, 8, OperandFormat::unsigned_int, 1).terms(), std::nullopt);
  const auto extreme = [](std::int64_t x, std::int64_t w) {
    return (x ^ w) % 2 == 0 ? INT32_MAX : INT32_MIN;
  };
  EXPECT_EQ(Multiplier::from_function(extreme, 8, 8).terms(), std::nullopt);
}

/// One unit of the last digit that a published figure shows.
double last_digit(const std::string& figure) {
  const std::size_t point = figure.find('.');
  return point == std::string::npos ? 1 : std::pow(10, 1.0 + point - figure.size());
}

TEST(PublishedTables, HaveTheirPublishedErrorsAndAboutAsManyTermsAsTheirRank) {
  if (!data_folder()) GTEST_SKIP() << "ANYMUL_TEST_DATA is not set";
  const auto rows = read_csv("evoapprox8b/index.csv");
  ASSERT_EQ(rows.size(), 49);
  double log_excess = 0;
  for (const auto& row : rows) {
    SCOPED_TRACE(row[0]);
    const Multiplier multiplier((*data_folder() / "evoapprox8b" / (row[0] + ".bin")).string());
    EXPECT_EQ(multiplier.format() == OperandFormat::signed_int, row[1] == "1");
    EXPECT_NEAR(multiplier.metrics().mae, std::stod(row[3]), last_digit(row[3]));
    EXPECT_NEAR(multiplier.metrics().wce, std::stod(row[4]), last_digit(row[4]));

    const ByteTerms* terms = multiplier.model().byte_terms();
    ASSERT_EQ(terms == nullptr, row[0] == "mul8u_L40");
    if (terms == nullptr) continue;
    EXPECT_LE(expect_terms_give(*terms, multiplier.model().byte_table()), 2);
    log_excess +=
        std::log(std::max<double>(terms->terms.size(), 1) / std::max(std::stod(row[2]), 1.0));
  }
  EXPECT_LT(std::exp(log_excess / rows.size()), 1.025);
}

/// The whole contract of `FloatTerms`, on a grid of the significands.
void expect_float_terms(const Multiplier& multiplier, int count, int most_bits) {
  SCOPED_TRACE(multiplier.name());
  const FloatTerms* terms = multiplier.model().float_terms();
  ASSERT_NE(terms, nullptr);
  EXPECT_EQ(multiplier.terms(), count);
  EXPECT_LE(terms->significant_bits, most_bits);
  const Core& core = multiplier.model().core();
  const int one = 1 << (core.x_bits - 1);
  const auto has_few_bits = [&](float factor) {
    return (bit_cast<std::uint32_t>(factor) & (0xffffffU >> terms->significant_bits)) == 0;
  };
  for (int x = 0; x < one; x += one / 64 | 1) {
    for (int w = 0; w < one; w += one / 64 | 1) {
      float sum = 0;
      for (const FloatTerm& term : terms->terms) {
        sum += term.x[x] * term.w[w];
        ASSERT_TRUE(has_few_bits(term.x[x]) && has_few_bits(term.w[w]));
        if (term.x_mask == 0) continue;
        ASSERT_EQ(term.x[x] * 0x1p23F, (one + x) << (24 - core.x_bits) & term.x_mask);
      }
      ASSERT_EQ(sum, float_product(core, AnyCore{core}, 1 + static_cast<float>(x) / one,
                                   1 + static_cast<float>(w) / one));
    }
  }
}

TEST(FloatTerms, GiveEveryProductExactly) {
  expect_float_terms("trunc:frac=8,cut=4", 5, 8);
  expect_float_terms("trunc:frac=1,cut=0", 1, 1);
  expect_float_terms("trunc:frac=8,cut=12", 3, 8);
  expect_float_terms("trunc:frac=8,cut=99", 1, 8);
  expect_float_terms("trunc:frac=12,cut=11", 12, 12);
  expect_float_terms("broken_array:frac=11,rows=2,cut=4", 3, 11);
  expect_float_terms("perforated:frac=8,rows=2,swap", 1, 8);
  expect_float_terms("drum:frac=12,keep=6", 1, 6);
  expect_float_terms("kulkarni:frac=8", 2, 8);
  expect_float_terms("lmul:frac=8", 2, 8);
  expect_float_terms("mitchell:frac=4", 8, 8);
  expect_float_terms(Multiplier::from_table(Multiplier("trunc:bits=8,cut=3").table(), 8, 8,
                                            OperandFormat::floating),
                     4, 8);
}

TEST(FloatTerms, AreWithheldWhereProductsRoundOrTermsCancel) {
  EXPECT_EQ(Multiplier("trunc:frac=13,cut=4").terms(), std::nullopt);
  EXPECT_EQ(Multiplier("mitchell:frac=8").terms(), std::nullopt);
  const std::vector<std::int32_t> ones(512, 1);
  const std::vector<Term> cancelling{{1001, ones, ones}, {-1000, ones, ones}};
  EXPECT_EQ(Multiplier::from_terms(cancelling, 9, 9, OperandFormat::floating).terms(),
            std::nullopt);
}

}  // namespace
}  // namespace anymul::test
