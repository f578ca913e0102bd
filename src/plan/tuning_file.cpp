#include "plan/tuning_file.hpp"

#include <limits>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace anymul {
namespace {

using nlohmann::json;

constexpr std::string_view kFormat = "anymul tuning";
constexpr int kVersion = 1;
constexpr std::size_t kMostFaults = 100;

const json& member(const json& object, const char* name) {
  static const json missing;
  const auto found = object.find(name);
  return found == object.end() ? missing : *found;
}

std::string text_of(const json& entry, const char* name) {
  if (!member(entry, name).is_string()) fail("\"{}\" is not a string", name);
  return member(entry, name).get<std::string>();
}

/// Release 0.1.0 wrote the values of alpha, beta and the scales, where keys now have a `*`.
std::string without_scalars(std::string problem) {
  for (const std::string_view name :
       {" alpha=", " beta=", " quantize_x=", " quantize_w=", " quantize_out="}) {
    const std::size_t found = problem.find(name);
    if (found == std::string::npos) continue;
    const std::size_t value = found + name.size();
    problem.replace(value, problem.find_first_of(", ", value) - value, 1, '*');
  }
  return problem;
}

Config config_of(const json& entry) {
  const json& numbers = member(entry, "config");
  Config config{};
  const auto fits = [](const json& number) {
    return number.is_number_integer() &&
           std::abs(number.get<double>()) <= std::numeric_limits<int>::max();
  };
  if (!numbers.is_array() || numbers.size() != config.size() ||
      !std::all_of(numbers.begin(), numbers.end(), fits)) {
    fail("\"config\" is not a list of {} integers", config.size());
  }
  for (std::size_t i = 0; i < config.size(); ++i) config[i] = numbers[i].get<int>();
  return config;
}

double seconds_of(const json& entry) {
  const json& seconds = member(entry, "seconds");
  if (!seconds.is_number() || seconds.get<double>() < 0) fail("\"seconds\" is not a duration");
  return seconds.get<double>();
}

}  // namespace

TuningFile parse_tuning_file(std::string_view text) {
  using enum TuningFile::State;
  if (text.empty()) return {};
  json root;
  try {
    root = json::parse(text);
  } catch (const json::exception&) {
    return {damaged, {}, {"the file is damaged: it is not valid JSON"}};
  }
  const json& format = member(root, "format");
  if (!format.is_string() || format.get_ref<const std::string&>() != kFormat) {
    return {foreign, {}, {"it is not an anymul tuning file"}};
  }
  if (member(root, "version") != kVersion) {
    return {foreign,
            {},
            {fmt::format("its format version is not {}, which this release reads", kVersion)}};
  }
  const json& entries = member(root, "entries");
  if (!entries.is_array()) return {damaged, {}, {"the file is damaged: it has no list of entries"}};

  TuningFile file;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const json& entry = entries[i];
    try {
      TuningKey key{without_scalars(text_of(entry, "problem")), text_of(entry, "options"),
                    text_of(entry, "device"), text_of(entry, "kernels")};
      file.entries.insert_or_assign(
          std::move(key),
          TuningEntry{text_of(entry, "algorithm"), config_of(entry), seconds_of(entry)});
    } catch (const InvalidArgument& error) {
      file.faults.push_back(fmt::format("entry {} is damaged: {}", i + 1, error.what()));
      if (file.faults.size() == kMostFaults) {
        file.state = damaged;
        file.faults.emplace_back("the file is damaged: the rest of it was not read");
        break;
      }
    }
  }
  return file;
}

std::string format_tuning_file(const TuningEntries& entries) {
  // One entry to a line, so that files compare and merge well as text.
  std::string text =
      fmt::format(R"({{"format": "{}", "version": {}, "entries": [)", kFormat, kVersion);
  std::string_view separator = "\n";
  for (const auto& [key, entry] : entries) {
    text += std::exchange(separator, ",\n");
    text +=
        json{{"problem", key.problem},  {"options", key.options},       {"device", key.device},
             {"kernels", key.kernels},  {"algorithm", entry.algorithm}, {"config", entry.config},
             {"seconds", entry.seconds}}
            .dump();
  }
  return text + "\n]}\n";
}

}  // namespace anymul
