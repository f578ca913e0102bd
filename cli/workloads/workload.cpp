#include "workloads/workload.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "anymul/error.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

constexpr std::int64_t kLargestSize = std::int64_t{1} << 40;

struct Layer {
  std::string_view name;
  std::int64_t batch, channels, size, filters, kernel, stride, padding;
};

constexpr Layer kLayers[] = {
    {"wide", 32, 64, 226, 64, 3, 1, 0}, {"r56", 32, 64, 56, 64, 3, 1, 1},
    {"r28", 32, 128, 28, 128, 3, 1, 1}, {"r14", 32, 256, 14, 256, 3, 1, 1},
    {"r7", 32, 512, 7, 512, 3, 1, 1},   {"v56", 32, 256, 56, 256, 3, 1, 1},
    {"stem", 32, 3, 224, 64, 7, 2, 3},  {"point", 32, 256, 56, 64, 1, 1, 0},
    {"small", 4, 3, 28, 2, 5, 1, 2},
};

Workload from_layer(const Layer& layer) {
  return {std::string(layer.name),
          Operation::conv,
          {layer.batch, layer.channels, layer.size, layer.size},
          {layer.filters, layer.channels, layer.kernel, layer.kernel},
          {.stride = {layer.stride, layer.stride}, .padding = Padding::all(layer.padding)}};
}

using Fields = std::map<std::string, std::string>;

Workload from_fields(const std::string& name, Fields fields) {
  const auto take = [&](const std::string& key, std::optional<std::int64_t> fallback,
                        std::int64_t least = 1) {
    const auto field = fields.extract(key);
    const std::string what = fmt::format("{}: {}", name, key);
    if (!field && !fallback) throw InvalidArgument(what + " is missing");
    return field ? in_range(parse_integer(field.mapped(), what), least, kLargestSize, what)
                 : *fallback;
  };
  const auto take_pair = [&](const std::string& key, std::int64_t least) {
    const std::int64_t both = take(key, least, least);
    return std::array{take(key + "_h", both, least), take(key + "_w", both, least)};
  };

  const std::int64_t channels = take("c", {});
  const std::int64_t height = take("h", {});
  const std::int64_t rows = take("r", {});
  const std::int64_t groups = take("groups", 1);
  const auto pad = take_pair("pad", 0);
  Workload workload{name,
                    Operation::conv,
                    {take("n", 1), channels, height, take("w", height)},
                    {take("k", {}), channels / groups, rows, take("s", rows)},
                    {.stride = take_pair("stride", 1),
                     .dilation = take_pair("dil", 1),
                     .padding = {pad[0], pad[0], pad[1], pad[1]},
                     .groups = groups}};
  if (!fields.empty()) {
    throw InvalidArgument(fmt::format("{}: unknown field '{}'", name, fields.begin()->first));
  }
  return workload;
}

Workload parse_conv(const std::string& word, std::string_view sizes) {
  Fields fields;
  for (const std::string& field : split(sizes, ',')) {
    const std::vector<std::string> sides = split(field, '=');
    if (sides.size() != 2 || !fields.emplace(sides[0], sides[1]).second) {
      throw InvalidArgument(
          fmt::format("{}: expected each key=number once, got '{}'", word, field));
    }
  }
  return from_fields(word, fields);
}

Workload parse_gemm(const std::string& word, std::string_view text) {
  Shape sizes = parse_integers(text, 'x', word);
  if (sizes.size() == 1) sizes = {sizes[0], sizes[0], sizes[0]};
  if (sizes.size() != 3) throw InvalidArgument(word + ": expected gemm:MxNxK or gemm:N");
  for (const std::int64_t size : sizes) in_range(size, 1, kLargestSize, word);
  return {word, Operation::gemm, {sizes[0], sizes[2]}, {sizes[2], sizes[1]}};
}

/// The cells of a line, without blanks, quotes or a byte-order mark.
std::vector<std::string> cells_of(std::string line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
  std::erase_if(line, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '"'; });
  if (line.find_first_not_of(',') == std::string::npos) return {};
  return split(line, ',');
}

std::vector<Workload> read_shapes(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) throw FileError(fmt::format("cannot open {}", path.string()));
  std::vector<Workload> workloads;
  std::vector<std::string> titles;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    const std::vector<std::string> cells = cells_of(line);
    if (cells.empty()) continue;
    if (titles.empty()) {
      titles = cells;
      continue;
    }
    const std::string name = fmt::format("{}:{}", path.stem().string(), number);
    if (cells.size() != titles.size()) {
      throw InvalidArgument(
          fmt::format("{}: {} values under {} titles", name, cells.size(), titles.size()));
    }
    Fields fields;
    for (std::size_t i = 0; i < cells.size(); ++i) fields[titles[i]] = cells[i];
    workloads.push_back(from_fields(name, fields));
  }
  if (workloads.empty()) throw InvalidArgument(path.string() + " holds no shapes");
  return workloads;
}

std::vector<Workload> parse_word(const std::string& word) {
  if (word.ends_with(".csv")) return read_shapes(word);
  const std::string rest = word.substr(word.find(':') + 1);
  if (word.starts_with("conv:")) return {parse_conv(word, rest)};
  if (word.starts_with("gemm:")) return {parse_gemm(word, rest)};
  if (word.starts_with("project:")) {
    const Shape length{in_range(parse_integer(rest, word), 1, kLargestSize, word)};
    return {{word, Operation::project, length, length}};
  }

  std::vector<Workload> workloads;
  if (word.starts_with("transform:")) {
    workloads = parse_word(rest);
    for (Workload& workload : workloads) {
      if (workload.operation != Operation::conv) throw InvalidArgument(word + ": expected a layer");
      workload.name.insert(0, "transform:");
      workload.operation = Operation::transform;
    }
    return workloads;
  }
  for (const Layer& layer : kLayers) {
    if (word == layer.name || word == "layers" || (word == "resnet" && layer.name[0] == 'r')) {
      workloads.push_back(from_layer(layer));
    }
  }
  if (workloads.empty()) {
    throw InvalidArgument(fmt::format("unknown workload '{}'. {}", word, kWorkloadHelp));
  }
  return workloads;
}

}  // namespace

std::vector<Workload> parse_workloads(const std::vector<std::string>& words, std::int64_t batch) {
  in_range(batch, 0, kLargestSize, "--batch");
  std::vector<Workload> workloads;
  for (const std::string& word : words) {
    for (Workload& workload : parse_word(word)) {
      if (batch != 0 && workload.x.size() == 4) workload.x[0] = batch;
      workloads.push_back(std::move(workload));
    }
  }
  return workloads;
}

}  // namespace anymul::cli
