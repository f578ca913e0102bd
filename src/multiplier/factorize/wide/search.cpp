// A matrix of rank R follows from R rows and R columns whose crossing is regular. The terms are
// shaped on a sample of the operands, and then extended through that cross to all of them.

#include "multiplier/factorize/wide/search.hpp"

#include <algorithm>
#include <limits>
#include <random>
#include <set>
#include <utility>

#include "multiplier/factorize/wide/lattice.hpp"
#include "multiplier/factorize/wide/narrow.hpp"

namespace anymul::factorize::wide {
namespace {

using Patterns = std::vector<std::uint32_t>;

void include(Patterns& sample, std::span<const std::uint32_t> more) {
  std::set<std::uint32_t> all(sample.begin(), sample.end());
  all.insert(more.begin(), more.end());
  sample.assign(all.begin(), all.end());
}

/// The ends of the range, long carries, and random patterns with few, half and many ones.
Patterns sample_of(int bits) {
  constexpr int kDraws = 64;
  const std::uint32_t all = (1U << bits) - 1;
  Patterns drawn{all};
  for (std::uint32_t bit = 1; bit <= all; bit *= 2) {
    drawn.insert(drawn.end(), {bit, bit - 1, all - bit, all - (bit - 1)});
  }
  std::mt19937 engine(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the sample is fixed
  const auto random = [&] { return static_cast<std::uint32_t>(engine()) & all; };
  for (int draw = 0; draw < kDraws; ++draw) {
    const std::uint32_t a = random();
    const std::uint32_t b = random();
    drawn.insert(drawn.end(), {random(), random(), a & b, a | b});
  }
  Patterns sample;
  include(sample, drawn);
  return sample;
}

struct Cross {
  Patterns lines;
  Patterns places;  ///< where the lines are independent
};

/// Lines that span all those of the sample.
std::optional<Cross> find_cross(const Line& line_of, const Patterns& sample) {
  Cross cross;
  Matrix echelon;  // each is 1 at its place
  for (const std::uint32_t pattern : sample) {
    Values rest = line_of(pattern);
    for (std::size_t i = 0; i < echelon.size(); ++i) {
      add_multiple(rest, -rest[cross.places[i]], echelon[i]);
    }
    const auto first = std::ranges::find_if(rest, [](std::int64_t value) { return value != 0; });
    if (first == rest.end()) continue;
    if (echelon.size() == kMostWideTerms) return std::nullopt;
    cross.lines.push_back(pattern);
    cross.places.push_back(static_cast<std::uint32_t>(first - rest.begin()));
    add_multiple(echelon.emplace_back(rest.size()), quotient(1, *first), rest);
  }
  return cross;
}

/// One operand's side of the cross.
struct Operand {
  Patterns sample;  ///< sorted, with the pivots among them
  Patterns pivots;
  Matrix lines;  ///< functions of this operand, at the other's pivots

  /// Of functions on the sample.
  [[nodiscard]] Matrix at_pivots(const Matrix& functions) const {
    Patterns places;
    for (const std::uint32_t pivot : pivots) {
      places.push_back(
          static_cast<std::uint32_t>(std::ranges::lower_bound(sample, pivot) - sample.begin()));
    }
    return columns_of(functions, places);
  }

  /// The combinations of the lines that equal `functions` on the sample.
  [[nodiscard]] Matrix extended(const Matrix& functions) const {
    const Matrix weights =
        solve(transposed(columns_of(lines, pivots)), transposed(at_pivots(functions)));
    return product(transposed(weights), lines);
  }
};

/// Terms whose `w` are the smallest integer functions that span the lines of `second`.
std::vector<SampledTerm> terms_with_short_factors(const Operand& first, const Operand& second) {
  const std::size_t rank = second.lines.size();
  const Matrix lines = columns_of(second.lines, second.sample);
  const Matrix basis = reduced_basis(transposed(lines));
  if (basis.size() != rank) return {};
  // The coordinates of a lattice's generators have no common structure left to divide out.
  const Matrix w = reduced_basis(solve(transposed(basis), lines));
  if (w.size() != rank) return {};
  const Matrix x = solve(transposed(second.at_pivots(w)), columns_of(first.lines, first.sample));
  std::vector<SampledTerm> terms;
  for (std::size_t term = 0; term < x.size(); ++term) terms.push_back({1, x[term], w[term]});
  return terms;
}

std::vector<SampledTerm> cheapest_terms(const Operand& x, const Operand& w) {
  std::vector<SampledTerm> best;
  double least = std::numeric_limits<double>::infinity();
  for (const bool is_turned : {false, true}) {
    auto terms = is_turned ? terms_with_short_factors(w, x) : terms_with_short_factors(x, w);
    if (terms.empty()) continue;
    for (SampledTerm& term : terms) {
      if (is_turned) std::swap(term.x, term.w);
    }
    if (const double cost = narrow(terms); cost < least) {
      least = cost;
      best = std::move(terms);
    }
  }
  return best;
}

/// Fills in one factor of each term. Where that is no small integer, the sample has missed
/// something: then a few such operands join it, and the result is false.
bool extend(Operand& operand, const Matrix& sampled, std::vector<Term>& terms,
            std::vector<std::int32_t> Term::*factor) {
  constexpr std::size_t kMostAdded = 16;
  Patterns missed;
  const Matrix functions = operand.extended(sampled);
  for (std::size_t term = 0; term < terms.size(); ++term) {
    for (std::uint32_t pattern = 0; const std::int64_t value : functions[term]) {
      (terms[term].*factor).push_back(static_cast<std::int32_t>(value));
      if (!std::in_range<std::int32_t>(value) && missed.size() < kMostAdded) {
        missed.push_back(pattern);
      }
      ++pattern;
    }
  }
  include(operand.sample, missed);
  return missed.empty();
}

Matrix lines_at(const Line& line_of, const Patterns& patterns) {
  Matrix lines;
  for (const std::uint32_t pattern : patterns) lines.push_back(line_of(pattern));
  return lines;
}

}  // namespace

std::optional<std::vector<Term>> guess_terms(const WideCore& core,
                                             std::span<const std::uint32_t> suspects) {
  constexpr int kMostRounds = 6;
  Operand x{sample_of(core.x_bits)};
  Operand w{sample_of(core.w_bits)};
  include(x.sample, suspects);
  // Whole columns show the rare rows, as whole rows show the rare columns.
  const auto across = find_cross(core.column, w.sample);
  if (!across) return std::nullopt;
  include(x.sample, across->places);

  for (int round = 0; round < kMostRounds; ++round) {
    const auto cross = find_cross(core.row, x.sample);
    if (!cross) return std::nullopt;
    if (cross->lines.empty()) {
      return std::vector<Term>{{1, std::vector<std::int32_t>(std::size_t{1} << core.x_bits),
                                std::vector<std::int32_t>(std::size_t{1} << core.w_bits)}};
    }
    x.pivots = cross->lines;
    w.pivots = cross->places;
    include(w.sample, w.pivots);
    x.lines = lines_at(core.column, w.pivots);
    w.lines = lines_at(core.row, x.pivots);

    std::vector<Term> terms;
    Matrix x_factors;
    Matrix w_factors;
    for (const SampledTerm& term : cheapest_terms(x, w)) {
      terms.push_back({term.scale});
      x_factors.push_back(term.x);
      w_factors.push_back(term.w);
    }
    if (terms.empty()) break;
    const bool has_x = extend(x, x_factors, terms, &Term::x);
    if (extend(w, w_factors, terms, &Term::w) && has_x) return terms;
  }
  return std::nullopt;
}

}  // namespace anymul::factorize::wide
