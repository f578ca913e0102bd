#include "multiplier/factorize/element_terms.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "multiplier/limits.hpp"
#include "multiplier/product.hpp"

namespace anymul {
namespace {

/// Sixteen significands. Beyond that, lifting gains little over making each product.
constexpr int kMostFractionBitsOfShorter = 4;
/// Keeps a table of factors within the caches.
constexpr int kMostFractionBits = 11;

/// In each term, the shorter operand's factor is 1 for one significand and 0 for the others.
ElementTerms by_significand(const Core& core, int x_bits, int w_bits) {
  ElementTerms terms{{x_bits}, {w_bits}};
  const bool w_is_shorter = w_bits <= x_bits;
  auto [shorter, longer] = w_is_shorter ? std::tie(terms.w, terms.x) : std::tie(terms.x, terms.w);
  const auto number = [](int fraction, int bits) {
    return 1 + std::ldexp(static_cast<float>(fraction), -bits);
  };
  for (int term = 0; term >> shorter.fraction_bits == 0; ++term) {
    for (int fraction = 0; fraction >> shorter.fraction_bits == 0; ++fraction) {
      shorter.values.push_back(fraction == term ? 1 : 0);
    }
    for (int fraction = 0; fraction >> longer.fraction_bits == 0; ++fraction) {
      float x = number(fraction, longer.fraction_bits);
      float w = number(term, shorter.fraction_bits);
      if (!w_is_shorter) std::swap(x, w);
      longer.values.push_back(float_product(core, AnyCore{core}, x, w));
    }
  }
  return terms;
}

/// Without those that are zero for all such operands.
ElementTerms sampled(const FloatTerms& own, int frac, int x_bits, int w_bits) {
  ElementTerms terms{{x_bits}, {w_bits}};
  const auto sample = [&](const std::vector<float>& factor, int bits) {
    std::vector<float> values;
    for (std::size_t fraction = 0; fraction >> bits == 0; ++fraction) {
      values.push_back(factor[fraction << (frac - 1 - bits)]);
    }
    return values;
  };
  const auto is_zero = [](const std::vector<float>& values) {
    return std::ranges::count(values, 0.0F) == std::ssize(values);
  };
  for (const FloatTerm& term : own.terms) {
    const std::vector<float> x = sample(term.x, x_bits);
    const std::vector<float> w = sample(term.w, w_bits);
    if (is_zero(x) || is_zero(w)) continue;
    terms.x.values.insert(terms.x.values.end(), x.begin(), x.end());
    terms.w.values.insert(terms.w.values.end(), w.begin(), w.end());
  }
  return terms;
}

}  // namespace

int ElementFactors::significant_bits() const {
  int widest = 1;
  for (const float value : values) {
    const std::uint32_t digits = significand(value, kFp32SignificandBits);
    widest = std::max(widest, kFp32SignificandBits - std::countr_zero(digits));
  }
  return widest;
}

std::optional<ElementTerms> find_element_terms(const Multiplier::Model& model, int x_fraction_bits,
                                               int w_fraction_bits) {
  const Core& core = model.core();
  // The multiplier never sees the bits beyond its own.
  const int x_bits = std::min(x_fraction_bits, core.x_bits - 1);
  const int w_bits = std::min(w_fraction_bits, core.w_bits - 1);
  if (std::min(x_bits, w_bits) > kMostFractionBitsOfShorter ||
      std::max(x_bits, w_bits) > kMostFractionBits) {
    return std::nullopt;
  }
  ElementTerms terms = by_significand(core, x_bits, w_bits);
  if (const FloatTerms* own = model.float_terms()) {
    ElementTerms fewer = sampled(*own, core.x_bits, x_bits, w_bits);
    if (fewer.x.terms() > 0 && fewer.x.terms() < terms.x.terms()) return fewer;
  }
  return terms;
}

}  // namespace anymul
