#include "import/wide.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "cpu/simd/gates.hpp"
#include "import/survey.hpp"
#include "multiplier/factorize/wide/search.hpp"
#include "multiplier/files/reading.hpp"
#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul::cli {
namespace {

namespace wide = factorize::wide;

/// Below this, doubles hold products and the sums of their terms exactly.
constexpr double kExactLimit = 0x1p52;

class NetlistLines final : public Lines {
 public:
  NetlistLines(const Netlist& netlist, bool is_signed)
      : rows_(netlist, is_signed), columns_(netlist.swapped(), is_signed) {}

  void row(std::uint32_t x, double* values) override { simulate_(rows_, x, values); }
  void column(std::uint32_t w, double* values) override { simulate_(columns_, w, values); }

 private:
  Simulator rows_;
  Simulator columns_;
  decltype(cpu::GateFunctions::simulate_row) simulate_ = cpu::gate_functions().simulate_row;
};

/// A C model's results as products. They may be bit patterns, as a table's may.
class ProductLines final : public Lines {
 public:
  ProductLines(std::unique_ptr<Lines> results, const Widths& widths, const Reading& reading)
      : results_(std::move(results)),
        widths_(widths),
        patterns_(reading.wrap_bits != 0 ? std::ldexp(1.0, reading.wrap_bits) : kExactLimit),
        least_(reading.is_signed || reading.wrap_bits == 0 ? -patterns_ / 2 : 0),
        wraps_(reading.wrap_bits != 0) {}

  void row(std::uint32_t x, double* values) override {
    results_->row(x, values);
    convert({values, widths_.columns()});
  }
  void column(std::uint32_t w, double* values) override {
    results_->column(w, values);
    convert({values, widths_.rows()});
  }

 private:
  void convert(std::span<double> values) const {
    for (double& value : values) {
      if (value >= least_ && value < least_ + patterns_) continue;
      if (!wraps_ || value < -patterns_ / 2 || value >= patterns_) {
        fail("the C model returns {}, which does not fit a product of {} bits", value,
             std::log2(patterns_));
      }
      value += value < least_ ? patterns_ : -patterns_;
    }
  }

  std::unique_ptr<Lines> results_;
  Widths widths_;
  double patterns_;
  double least_;
  bool wraps_;
};

class TurnedLines final : public Lines {
 public:
  explicit TurnedLines(std::unique_ptr<Lines> lines) : lines_(std::move(lines)) {}

  void row(std::uint32_t x, double* values) override { lines_->column(x, values); }
  void column(std::uint32_t w, double* values) override { lines_->row(w, values); }

 private:
  std::unique_ptr<Lines> lines_;
};

std::vector<std::int64_t> whole_line(Lines& lines, void (Lines::*line)(std::uint32_t, double*),
                                     std::uint32_t pattern, std::size_t count) {
  std::vector<double> values(std::max<std::size_t>(count, kSlotLanes));
  (lines.*line)(pattern, values.data());
  values.resize(count);
  for (double& value : values) value = std::clamp(value, -kExactLimit, kExactLimit);
  return {values.begin(), values.end()};
}

/// The operands' top bits make a table, whose sign is settled as that of any other.
Reading reading_of(const StoredTable& design, Lines& results, const ReadingHints& hints) {
  constexpr int kKeptBits = 7;
  StoredTable coarse = design;
  coarse.widths = {std::min(design.widths.x, kKeptBits), std::min(design.widths.w, kKeptBits)};
  const int x_dropped = design.widths.x - coarse.widths.x;
  const int w_dropped = design.widths.w - coarse.widths.w;
  const int dropped = std::min(x_dropped + w_dropped, design.element_bits - 1);
  coarse.element_bits -= dropped;
  for (std::uint32_t x = 0; x < coarse.widths.rows(); ++x) {
    const auto row = whole_line(results, &Lines::row, x << x_dropped, design.widths.columns());
    for (std::size_t w = 0; w < coarse.widths.columns(); ++w)
      coarse.values.push_back(row[w << w_dropped] >> dropped);
  }
  Reading reading = choose_reading(coarse, hints);
  if (reading.indexing == Indexing::offset_binary) {
    fail("its operands seem to be in offset binary, which only a table of up to {} bits may be",
         kMaxTableBits);
  }
  if (reading.wrap_bits != 0) reading.wrap_bits += dropped;
  return reading;
}

/// Without the zeros above a whole product, which would hide its sign.
Netlist trimmed(Netlist netlist) {
  auto& outputs = netlist.outputs;
  const bool is_sign_extended = std::ssize(outputs) > netlist.inputs() && outputs.back() != kFalse;
  const auto is_spare = [&] {
    return outputs.back() == (is_sign_extended ? outputs.end()[-2] : kFalse);
  };
  const int least = is_sign_extended ? kMaxNetlistOutputs : netlist.inputs();
  while (std::ssize(outputs) > least && is_spare()) outputs.pop_back();
  return netlist;
}

Multiplier labelled(const Multiplier& multiplier, const ErrorMetrics& metrics,
                    std::string reading) {
  Multiplier::Label label{.reading = std::move(reading)};
  if (metrics.exhaustive) label.metrics = metrics;
  return {multiplier.model().shared_from_this(), label};
}

struct Separation {
  std::vector<Term> terms;  ///< empty if there are none
  ErrorMetrics metrics;
};

/// Rows that the terms get wrong join the sample for another guess.
Separation separate(const WideMultiplier& multiplier) {
  constexpr int kMostProofs = 3;
  constexpr std::size_t kMostSuspects = 128;
  const Widths& widths = multiplier.widths;
  const std::unique_ptr<Lines> lines = multiplier.lines();
  const wide::WideCore core{
      widths.x, widths.w,
      [&](std::uint32_t x) { return whole_line(*lines, &Lines::row, x, widths.columns()); },
      [&](std::uint32_t w) { return whole_line(*lines, &Lines::column, w, widths.rows()); }};
  std::vector<std::uint32_t> suspects;
  for (int proof = 0; proof < kMostProofs; ++proof) {
    auto terms = wide::guess_terms(core, suspects);
    if (!terms || bound_of_sum(*terms) >= kExactLimit) break;
    const auto [metrics, wrong_rows] = survey(multiplier, *terms);
    if (wrong_rows.empty()) return {*std::move(terms), metrics};
    for (std::size_t at = 0; at < wrong_rows.size();
         at += ceil_div(wrong_rows.size(), kMostSuspects)) {
      suspects.push_back(wrong_rows[at]);
    }
  }
  return {};
}

Multiplier from_significands(const Netlist& netlist, const std::string& name, int threads) {
  const Multiplier multiplier = multiplier_from_netlist(netlist, OperandFormat::floating);
  const ErrorMetrics metrics =
      netlist.x_bits > kMaxIntegerBits + 1
          ? ErrorMetrics{.exhaustive = false}
          : survey({name,
                    {netlist.x_bits, netlist.w_bits},
                    OperandFormat::floating,
                    [&] { return std::make_unique<NetlistLines>(netlist, false); },
                    threads},
                   {})
                .metrics;
  return labelled(multiplier, metrics,
                  fmt::format("a circuit on significands, kept as {} gates", netlist.gates.size()));
}

}  // namespace

