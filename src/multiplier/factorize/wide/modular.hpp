// Linear algebra modulo a prime. It is exact for integers far below the prime, and a fraction comes
// out as a number that is not.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace anymul::factorize::wide {

using Values = std::vector<std::int64_t>;
using Matrix = std::vector<Values>;

/// It has no pattern in its bits, which would turn some fractions into small numbers.
inline constexpr std::int64_t kPrime = 2685821657736338747;

// Arguments and results lie within half the prime of 0.

std::int64_t quotient(std::int64_t a, std::int64_t b);
/// `to += times * from`.
void add_multiple(Values& to, std::int64_t times, const Values& from);
Matrix product(const Matrix& left, const Matrix& right);
/// The X with `square * X = right`. Empty if `square` is singular.
Matrix solve(Matrix square, Matrix right);

Matrix transposed(const Matrix& matrix);
Matrix columns_of(const Matrix& matrix, std::span<const std::uint32_t> columns);

}  // namespace anymul::factorize::wide
