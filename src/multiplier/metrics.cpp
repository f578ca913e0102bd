// The error statistics that papers on approximate multipliers report.

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <vector>

#include "anymul/multiplier.hpp"
#include "multiplier/circuits/simulator.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/ports.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

constexpr int kSampleBits = 22;

class Tally {
 public:
  explicit Tally(bool may_commute) { metrics_.commutative = may_commute; }

  void add(long double value, long double exact, bool commutes) {
    const auto error = static_cast<double>(value - exact);
    count_ += 1;
    metrics_.ep += error != 0 ? 1 : 0;
    metrics_.commutative = metrics_.commutative && commutes;
    if (!std::isfinite(error)) return;
    finite_count_ += 1;
    metrics_.mae += std::fabs(error);
    metrics_.wce = std::max(metrics_.wce, std::fabs(error));
    metrics_.mse += error * error;
    metrics_.bias += error;
    if (exact != 0) {
      nonzero_count_ += 1;
      metrics_.mre += std::fabs(error / static_cast<double>(exact));
    }
  }

  void add(const Core& core, std::uint32_t x, std::uint32_t w, std::uint64_t product,
           std::uint64_t turned) {
    const bool is_signed = core.format == OperandFormat::signed_int;
    const std::int64_t a = operand_value(x, core.x_bits, is_signed);
    const std::int64_t b = operand_value(w, core.w_bits, is_signed);
    // Only the float format's products, which are never negative, can exceed int64.
    const long double value = core.format == OperandFormat::floating
                                  ? static_cast<long double>(product)
                                  : static_cast<long double>(static_cast<std::int64_t>(product));
    add(value, static_cast<long double>(a) * b, product == turned);
  }

  [[nodiscard]] bool may_commute() const { return metrics_.commutative; }

  [[nodiscard]] ErrorMetrics means() const {
    ErrorMetrics means = metrics_;
    for (double* sum : {&means.mae, &means.mse, &means.bias}) *sum /= finite_count_;
    means.ep /= count_;
    means.mre /= nonzero_count_;
    return means;
  }

 private:
  ErrorMetrics metrics_;
  double count_ = 0;
  double finite_count_ = 0;
  double nonzero_count_ = 0;
};

/// Tallies pairs in batches, since a netlist takes as long for one pair as for thousands.
class CoreTally {
 public:
  explicit CoreTally(const Core& core) : core_(core), tally_(core.x_bits == core.w_bits) {
    if (core.kind == CoreKind::netlist) {
      simulator_.emplace(Netlist::of(core), core.format == OperandFormat::signed_int);
    }
  }

  void add(std::uint32_t x, std::uint32_t w) {
    x_[count_] = x;
    w_[count_] = w;
    if (++count_ == kSlotLanes) flush();
  }

  ErrorMetrics means() {
    flush();
    return tally_.means();
  }

 private:
  using Patterns = std::vector<std::uint32_t>;

  std::vector<std::uint64_t> products_of(const Patterns& x, const Patterns& w) {
    std::vector<std::uint64_t> products(kSlotLanes);
    if (simulator_) {
      simulator_->pairs(x.data(), w.data(), products.data());
    } else {
      for (int i = 0; i < count_; ++i) products[i] = AnyCore{core_}(x[i], w[i]);
    }
    return products;
  }

  void flush() {
    const auto products = products_of(x_, w_);
    const auto turned = tally_.may_commute() ? products_of(w_, x_) : products;
    for (int i = 0; i < count_; ++i) tally_.add(core_, x_[i], w_[i], products[i], turned[i]);
    count_ = 0;
  }

  Core core_;
  Tally tally_;
  std::optional<Simulator> simulator_;
  Patterns x_ = Patterns(kSlotLanes);
  Patterns w_ = Patterns(kSlotLanes);
  int count_ = 0;
};

ErrorMetrics port_metrics(const Multiplier::Model& model) {
  const PortFormats formats = PortFormats::of(model.core());
  const FloatCoder x_coder(formats.x);
  const FloatCoder w_coder(formats.w);
  const std::span<const float> products = model.port_products();
  Tally tally(formats.x == formats.w);
  for (std::uint32_t x = 0; x >> formats.x.bits == 0; ++x) {
    for (std::uint32_t w = 0; w >> formats.w.bits == 0; ++w) {
      const double exact = double{x_coder.decode(x)} * w_coder.decode(w);
      const float product = products[x * kByteCodes + w];
      const float turned = products[w * kByteCodes + x];
      if (std::isfinite(exact))
        tally.add(product, exact, product == turned || (is_nan(product) && is_nan(turned)));
    }
  }
  return tally.means();
}

}  // namespace

ErrorMetrics Multiplier::metrics() const {
  if (label().metrics) return *label().metrics;
  const Core& core = model().core();
  if (core.format == OperandFormat::native) return {};
  if (core.format == OperandFormat::float_ports) return port_metrics(model());

  const int fixed_bits = core.format == OperandFormat::floating ? 1 : 0;
  const int x_free = core.x_bits - fixed_bits;
  const int w_free = core.w_bits - fixed_bits;
  const auto operand = [&](std::uint64_t bits, int free) {
    const std::uint64_t above = std::uint64_t{1} << free;
    return static_cast<std::uint32_t>((bits & (above - 1)) + fixed_bits * above);
  };
  CoreTally tally(core);
  const auto add = [&](std::uint64_t pair) {
    tally.add(operand(pair >> w_free, x_free), operand(pair, w_free));
  };

  const bool exhaustive = x_free + w_free <= 2 * kMaxTableBits;
  if (exhaustive) {
    for (std::uint64_t pair = 0; pair >> (x_free + w_free) == 0; ++pair) add(pair);
  } else {
    add(~std::uint64_t{0});     // the worst case of most array multipliers
    std::mt19937_64 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the sample is fixed
    for (int sample = 1; sample >> kSampleBits == 0; ++sample) add(random());
  }
  ErrorMetrics metrics = tally.means();
  metrics.exhaustive = exhaustive;
  return metrics;
}

}  // namespace anymul
