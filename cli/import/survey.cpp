#include "import/survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>

#include "cpu/simd/gates.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul::cli {
namespace {

struct RowResult {
  RowErrors errors;
  bool is_wrong = false;
};

/// A line now and then, once the work has taken long enough to wonder about it.
class Progress {
 public:
  Progress(std::string name, int bits) : name_(std::move(name)), bits_(bits) {}

  void reach(double share) {
    constexpr int kSecondsApart = 10;
    const auto period = static_cast<int>((std::chrono::steady_clock::now() - start_) /
                                         std::chrono::seconds(kSecondsApart));
    if (int last = shown_; period <= last || !shown_.compare_exchange_strong(last, period)) return;
    fmt::print(stderr, "{}: {:.0f}% of 2^{} pairs, {:.0f} s to go\n", name_, 100 * share, bits_,
               period * kSecondsApart * (1 - share) / share);
  }

 private:
  std::string name_;
  int bits_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<int> shown_ = 0;
};

class Surveyor {
 public:
  Surveyor(const WideMultiplier& multiplier, std::span<const Term> terms)
      : multiplier_(multiplier),
        terms_(terms),
        first_x_(first_of(multiplier.widths.rows())),
        first_w_(first_of(multiplier.widths.columns())),
        rows_(multiplier.widths.rows() - first_x_),
        commutes_(multiplier.widths.x == multiplier.widths.w) {
    for (std::uint32_t w = first_w_; w < multiplier.widths.columns(); ++w) {
      const double value = value_of(w, multiplier.widths.w);
      w_.values.push_back(value);
      w_.reciprocals.push_back(value != 0 ? 1 / std::fabs(value) : 0);
    }
  }

  Survey run() {
    Progress progress(multiplier_.name, std::countr_zero(rows_.size() * w_.values.size()));
    std::atomic<std::size_t> next = 0;
    on_threads(multiplier_.threads, [&] {
      try {
        const std::unique_ptr<Lines> lines = multiplier_.lines();
        std::vector<double> row(multiplier_.widths.columns());
        std::vector<double> column(row.size());
        for (std::size_t index = next++; index < rows_.size(); index = next++) {
          rows_[index] = examine(first_x_ + index, *lines, row, column);
          progress.reach(static_cast<double>(index + 1) / static_cast<double>(rows_.size()));
        }
      } catch (...) {
        next = rows_.size();
        throw;
      }
    });
    return totals();
  }

 private:
  /// Significands have their leading one.
  [[nodiscard]] std::uint32_t first_of(std::size_t patterns) const {
    return multiplier_.format == OperandFormat::floating ? patterns / 2 : 0;
  }

  [[nodiscard]] double value_of(std::size_t pattern, int bits) const {
    return static_cast<double>(operand_value(static_cast<std::int64_t>(pattern), bits,
                                             multiplier_.format == OperandFormat::signed_int));
  }

  RowResult examine(std::uint32_t x, Lines& lines, std::vector<double>& row,
                    std::vector<double>& column) {
    lines.row(x, row.data());
    RowResult result{functions_.row_errors(w_, value_of(x, multiplier_.widths.x), &row[first_w_])};
    const auto is_sum_of_terms = [&](auto fixed, auto running) {
      std::vector<RowTerm> present;
      for (const Term& term : terms_) {
        const auto scaled = static_cast<double>(term.scale * (term.*fixed)[x]);
        if (scaled != 0) present.push_back({scaled, (term.*running).data()});
      }
      return functions_.is_sum_of(present, row);
    };
    if (!terms_.empty()) {
      result.is_wrong = !is_sum_of_terms(&Term::x, &Term::w);
      if (commutes_ && !is_sum_of_terms(&Term::w, &Term::x)) commutes_ = false;
    } else if (commutes_) {
      lines.column(x, column.data());
      if (!std::equal(row.begin() + x, row.end(), column.begin() + x)) commutes_ = false;
    }
    return result;
  }

  /// In the order of the rows, so that the threads leave no trace in the figures.
  [[nodiscard]] Survey totals() const {
    Survey result{{.commutative = commutes_}};
    ErrorMetrics& metrics = result.metrics;
    for (std::uint32_t x = first_x_; const auto& [errors, is_wrong] : rows_) {
      metrics.mae += errors.magnitudes;
      metrics.wce = std::max(metrics.wce, errors.worst);
      metrics.ep += errors.wrong;
      metrics.mse += errors.squares;
      metrics.bias += errors.sum;
      if (x != 0)
        metrics.mre += errors.relative_to_w / std::fabs(value_of(x, multiplier_.widths.x));
      if (is_wrong) result.wrong_rows.push_back(x);
      ++x;
    }
    const auto rows = static_cast<double>(rows_.size());
    const auto columns = static_cast<double>(w_.values.size());
    for (double* mean : {&metrics.mae, &metrics.ep, &metrics.mse, &metrics.bias})
      *mean /= rows * columns;
    const double zeros = first_x_ == 0 ? 1 : 0;
    metrics.mre /= (rows - zeros) * (columns - zeros);
    return result;
  }

  const WideMultiplier& multiplier_;
  std::span<const Term> terms_;
  cpu::GateFunctions functions_ = cpu::gate_functions();
  std::uint32_t first_x_;
  std::uint32_t first_w_;
  RowOperands w_;
  std::vector<RowResult> rows_;
  std::atomic<bool> commutes_;
};

}  // namespace

void on_threads(int count, const std::function<void()>& work) {
  std::vector<std::future<void>> threads(count);
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  for (auto& thread : threads) thread.get();
}

Survey survey(const WideMultiplier& multiplier, std::span<const Term> terms) {
  return Surveyor(multiplier, terms).run();
}

}  // namespace anymul::cli
