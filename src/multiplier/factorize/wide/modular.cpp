#include "multiplier/factorize/wide/modular.hpp"

#include <utility>

namespace anymul::factorize::wide {
namespace {

using Long = __int128_t;

std::int64_t centred(std::int64_t value) {
  constexpr std::int64_t kHalf = kPrime / 2;
  return value - (value > kHalf ? kPrime : 0) + (value < -kHalf ? kPrime : 0);
}

std::int64_t times(std::int64_t a, std::int64_t b) {
  return centred(static_cast<std::int64_t>(Long{a} * b % kPrime));
}

}  // namespace

std::int64_t quotient(std::int64_t a, std::int64_t b) {
  for (std::int64_t exponent = kPrime - 2; exponent != 0; exponent /= 2, b = times(b, b)) {
    if (exponent % 2 != 0) a = times(a, b);
  }
  return a;
}

void add_multiple(Values& to, std::int64_t times, const Values& from) {
  if (times == 0) return;
  // One division serves the whole loop: this is times / kPrime, with 63 bits of fraction.
  const auto ratio = static_cast<std::int64_t>((Long{times} << 63) / kPrime);
  for (std::size_t i = 0; i < to.size(); ++i) {
    const Long primes = Long{ratio} * from[i] >> 63;
    const auto rest = static_cast<std::int64_t>(Long{times} * from[i] - primes * kPrime);
    to[i] = centred(to[i] + centred(rest));
  }
}

Matrix product(const Matrix& left, const Matrix& right) {
  Matrix result;
  for (const Values& weights : left) {
    Values& row = result.emplace_back(right.front().size());
    for (std::size_t i = 0; i < right.size(); ++i) add_multiple(row, weights[i], right[i]);
  }
  return result;
}

Matrix solve(Matrix square, Matrix right) {
  const std::size_t size = square.size();
  for (std::size_t column = 0; column < size; ++column) {
    std::size_t pivot = column;
    while (pivot < size && square[pivot][column] == 0) ++pivot;
    if (pivot == size) return {};
    const std::int64_t inverse = quotient(1, square[pivot][column]);
    for (Matrix* matrix : {&square, &right}) {
      std::swap((*matrix)[pivot], (*matrix)[column]);
      for (std::int64_t& value : (*matrix)[column]) value = times(value, inverse);
    }
    for (std::size_t row = 0; row < size; ++row) {
      if (row == column) continue;
      const std::int64_t factor = -square[row][column];
      for (Matrix* matrix : {&square, &right}) {
        add_multiple((*matrix)[row], factor, (*matrix)[column]);
      }
    }
  }
  return right;
}

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.empty() ? 0 : matrix.front().size());
  for (const Values& row : matrix) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      result[column].push_back(row[column]);
    }
  }
  return result;
}

Matrix columns_of(const Matrix& matrix, std::span<const std::uint32_t> columns) {
  Matrix result;
  for (const Values& row : matrix) {
    Values& picked = result.emplace_back();
    for (const std::uint32_t column : columns) picked.push_back(row[column]);
  }
  return result;
}

}  // namespace anymul::factorize::wide
