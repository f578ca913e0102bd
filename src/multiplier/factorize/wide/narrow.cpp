// A local search over the trades that reduce.cpp describes.

#include "multiplier/factorize/wide/narrow.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "multiplier/factorize/rank_one.hpp"

namespace anymul::factorize::wide {
namespace {

using Side = Values SampledTerm::*;
constexpr std::array kSides = {&SampledTerm::x, &SampledTerm::w};
constexpr double kLargest = 0x1p50;

constexpr Side opposite(Side side) {
  return side == &SampledTerm::x ? &SampledTerm::w : &SampledTerm::x;
}

Range range_of(const Values& values) {
  const auto [least, most] = std::ranges::minmax(values);
  return {least, most};
}

/// Moves the factor's common divisor into the scale, and makes its larger end positive.
void normalize(SampledTerm& term, Side side) {
  Values& factor = term.*side;
  std::int64_t content = 0;
  for (std::size_t i = 0; i < factor.size() && content != 1; ++i) {
    content = std::gcd(content, factor[i]);
  }
  const Range range = range_of(factor);
  if (-range.least > range.most && range.most <= 0) content = -content;
  if (content == 0 || content == 1) return;
  for (std::int64_t& value : factor) value /= content;
  term.scale *= content;
}

/// As an unsigned number, or else in two's complement.
double bits_of(const Range& range, std::int64_t times) {
  const std::int64_t codes =
      range.least >= 0 ? range.most + 1 : 2 * std::max(-range.least, range.most + 1);
  return std::log2(static_cast<double>(codes - 1) * static_cast<double>(times) + 1);
}

struct Cost {
  double value;
  Side takes_odd_part;
};

/// `wholeness` weighs whole bytes against bits. Those show the way where bytes do not change.
Cost cost_of(const SampledTerm& term, double wholeness) {
  const Range x = range_of(term.x);
  const Range w = range_of(term.w);
  const std::int64_t odd = odd_part(term.scale);
  const auto cost = [&](double x_bits, double w_bits) {
    return wholeness * std::ceil(x_bits / 8) * std::ceil(w_bits / 8) +
           (1 - wholeness) * (x_bits / 8 + 0.5) * (w_bits / 8 + 0.5);
  };
  const double in_x = cost(bits_of(x, odd), bits_of(w, 1));
  const double in_w = cost(bits_of(x, 1), bits_of(w, odd));
  return in_x <= in_w ? Cost{in_x, &SampledTerm::x} : Cost{in_w, &SampledTerm::w};
}

std::optional<Values> combination(double a, const Values& u, double b, const Values& v) {
  const double bound = std::fabs(a) * static_cast<double>(range_of(u).magnitude()) +
                       std::fabs(b) * static_cast<double>(range_of(v).magnitude());
  if (bound >= kLargest) return std::nullopt;
  Values sum(u.size());
  for (std::size_t i = 0; i < u.size(); ++i) {
    sum[i] = static_cast<std::int64_t>(a) * u[i] + static_cast<std::int64_t>(b) * v[i];
  }
  return sum;
}

/// Subtracts k times `payer`'s factor from `term`'s.
std::optional<std::pair<SampledTerm, SampledTerm>> traded(const SampledTerm& term,
                                                          const SampledTerm& payer, Side side,
                                                          double k) {
  const Side paid = opposite(side);
  const double moved = k * static_cast<double>(term.scale);
  const auto payer_scale = static_cast<double>(payer.scale);
  if (std::max(std::fabs(moved), std::fabs(payer_scale)) >= kLargest) return std::nullopt;
  const std::int64_t common = std::gcd(payer.scale, static_cast<std::int64_t>(moved));
  const auto unit = static_cast<double>(common);
  auto shorter = combination(1, term.*side, -k, payer.*side);
  auto longer = combination(payer_scale / unit, payer.*paid, moved / unit, term.*paid);
  const auto is_moderate = [](std::int64_t scale, const Values& factor) {
    return std::fabs(static_cast<double>(scale)) *
               static_cast<double>(range_of(factor).magnitude()) <
           kLargest;
  };
  if (!shorter || !longer || !is_moderate(term.scale, *shorter) || !is_moderate(common, *longer)) {
    return std::nullopt;
  }
  std::pair result(term, payer);
  result.first.*side = *std::move(shorter);
  result.second.*paid = *std::move(longer);
  result.second.scale = common;
  normalize(result.first, side);
  normalize(result.second, paid);
  return result;
}

double dot(const Values& u, const Values& v) {
  return std::transform_reduce(u.begin(), u.end(), v.begin(), 0.0, std::plus{},
                               [](std::int64_t a, std::int64_t b) {
                                 return static_cast<double>(a) * static_cast<double>(b);
                               });
}

bool improve(SampledTerm& term, SampledTerm& payer, Side side, double wholeness) {
  constexpr double kLeastGain = 1e-3;
  const double ideal = dot(term.*side, payer.*side) / dot(payer.*side, payer.*side);
  const double sign = ideal < 0 ? -1 : 1;
  const double power = sign * std::exp2(std::round(std::log2(std::max(std::fabs(ideal), 1.0))));
  const auto total = [&](const SampledTerm& first, const SampledTerm& second) {
    return cost_of(first, wholeness).value + cost_of(second, wholeness).value;
  };
  double least = total(term, payer) - kLeastGain;
  std::optional<std::pair<SampledTerm, SampledTerm>> best;
  for (const double k : std::set{sign, power, std::round(ideal)}) {
    auto tried = k != 0 ? traded(term, payer, side, k) : std::nullopt;
    if (!tried) continue;
    if (const double cost = total(tried->first, tried->second); cost < least) {
      least = cost;
      best = std::move(tried);
    }
  }
  if (best) std::tie(term, payer) = *best;
  return best.has_value();
}

bool sweep(std::vector<SampledTerm>& terms, double wholeness) {
  bool has_improved = false;
  for (SampledTerm& term : terms) {
    for (SampledTerm& payer : terms) {
      if (&payer == &term) continue;
      for (const Side side : kSides) has_improved |= improve(term, payer, side, wholeness);
    }
  }
  return has_improved;
}

}  // namespace

double narrow(std::vector<SampledTerm>& terms) {
  constexpr int kMostSweeps = 12;
  constexpr double kMostlyBytes = 0.9;
  for (SampledTerm& term : terms) {
    for (const Side side : kSides) normalize(term, side);
  }
  for (const double wholeness : {0.0, kMostlyBytes}) {
    for (int count = 0; count < kMostSweeps && sweep(terms, wholeness);) ++count;
  }
  double total = 0;
  for (SampledTerm& term : terms) {
    const Cost cost = cost_of(term, kMostlyBytes);
    const std::int64_t odd = odd_part(term.scale);
    for (std::int64_t& value : term.*cost.takes_odd_part) value *= odd;
    term.scale /= odd;
    total += cost.value;
  }
  return total;
}

}  // namespace anymul::factorize::wide
