#include "multiplier/factorize/wide/lattice.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace anymul::factorize::wide {
namespace {

using Reals = std::vector<double>;

/// The part of a basis vector that is orthogonal to those before it.
struct Direction {
  Reals values;
  double square = 0;

  template <class Vector>
  [[nodiscard]] double share_of(const Vector& vector) const {
    return std::transform_reduce(values.begin(), values.end(), vector.begin(), 0.0) / square;
  }
};

/// Subtracts the nearest multiples of the basis so far. False if the numbers get out of hand.
bool shorten(Values& vector, const Matrix& basis, const std::vector<Direction>& directions) {
  constexpr int kMostPasses = 8;
  constexpr double kLargest = 0x1p56;
  for (int pass = 0; pass < kMostPasses; ++pass) {
    bool has_changed = false;
    for (std::size_t j = directions.size(); j-- > 0;) {
      const double share = directions[j].share_of(vector);
      if (std::fabs(share) <= 0.51) continue;
      const double times = std::round(share);
      for (std::size_t i = 0; i < vector.size(); ++i) {
        const double estimate =
            static_cast<double>(vector[i]) - times * static_cast<double>(basis[j][i]);
        if (!(std::max(std::fabs(estimate), std::fabs(times)) < kLargest)) return false;
        vector[i] -= static_cast<std::int64_t>(times) * basis[j][i];
      }
      has_changed = true;
    }
    if (!has_changed) return true;
  }
  return false;
}

Direction direction_of(const Values& vector, const std::vector<Direction>& earlier) {
  Reals rest(vector.begin(), vector.end());
  for (const Direction& direction : earlier) {
    const double share = direction.share_of(rest);
    for (std::size_t i = 0; i < rest.size(); ++i) rest[i] -= share * direction.values[i];
  }
  const double square = std::inner_product(rest.begin(), rest.end(), rest.begin(), 0.0);
  return {std::move(rest), square};
}

}  // namespace

Matrix reduced_basis(Matrix generators) {
  constexpr int kMostSteps = 1 << 18;
  constexpr double kLovasz = 0.9;
  Matrix& basis = generators;
  std::vector<Direction> directions;
  for (int step = 0; directions.size() < basis.size(); ++step) {
    const std::size_t k = directions.size();
    if (step == kMostSteps || !shorten(basis[k], basis, directions)) return {};
    if (std::ranges::all_of(basis[k], [](std::int64_t value) { return value == 0; })) {
      basis.erase(basis.begin() + static_cast<std::ptrdiff_t>(k));
      continue;
    }
    // A vector that depends on earlier ones has no length here, so it sinks until it vanishes.
    Direction direction = direction_of(basis[k], directions);
    if (k > 0) {
      const Direction& last = directions.back();
      const double share = last.share_of(basis[k]);
      if (direction.square < (kLovasz - share * share) * last.square) {
        std::swap(basis[k], basis[k - 1]);
        directions.pop_back();
        continue;
      }
    }
    directions.push_back(std::move(direction));
  }
  return generators;
}

}  // namespace anymul::factorize::wide
