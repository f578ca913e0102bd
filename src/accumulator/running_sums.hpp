// Takes a rule's steps along sums that share x, with one sum in each lane. The reference has one
// lane, a GPU's thread a few, and the CPU's vectors many.
//
// `Terms` gives the products of one step, and for blocks their operands:
//
//     terms.products(step, Sum (&products)[kLanes])
//     terms.operands(step, float& x, float (&w)[kLanes])
#pragma once

#include <cstdint>
#include <type_traits>

#include "accumulator/steps.hpp"

namespace anymul {

/// Steps are counted from the start of the whole sum.
struct StepRange {
  std::int64_t first;
  std::int64_t end;
};

/// `Sum` is std::int64_t or double.
template <class Sum, int kLanes>
class RunningSums {
 public:
  /// Chunks add exactly, or in fp32.
  using Total = std::conditional_t<std::is_integral_v<Sum>, std::int64_t, float>;

  /// `column` is the first lane's filter.
  ANYMUL_HD RunningSums(const StepRule& rule, std::int64_t column)
      : rule_(rule), column_(static_cast<std::uint32_t>(column)) {}

  ANYMUL_HD void start(int lane, Sum value) { sums_[lane] = value; }

  /// Leaves the sums at zero, for another range.
  template <class Terms>
  ANYMUL_HD void add_up(const Terms& terms, StepRange range, Total (&totals)[kLanes]) {
    for (int lane = 0; lane < kLanes; ++lane) totals[lane] = peaks_[lane] = 0;
    watch();
    do {
      const bool is_cut = rule_.chunk > 0 && range.first + rule_.chunk < range.end;
      const StepRange chunk{range.first, is_cut ? range.first + rule_.chunk : range.end};
      add_chunk(terms, chunk);
      for (int lane = 0; lane < kLanes; ++lane) {
        totals[lane] += static_cast<Total>(sums_[lane]);
        sums_[lane] = 0;
      }
      range.first = chunk.end;
    } while (range.first < range.end);
    if (rule_.watch == Watch::nothing) return;
    for (int lane = 0; lane < kLanes; ++lane) totals[lane] = verdict(peaks_[lane]);
  }

 private:
  template <class Terms>
  ANYMUL_HD void add_chunk(const Terms& terms, const StepRange& chunk) {
    if constexpr (std::is_integral_v<Sum>) {
      visit_integer_step(rule_, [&](const auto& step) { add_integers(terms, chunk, step); });
    } else if (rule_.kind == StepKind::rounded) {
      add_floats(terms, chunk);
    } else {
      for (std::int64_t first = chunk.first; first < chunk.end; first += rule_.block.size) {
        const std::int64_t end = first + rule_.block.size;
        add_block(terms, {first, end < chunk.end ? end : chunk.end});
      }
    }
  }

  template <class Terms, class Step>
  ANYMUL_HD void add_integers(const Terms& terms, const StepRange& range, const Step& step) {
    for (std::int64_t at = range.first; at < range.end; ++at) {
      Sum products[kLanes];
      terms.products(at, products);
      for (int lane = 0; lane < kLanes; ++lane) sums_[lane] = step(sums_[lane], products[lane]);
      watch();
    }
  }

  template <class Terms>
  ANYMUL_HD void add_floats(const Terms& terms, const StepRange& range) {
    double draws[kLanes] = {};
    const auto draw = [&](std::int64_t turn) {
      if (!rule_.is_stochastic) return;
      const std::uint32_t apart = rule_.draws_by_column ? 1 : 0;
      for (int lane = 0; lane < kLanes; ++lane) {
        draws[lane] =
            draw_of(rule_.seed, static_cast<std::uint32_t>(turn), (column_ + lane) * apart);
      }
    };
    for (std::int64_t at = range.first; at < range.end; ++at) {
      double products[kLanes];
      terms.products(at, products);
      if (rule_.rounds_products) {
        draw(2 * at);
        const Rounder round = rule_.product;
        for (int lane = 0; lane < kLanes; ++lane)
          products[lane] = round(products[lane], draws[lane]);
      }
      draw(2 * at + 1);
      const Rounder round = rule_.sum;
      for (int lane = 0; lane < kLanes; ++lane) {
        sums_[lane] = rounded_step(round, sums_[lane], products[lane], draws[lane]);
      }
      watch();
    }
  }

  template <class Terms>
  ANYMUL_HD void add_block(const Terms& terms, const StepRange& block) {
    double products[kLanes];
    double scales[kLanes];
    double plain[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      scales[lane] = BlockStep::first_unit(rule_, sums_[lane]);
      plain[lane] = sums_[lane];
    }
    for (std::int64_t at = block.first; at < block.end; ++at) {
      float x = 0;
      float w[kLanes];
      terms.operands(at, x, w);
      terms.products(at, products);
      for (int lane = 0; lane < kLanes; ++lane) {
        scales[lane] = BlockStep::unit_with(rule_, scales[lane], x, w[lane], products[lane]);
        plain[lane] += products[lane];
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      scales[lane] = rule_.alignment / scales[lane];
      sums_[lane] = BlockStep::cut(sums_[lane], scales[lane]);
    }
    for (std::int64_t at = block.first; at < block.end; ++at) {
      terms.products(at, products);
      for (int lane = 0; lane < kLanes; ++lane) {
        sums_[lane] += BlockStep::cut(products[lane], scales[lane]);
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      sums_[lane] = BlockStep::result(rule_, sums_[lane], scales[lane], plain[lane]);
    }
    watch();
  }

  ANYMUL_HD void watch() {
    if (rule_.watch == Watch::nothing) return;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Sum sum = sums_[lane];
      if constexpr (std::is_integral_v<Sum>) {
        // The sign bit notes a sum that was negative.
        peaks_[lane] |= sum < 0 ? ~sum | INT64_MIN : sum;
      } else {
        peaks_[lane] = larger(is_finite(sum) ? fabs(sum) : 0, peaks_[lane]);
      }
    }
  }

  [[nodiscard]] ANYMUL_HD Total verdict(Sum peak) const {
    if constexpr (std::is_integral_v<Sum>) {
      const std::int64_t magnitude = peak & INT64_MAX;
      if (rule_.watch == Watch::overflow) {
        return magnitude > rule_.most || (peak < 0 && rule_.least == 0) ? 1 : 0;
      }
      return bit_width(static_cast<std::uint64_t>(magnitude)) +
             (rule_.is_signed || peak < 0 ? 1 : 0);
    } else {
      if (rule_.watch == Watch::overflow) return peak > rule_.watched_largest ? 1 : 0;
      const int exponent = static_cast<int>(bit_cast<std::uint64_t>(peak) >> 52) - 1023;
      return static_cast<float>(exponent < 0 ? 1 : exponent + 2);
    }
  }

  const StepRule& rule_;
  std::uint32_t column_;
  Sum sums_[kLanes] = {};
  Sum peaks_[kLanes] = {};
};

/// A total in fp32, with one more group of scales.
ANYMUL_HD float with_group(float total, float sum, float x_scale, float w_scale,
                           Watch watch = Watch::nothing) {
  if (watch != Watch::nothing) return sum > total ? sum : total;
  return total + rounded_product(w_scale, rounded_product(x_scale, sum));
}

}  // namespace anymul
