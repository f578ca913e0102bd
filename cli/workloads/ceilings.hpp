#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "workloads/runner.hpp"

namespace anymul::cli {

/// How a result stands to what its device can do.
struct Standing {
  double bandwidth_share = 0;
  /// Products per second of the unit that suits the problem, divided by the multiplier's terms.
  std::optional<double> product_limit;
  std::string unit;
  /// Products per second of a plain loop of table look-ups on one CPU core.
  std::optional<double> gather_rate;
};

/// Measures each ceiling when a result first needs it.
class Ceilings {
 public:
  Standing standing_of(const Result& result);

  /// "bandwidth" in bytes per second; the others in products per second.
  [[nodiscard]] const std::map<std::string, double>& measured() const { return measured_; }

 private:
  double measure(const std::string& name, const std::function<double()>& probe);

  std::map<std::string, double> measured_;
};

}  // namespace anymul::cli
