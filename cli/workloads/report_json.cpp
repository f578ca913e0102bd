#include <nlohmann/json.hpp>

#include "arithmetic/option_table.hpp"
#include "workloads/report.hpp"

namespace anymul::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json describe(const Entry& entry) {
  const auto& [result, standing] = entry;
  const Variant& variant = *result.variant;
  Json row;
  row["workload"] = result.workload->name;
  row["x_shape"] = result.workload->x;
  row["w_shape"] = result.workload->w;
  row["multiplier"] = variant.options.multiplier.name();
  row["accumulator"] = variant.options.accumulator.name();
  row["terms"] = or_null(result.terms);
  row["dtype"] = to_string(variant.dtype);
  row["x_format"] = or_null(word_of(variant.options.x_format));
  row["w_format"] = or_null(word_of(variant.options.w_format));
  row["precision"] = to_string(variant.options.precision);
  row["layout"] = variant.layout == Layout::row_major ? "nchw" : "nhwc";
  row["prepared_weights"] = variant.plan.prepared_weights;
  row["skipped"] = or_null(result.skipped);
  if (!result.skipped.empty()) return row;

  const double seconds = result.timing.median;
  row["out_dtype"] = to_string(result.out_dtype);
  row["algorithm"] = result.algorithm;
  row["config"] = result.config;
  row["launch_settings"] = result.launch_settings;
  row["chosen"] = result.chosen;
  row["estimated_seconds"] = result.estimated_seconds;
  row["workspace_bytes"] = result.workspace_bytes;
  row["seconds"] = seconds;
  row["best_seconds"] = result.timing.best;
  row["trials"] = result.timing.trials;
  row["products_per_second"] = result.products / seconds;
  row["bytes_per_second"] = result.bytes / seconds;
  row["correct"] = !result.is_wrong();
  row["relative_error"] = result.agreement.relative_error();
  if (standing) {
    row["bandwidth_share"] = standing->bandwidth_share;
    row["product_limit"] = or_null(standing->product_limit);
    row["unit"] = or_null(standing->unit);
    row["gather_rate"] = or_null(standing->gather_rate);
  }
  return row;
}

Json describe(const Mean& mean) {
  Json row;
  row["workload"] = or_null(mean.workload);
  row["multiplier"] = or_null(mean.multiplier);
  row["settings"] = mean.settings;
  row["count"] = mean.count;
  row["seconds"] = mean.seconds;
  row["products_per_second"] = mean.products_per_second;
  return row;
}

}  // namespace

std::string to_json(Device device, const std::vector<Entry>& entries, const Ceilings& ceilings) {
  Json report;
  report["version"] = kReportVersion;
  report["device"] = device_name(device);
  report["threads"] = device.kind == Device::Kind::cpu ? Json(num_threads()) : Json();
  report["ceilings"] = ceilings.measured();
  report["results"] = Json::array();
  for (const Entry& entry : entries) report["results"].push_back(describe(entry));
  report["means"] = Json::array();
  for (const Mean& mean : geometric_means(entries)) report["means"].push_back(describe(mean));
  return report.dump(1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace anymul::cli
