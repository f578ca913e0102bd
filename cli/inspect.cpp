#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "accumulator/details.hpp"
#include "adders.hpp"
#include "anymul/plan.hpp"
#include "command.hpp"
#include "core/fail.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/nmed.hpp"
#include "operand_type.hpp"
#include "table.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kLayer = "a 3x3 layer of 128 channels on 32 images of 28x28";

Problem typical_layer(const Multiplier& multiplier, Device device) {
  constexpr std::int64_t kChannels = 128;
  const OperandSpecs operands{
      .x = TensorSpec::dense(operand_type(multiplier, multiplier.x_bits()), {32, kChannels, 28, 28},
                             device, Layout::channels_last),
      .w = TensorSpec::dense(operand_type(multiplier, multiplier.w_bits()),
                             {kChannels, kChannels, 3, 3}, device, Layout::channels_last)};
  Options options{.multiplier = multiplier};
  if (const auto ports = multiplier.ports()) {
    options.x_format = ports->x;
    options.w_format = ports->w;
  }
  if (!is_float(operands.x.dtype) &&
      multiplier.model().largest_product() > INT32_MAX / (9 * kChannels)) {
    options.out_dtype = DType::i64;
  }
  return Problem::conv2d(operands, {.padding = Padding::all(1)}, options);
}

Json solver_report(const Multiplier& multiplier, Device device) {
  const Problem layer = typical_layer(multiplier, device);
  const std::vector<Algorithm> all = algorithms(layer, {.prepared_weights = true});
  Json candidates = Json::array();
  std::vector<const Algorithm*> applying;
  for (const Algorithm& algorithm : all) {
    if (algorithm.declined.empty()) {
      applying.push_back(&algorithm);
      candidates.push_back(
          {{"name", algorithm.name}, {"estimated_ms", 1e3 * algorithm.estimated_seconds}});
    } else {
      candidates.push_back({{"name", algorithm.name}, {"declined", algorithm.declined}});
    }
  }
  const Algorithm& chosen = *applying.at(0);
  const std::string why =
      applying.size() == 1
          ? "no other applies"
          : fmt::format("it has the lowest estimate, {:.3g} ms against {:.3g} ms for {}",
                        1e3 * chosen.estimated_seconds, 1e3 * applying[1]->estimated_seconds,
                        applying[1]->name);
  return {{"name", chosen.name},
          {"estimated_products_per_second", layer.products() / chosen.estimated_seconds},
          {"why", why},
          {"device", to_string(device)},
          {"layer", kLayer},
          {"candidates", candidates}};
}

