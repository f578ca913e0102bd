#include "arithmetic/features.hpp"

#include <string_view>

namespace anymul {
namespace {

std::string_view name_of(Feature feature) {
  switch (feature) {
    case Feature::exact_floats:
      return "exact products of floats";
    case Feature::exact_integers:
      return "exact products of integers";
    case Feature::approximate_floats:
      return "float multipliers other than the exact multiplier";
    case Feature::approximate_integers:
      return "integer multipliers other than the exact multiplier";
    case Feature::float_ports:
      return "circuits with float ports";
    case Feature::float64:
      return "float64 operands";
    case Feature::quantized_operands:
      return "operands that are quantised as they are read";
    case Feature::wide_codes:
      return "codes that do not fit a byte";
    case Feature::wide_sums:
      return "sums that may not fit int32";
    case Feature::ordered_sums:
      return "float sums in (c, r, s) order";
    case Feature::coded_floats:
      return "floats that are stored as codes";
    case Feature::group_scales:
      return "scales that change along a sum";
    case Feature::accumulator:
      return "accumulators, or a start";
    case Feature::netlist:
      return "multipliers that are kept as netlists";
    case Feature::zero_points:
      return "zero points";
    case Feature::alpha:
      return "alpha";
    case Feature::scale:
      return "a scale for each filter";
    case Feature::bias:
      return "a bias";
    case Feature::beta:
      return "beta";
    case Feature::residual:
      return "a residual";
    case Feature::relu:
      return "relu";
    case Feature::smooth_activation:
      return "activations other than relu";
    case Feature::quantized_output:
      return "a quantised output";
    case Feature::format_scales:
      return "the scales of a format";
    case Feature::other_options:
      return "an option that only the reference has";
  }
  return {};
}

std::string names_of(Features features) {
  std::string text;
  for (int bit = 0; !features.empty(); ++bit) {
    const auto feature = static_cast<Feature>(bit);
    if (!features.has(feature)) continue;
    text.append(text.empty() ? "" : ", or ").append(name_of(feature));
    features = features - Features{feature};
  }
  return text;
}

}  // namespace

std::string refusal(Features supported, Features used) {
  const Features missing = used - supported;
  const Features product = missing & kEveryProduct;
  std::string reason;
  if (!product.empty()) {
    reason = "it takes only " + names_of(supported & kEveryProduct) + ", not " + names_of(product);
  }
  if (missing == product) return reason;
  return reason.append(reason.empty() ? "" : "; ") + "it does not support " +
         names_of(missing - product);
}

}  // namespace anymul
