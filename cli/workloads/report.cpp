#include "workloads/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

namespace anymul::cli {
namespace {

/// Three significant digits or more, and never an exponent.
std::string figure(double value) {
  const int decimals = value > 0 ? 2 - static_cast<int>(std::floor(std::log10(value))) : 0;
  return fmt::format("{:.{}f}", value, std::clamp(decimals, 0, 6));
}

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

struct Group {
  std::set<const Workload*> workloads;
  std::set<std::string> multipliers;
  int count = 0;
  double log_seconds = 0;
  double log_products = 0;
};

/// The signedness of codes is the multiplier's business, so it does not part a folder of tables.
std::string mean_settings(const Result& result) {
  std::string settings = result.settings();
  if (result.variant->options.multiplier.format() != OperandFormat::native &&
      !is_float(result.variant->dtype)) {
    settings.replace(0, settings.find(' '), "codes");
  }
  return result.requested.empty() ? settings : settings + " " + result.requested;
}

}  // namespace

std::vector<Mean> geometric_means(const std::vector<Entry>& entries) {
  std::map<std::tuple<std::string, std::string, std::string>, Group> groups;
  for (const auto& [result, standing] : entries) {
    if (!result.skipped.empty() || !result.chosen || result.products == 0) continue;
    const std::string& multiplier = result.variant->options.multiplier.name();
    const std::string settings = mean_settings(result);
    for (Group* group :
         {&groups[{settings, multiplier, ""}], &groups[{settings, "", result.workload->name}],
          &groups[{settings, "", ""}]}) {
      group->workloads.insert(result.workload);
      group->multipliers.insert(multiplier);
      ++group->count;
      group->log_seconds += std::log(result.timing.median);
      group->log_products += std::log(result.products);
    }
  }

  std::vector<Mean> means;
  for (const auto& [key, group] : groups) {
    const auto& [settings, multiplier, workload] = key;
    if (workload.empty() && group.workloads.size() < 2) continue;
    if (multiplier.empty() && group.multipliers.size() < 2) continue;
    means.push_back({workload, multiplier, settings, group.count,
                     std::exp(group.log_seconds / group.count),
                     std::exp((group.log_products - group.log_seconds) / group.count)});
  }
  std::stable_partition(means.begin(), means.end(),
                        [](const Mean& mean) { return !mean.multiplier.empty(); });
  return means;
}

LiveTable::LiveTable(std::FILE* stream, const std::vector<Workload>& workloads,
                     const std::vector<Variant>& variants, bool shows_candidates)
    : stream_(stream),
      on_gpu_(variants.front().device.kind == Device::Kind::cuda),
      shows_candidates_(shows_candidates) {
  for (const Workload& workload : workloads) {
    workload_width_ = std::max(workload_width_, workload.name.size());
  }
  for (const Variant& variant : variants) {
    multiplier_width_ = std::max(multiplier_width_, variant.options.multiplier.name().size());
    for (const Workload& workload : workloads) {
      settings_width_ = std::max(settings_width_, variant.settings(workload).size());
    }
  }
  fmt::print(stream_, "{}{}\n\n", device_name(variants.front().device),
             on_gpu_ ? "" : fmt::format(", threads: {}", num_threads()));
  fmt::print(stream_, "{} {:>9} {:>8} {:>5} {:>6} {:>6} {:>6}{} {:>7} {:>7} {}solver\n",
             lead("workload", "multiplier", "settings"), "ms", on_gpu_ ? "T/s" : "G/s", "terms",
             "arith", "GB/s", "memory", on_gpu_ ? "" : "  gather", "work MB", "error",
             shows_candidates_ ? " estimate " : "");
}

std::string LiveTable::lead(const std::string& workload, const std::string& multiplier,
                            const std::string& settings) const {
  return fmt::format("{:<{}} {:<{}} {:<{}}", workload, workload_width_, multiplier,
                     multiplier_width_, settings, settings_width_);
}

void LiveTable::print(const Entry& entry) const {
  const auto& [result, standing] = entry;
  const Multiplier& multiplier = result.variant->options.multiplier;
  std::string line = lead(result.workload->name, multiplier.name(), result.settings());
  if (!result.skipped.empty()) {
    fmt::print(stream_, "{} skipped: {}\n", line, result.skipped);
    return;
  }

  const double seconds = result.timing.median;
  const double rate = result.products / seconds;
  line += fmt::format(
      " {:>9} {:>8} {:>5} {:>6} {:>6.0f} {:>6}", figure(1e3 * seconds),
      rate == 0 ? "-" : figure(rate / (on_gpu_ ? 1e12 : 1e9)),
      result.terms ? std::to_string(*result.terms) : "-",
      standing && standing->product_limit ? percent(rate / *standing->product_limit) : "-",
      1e-9 * result.bytes / seconds, standing ? percent(standing->bandwidth_share) : "-");
  if (!on_gpu_) {
    line += fmt::format(" {:>7}", standing && standing->gather_rate
                                      ? figure(rate / *standing->gather_rate) + "x"
                                      : "-");
  }
  const double error = result.agreement.relative_error();
  line += fmt::format(" {:>7.1f} {:>7} ", static_cast<double>(result.workspace_bytes) / (1 << 20),
                      error == 0 ? "0" : fmt::format("{:.1e}", error));
  line += shows_candidates_
              ? fmt::format("{:>9} {} {}{}", figure(1e3 * result.estimated_seconds),
                            result.algorithm, result.launch_settings, result.chosen ? " *" : "")
              : result.algorithm;
  if (result.is_wrong()) {
    line += fmt::format("  WRONG at {} of {} samples", result.agreement.wrong(),
                        result.agreement.checked());
  }
  fmt::print(stream_, "{}\n", line);
  std::fflush(stream_);
}

void LiveTable::print(const std::vector<Mean>& means, const Ceilings& ceilings) const {
  const double unit = on_gpu_ ? 1e12 : 1e9;
  if (!means.empty()) fmt::print(stream_, "\nGeometric means\n");
  for (const Mean& mean : means) {
    fmt::print(stream_, "{} {:>9} {:>8}  of {}\n",
               lead(mean.workload.empty() ? "(all)" : mean.workload,
                    mean.multiplier.empty() ? "(all)" : mean.multiplier, mean.settings),
               figure(1e3 * mean.seconds), figure(mean.products_per_second / unit), mean.count);
  }
  if (!ceilings.measured().empty()) fmt::print(stream_, "\nMeasured ceilings\n");
  for (const auto& [name, rate] : ceilings.measured()) {
    const bool bytes = name == "bandwidth";
    fmt::print(stream_, "{:<22} {:>7} {}\n", name, figure(rate / (bytes ? 1e9 : unit)),
               bytes     ? "GB/s"
               : on_gpu_ ? "T products/s"
                         : "G products/s");
  }
}

}  // namespace anymul::cli