/// What the lifted solvers run, as `ByteTerms` and `FloatTerms` define it.
Json factors_report(const Multiplier::Model& model) {
  Json report;
  if (const ByteTerms* bytes = model.byte_terms()) {
    report = {{"w_only", bytes->w_only}, {"terms", Json::array()}};
    for (const ByteTerm& term : bytes->terms) {
      Json w = Json::array();
      for (const std::uint8_t value : term.w)
        w.push_back(term.w_is_signed ? static_cast<std::int8_t>(value) : value);
      report["terms"].push_back(
          {{"scale", std::int64_t{1} << term.shift}, {"x", term.x}, {"w", w}});
    }
  } else if (const FloatTerms* floats = model.float_terms()) {
    for (const FloatTerm& term : floats->terms)
      report["terms"].push_back({{"x", term.x}, {"w", term.w}});
  } else if (model.core().format == OperandFormat::float_ports && model.port_terms() != nullptr) {
    const PortTerms& terms = *model.port_terms();
    for (std::size_t first = 0; first < terms.x.size(); first += kByteCodes) {
      const auto factor = [&](const std::vector<float>& all) {
        return std::vector(&all[first], &all[first] + kByteCodes);
      };
      report["terms"].push_back({{"x", factor(terms.x)}, {"w", factor(terms.w)}});
    }
  }
  return report;
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json report_on(const ErrorMetrics& metrics, double normalised_med) {
  return {{"mae", metrics.mae},
          {"wce", metrics.wce},
          {"ep", metrics.ep},
          {"mre", metrics.mre},
          {"mse", metrics.mse},
          {"bias", metrics.bias},
          {"er", metrics.ep},
          {"med", metrics.mae},
          {"nmed", normalised_med},
          {"mred", metrics.mre},
          {"exhaustive", metrics.exhaustive},
          {"commutative", metrics.commutative}};
}

Json report_on(const CircuitCosts& costs) {
  return {{"power_mw", or_null(costs.power_mw)},
          {"area_um2", or_null(costs.area_um2)},
          {"delay_ns", or_null(costs.delay_ns)},
          {"cell_library", costs.library.empty() ? Json() : Json(costs.library)}};
}

/// With the keys of a multiplier's, so that the two can share a table.
Json report_on(const Accumulator& adder) {
  const int bits = adder.details().bits;
  Json report = {{"name", adder.name()},
                 {"format", "adder"},
                 {"x_bits", bits},
                 {"w_bits", bits},
                 {"ports", nullptr},
                 {"reading", ""},
                 {"fingerprint", adder.fingerprint()}};
  const ErrorMetrics metrics = adder_metrics(adder);
  const int largest_sum = 2 * ((1 << bits) - 1);
  report.update(report_on(metrics, metrics.mae / largest_sum));
  report["terms"] = nullptr;
  report.update(report_on(adder.costs()));
  report["solver"] = nullptr;
  return report;
}

Json report_on(const Multiplier& multiplier, Device device) {
  const std::optional<FloatPorts> ports = multiplier.ports();
  Json report = {{"name", multiplier.name()},
                 {"format", to_string(multiplier.format())},
                 {"x_bits", multiplier.x_bits()},
                 {"w_bits", multiplier.w_bits()},
                 {"ports", ports ? Json{ports->x, ports->w, ports->product} : Json()},
                 {"reading", multiplier.reading()},
                 {"fingerprint", multiplier.fingerprint()}};
  const ErrorMetrics metrics = multiplier.metrics();
  report.update(report_on(metrics, nmed(multiplier, metrics)));
  report["terms"] = or_null(multiplier.terms());
  report.update(report_on(multiplier.costs()));
  report["solver"] = solver_report(multiplier, device);
  return report;
}

/// Control characters in a name from a file would act on the terminal.
std::string cell(const Json& value) {
  if (value.is_null()) return "";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number()) return fmt::format("{:.6g}", value.get<double>());
  auto text = value.get<std::string>();
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' '; }, '?');
  return text;
}

std::string speed_of(const Json& solver) {
  if (solver.is_null()) return "";
  const auto rate = solver["estimated_products_per_second"].get<double>();
  return rate < 1e12 ? fmt::format("{:.3g} G/s", rate / 1e9)
                     : fmt::format("{:.3g} T/s", rate / 1e12);
}

/// The fields that both layouts of text show, each with its title.
std::vector<std::pair<std::string, std::string>> summary(const Json& report) {
  const auto percent = [&](const char* key) {
    return fmt::format("{:.4g}%", 100 * report[key].get<double>());
  };
  const Json& ports = report["ports"];
  const std::string bits =
      !ports.is_null()
          ? fmt::format(" {} x {} -> {}", cell(ports[0]), cell(ports[1]), cell(ports[2]))
      : report["x_bits"] == 0
          ? ""
          : fmt::format(" {}x{}", cell(report["x_bits"]), cell(report["w_bits"]));
  return {{"name", cell(report["name"])},
          {"format", cell(report["format"]) + bits},
          {"MED (MAE)", cell(report["med"])},
          {"NMED", percent("nmed")},
          {"WCE", cell(report["wce"])},
          {"ER (EP)", percent("er")},
          {"MRED (MRE)", percent("mred")},
          {"MSE", cell(report["mse"])},
          {"bias", cell(report["bias"])},
          {"sampled", report["exhaustive"].get<bool>() ? "" : "yes"},
          {"commutative", cell(report["commutative"])},
          {"terms", report["terms"].is_null() ? "-" : cell(report["terms"])},
          {"power mW", cell(report["power_mw"])},
          {"area um2", cell(report["area_um2"])},
          {"delay ns", cell(report["delay_ns"])},
          {"library", cell(report["cell_library"])},
          {"solver", report["solver"].is_null() ? "" : cell(report["solver"]["name"])},
          {"est. speed", speed_of(report["solver"])}};
}