Multiplier wide_multiplier(const Evaluated& design, const Source& source, const std::string& name,
                           int threads) {
  StoredTable shape = design.table;
  std::optional<Netlist> netlist = design.netlist;
  if (netlist) {
    netlist = trimmed(*netlist);
    shape.element_bits = static_cast<int>(netlist->outputs.size());
    if (source.has_significands) return from_significands(*netlist, design.top, threads);
    // A netlist that is over the limits is refused before the long work.
    multiplier_from_netlist(*netlist, OperandFormat::unsigned_int);
  }
  const Reading reading = reading_of(
      shape, *(netlist ? std::make_unique<NetlistLines>(*netlist, false) : design.lines()),
      {.signed_by_option = source.is_signed,
       .signed_by_name = hints_from_name(name, kMaxIntegerBits).is_signed});
  const OperandFormat format =
      reading.is_signed ? OperandFormat::signed_int : OperandFormat::unsigned_int;

  const Widths widths = shape.widths;
  const bool is_turned = widths.x > widths.w;
  const LinesFactory lines = [&]() -> std::unique_ptr<Lines> {
    std::unique_ptr<Lines> products;
    if (netlist) {
      products = std::make_unique<NetlistLines>(*netlist, reading.is_signed);
    } else {
      products = std::make_unique<ProductLines>(design.lines(), widths, reading);
    }
    return is_turned ? std::make_unique<TurnedLines>(std::move(products)) : std::move(products);
  };
  const WideMultiplier multiplier{design.top, is_turned ? Widths{widths.w, widths.x} : widths,
                                  format, lines, threads};

  auto [terms, metrics] = separate(multiplier);
  const std::string words = fmt::format("{}, {}", shape.kind, reading.explanation);
  if (!terms.empty()) {
    for (Term& term : terms) {
      if (is_turned) std::swap(term.x, term.w);
    }
    return labelled(Multiplier::from_terms(terms, widths.x, widths.w, format), metrics,
                    fmt::format("{}, with {} term{} proved on all 2^{} pairs", words, terms.size(),
                                terms.size() == 1 ? "" : "s", widths.x + widths.w));
  }
  if (!netlist) {
    fail(
        "{} does not separate into {} terms or fewer, which a C model of more than {} bits must; "
        "import its circuit",
        design.top, wide::kMostWideTerms, kMaxTableBits);
  }
  return labelled(multiplier_from_netlist(*netlist, format), survey(multiplier, {}).metrics,
                  fmt::format("{}, which does not separate and is kept as {} gates", words,
                              netlist->gates.size()));
}

}  // namespace anymul::cli
