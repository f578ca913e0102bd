#include "adders.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "accumulator/details.hpp"
#include "core/fail.hpp"
#include "io/file.hpp"

namespace anymul::cli {
namespace {

/// The mean distance from the exact sum's bit pattern, in units of the carry.
double distance_from_sum(const StoredTable& table, bool is_signed) {
  const std::int64_t carry = std::int64_t{1} << table.widths.x;
  const auto value = [&](std::int64_t pattern) {
    return is_signed && 2 * pattern >= carry ? pattern - carry : pattern;
  };
  double total = 0;
  for (std::int64_t s = 0; s < carry; ++s) {
    for (std::int64_t p = 0; p < carry; ++p) {
      const std::int64_t sum = (value(s) + value(p)) & (2 * carry - 1);
      total +=
          std::abs(static_cast<double>(table.values[s * carry + p]) - static_cast<double>(sum));
    }
  }
  return total / static_cast<double>(carry * carry * carry);
}

}  // namespace

NameHints hints_from_adder_name(std::string_view name) {
  const std::size_t at = name.find("add");
  if (at == std::string_view::npos) return {};
  // Adders are named by the same scheme as multipliers.
  return hints_from_name(fmt::format("mul{}", name.substr(at + 3)));
}

bool resembles_adder(const StoredTable& table) {
  constexpr int kLeastBits = 3;
  constexpr double kNear = 0.25;
  return table.widths.x == table.widths.w && table.widths.x >= kLeastBits &&
         std::min(distance_from_sum(table, false), distance_from_sum(table, true)) < kNear;
}

void check_adder(const StoredTable& table) {
  const auto [bits, other_bits] = table.widths;
  if (bits != other_bits) {
    fail("the inputs have {} and {} bits, but an adder's must be equally wide", bits, other_bits);
  }
  const auto [least, most] = std::ranges::minmax(table.values);
  if (least >= 0 && most < 1 << bits) {
    fail(
        "the adder has no carry out, which the upper part of a sum needs: its result must have {} "
        "bits. For a register that overflows, use the accumulator wrap:bits={}",
        bits + 1, bits);
  }
  const bool fits = most < 2 << bits;
  if (least < 0 || (fits && distance_from_sum(table, true) < distance_from_sum(table, false))) {
    fail(
        "the adder is signed: its top bit is a sign, not a carry. Import an unsigned one, which "
        "adds the low bits of signed sums too");
  }
}

bool is_saved_adder(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const InputFile file(path);
  std::string start(std::min(file.size(), kSavedAccumulatorMagic.size()), '\0');
  file.read(0, start.size(), start.data());
  return start == kSavedAccumulatorMagic;
}

ErrorMetrics adder_metrics(const Accumulator& adder) {
  const Accumulator::Details& details = adder.details();
  if (!details.adder) fail("{} is a built-in accumulator, with no table to inspect", adder.name());
  const std::vector<std::uint16_t>& table = *details.adder;
  const int side = 1 << details.bits;
  ErrorMetrics metrics;
  for (int s = 0; s < side; ++s) {
    for (int p = 0; p < side; ++p) {
      const int result = table[s * side + p];
      const double error = result - (s + p);
      metrics.mae += std::abs(error);
      metrics.wce = std::max(metrics.wce, std::abs(error));
      metrics.ep += error != 0 ? 1 : 0;
      metrics.mre += s + p != 0 ? std::abs(error) / (s + p) : 0;
      metrics.mse += error * error;
      metrics.bias += error;
      metrics.commutative = metrics.commutative && result == table[p * side + s];
    }
  }
  const auto pairs = static_cast<double>(table.size());
  for (double* mean : {&metrics.mae, &metrics.ep, &metrics.mse, &metrics.bias}) *mean /= pairs;
  metrics.mre /= pairs - 1;
  return metrics;
}

}  // namespace anymul::cli