void print_one(const Json& report) {
  auto fields = summary(report);
  const Json& solver = report["solver"];
  fields.insert(fields.begin() + 2, {"read as", cell(report["reading"])});
  if (!solver.is_null()) {
    fields.emplace_back("why", fmt::format("on {}, for {}, {}", cell(solver["device"]), kLayer,
                                           cell(solver["why"])));
  }
  for (const auto& [title, value] : fields) {
    if (!value.empty()) fmt::print("{:<13}{}\n", title, value);
  }
  if (solver.is_null()) return;
  std::vector<Row> rows{{"solver", "estimated ms", "why not"}};
  for (const Json& candidate : solver["candidates"]) {
    const Json estimate = candidate.value("estimated_ms", Json());
    rows.push_back({cell(candidate["name"]),
                    estimate.is_null() ? "" : fmt::format("{:.3f}", estimate.get<double>()),
                    candidate.value("declined", "")});
  }
  fmt::print("\n");
  print_table(rows);
}

void print_rows(const Json& reports) {
  std::vector<Row> rows(1);
  for (const Json& report : reports) {
    if (report.contains("error")) continue;
    rows.front().clear();
    rows.emplace_back();
    for (const auto& [title, value] : summary(report)) {
      rows.front().push_back(title);
      rows.back().push_back(value);
    }
  }
  if (rows.size() > 1) print_table(rows);
}

class Inspect final : public Command {
 public:
  std::vector<Option> options() override {
    return {{"multipliers", &names_, "Multiplier strings, files or folders, or adders' files",
             kRequired},
            {"--json", &json_, "Print JSON: an object, or an array for a folder or several"},
            {"--factors", &factors_, "Print JSON that also holds the factors of every term"},
            {"-d,--device", &device_, kDeviceHelp}};
  }

  int run() override {
    const Device device = select_device(device_, 0);
    const std::vector<std::string> texts = expand_folders();
    const bool is_single = texts.size() == 1 && texts == names_;
    Json reports = Json::array();
    int status = 0;
    for (const std::string& text : texts) {
      try {
        if (is_saved_adder(text)) {
          reports.push_back(report_on(Accumulator(text)));
          continue;
        }
        const Multiplier multiplier(text);
        reports.push_back(report_on(multiplier, device));
        if (factors_) reports.back()["factors"] = factors_report(multiplier.model());
      } catch (const Error& error) {
        if (is_single) throw;
        fmt::print(stderr, "anymul: {}\n", error.what());
        reports.push_back({{"name", text}, {"error", error.what()}});
        status = 1;
      }
    }
    if (json_ || factors_) {
      fmt::print("{}\n", (is_single ? reports[0] : reports)
                             .dump(factors_ ? -1 : 2, ' ', false, Json::error_handler_t::replace));
    } else if (is_single) {
      print_one(reports[0]);
    } else {
      print_rows(reports);
    }
    return status;
  }

 private:
  /// Options after a folder's name go to each of its files.
  [[nodiscard]] std::vector<std::string> expand_folders() const {
    std::vector<std::string> texts;
    std::error_code ignored;
    for (const std::string& name : names_) {
      const std::string folder =
          std::filesystem::exists(name, ignored) ? name : name.substr(0, name.rfind(':'));
      if (!std::filesystem::is_directory(folder, ignored)) {
        texts.push_back(name);
        continue;
      }
      const std::vector<std::string> files = multiplier_files(folder);
      if (files.empty()) fail("{} holds no table or saved multiplier", folder);
      for (const std::string& file : files) texts.push_back(file + name.substr(folder.size()));
    }
    return texts;
  }

  std::vector<std::string> names_;
  std::string device_ = "auto";
  bool json_ = false;
  bool factors_ = false;
};

}  // namespace

std::unique_ptr<Command> make_inspect() { return std::make_unique<Inspect>(); }

}  // namespace anymul::cli
