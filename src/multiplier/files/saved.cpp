#include "multiplier/files/saved.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "anymul/multiplier.hpp"
#include "core/fail.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/builtins.hpp"
#include "multiplier/circuits/netlist.hpp"
#include "multiplier/files/saved_header.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little);

/// Version 2 adds float ports, and version 3 netlists and error figures. A multiplier is written as
/// the oldest version that holds it.
constexpr int kVersion = 3;

constexpr std::array kFigureNames = {
    std::pair{"mae", &ErrorMetrics::mae}, std::pair{"wce", &ErrorMetrics::wce},
    std::pair{"ep", &ErrorMetrics::ep},   std::pair{"mre", &ErrorMetrics::mre},
    std::pair{"mse", &ErrorMetrics::mse}, std::pair{"bias", &ErrorMetrics::bias}};

json to_json(const ErrorMetrics& metrics) {
  json figures = {{"commutative", metrics.commutative}};
  for (const auto& [key, figure] : kFigureNames) figures[key] = metrics.*figure;
  return figures;
}

ErrorMetrics read_metrics(const json& figures) {
  ErrorMetrics metrics{.commutative = figures.at("commutative").get<bool>()};
  for (const auto& [key, figure] : kFigureNames) metrics.*figure = figures.at(key).get<double>();
  return metrics;
}

OperandFormat read_format(const json& header) {
  const auto name = header.at("format").get<std::string>();
  for (const OperandFormat format : {OperandFormat::unsigned_int, OperandFormat::signed_int,
                                     OperandFormat::sign_magnitude, OperandFormat::floating}) {
    if (name == to_string(format)) return format;
  }
  fail("its format {} is unknown", excerpt(name));
}

int read_count(const json& header, const char* key, int most, int least = 1) {
  const json& value = header.at(key);
  if (!value.is_number_integer() || value < least || value > most) {
    fail("its {} is not an integer from {} to {}", key, least, most);
  }
  return value.get<int>();
}

std::vector<std::int32_t> read_data(std::string_view bytes, std::size_t count) {
  if (bytes.size() != count * sizeof(std::int32_t)) {
    fail("it holds {} bytes of data, not {}", bytes.size(), count * sizeof(std::int32_t));
  }
  std::vector<std::int32_t> data(count);
  std::memcpy(data.data(), bytes.data(), bytes.size());
  return data;
}

Multiplier read_float_table(const json& header, std::string_view bytes) {
  const auto [x, w, product] = header.at("ports").get<std::array<std::string, 3>>();
  const int bits =
      read_count(header, "x_bits", kByteBits) + read_count(header, "w_bits", kByteBits);
  const auto data = read_data(bytes, std::size_t{1} << bits);
  std::vector<std::int64_t> table(data.size());
  std::ranges::transform(data, table.begin(),
                         [](std::int32_t word) { return static_cast<std::uint32_t>(word); });
  return Multiplier::from_float_table(table, {x, w, product});
}

Multiplier read_arithmetic(const json& header, std::string_view bytes) {
  const auto definition = header.at("core").get<std::string>();
  if (definition != "table" && definition != "terms" && definition != "netlist") {
    if (auto builtin = parse_builtin(definition)) return *std::move(builtin);
    fail("its core {} is unknown", excerpt(definition));
  }
  if (header.contains("ports")) return read_float_table(header, bytes);
  const OperandFormat format = read_format(header);
  const int x_bits = read_count(header, "x_bits", kFp32SignificandBits);
  const int w_bits = read_count(header, "w_bits", kFp32SignificandBits);
  if (definition == "table") {
    const auto data = read_data(bytes, std::size_t{1} << (x_bits + w_bits));
    const std::vector<std::int64_t> table(data.begin(), data.end());
    return Multiplier::from_table(table, x_bits, w_bits, format);
  }
  if (definition == "netlist") {
    const int gates = read_count(header, "gates", kMaxGates, 0);
    const int outputs = read_count(header, "outputs", kMaxNetlistOutputs);
    const auto data = read_data(bytes, 3 * gates + outputs);
    const Core core{CoreKind::netlist, format, x_bits, w_bits, {gates, outputs}, data.data()};
    return multiplier_from_netlist(Netlist::of(core), format);
  }
  const int count = read_count(header, "terms", kMaxFactorValues);
  const auto data =
      read_data(bytes, count * (2 + (std::size_t{1} << x_bits) + (std::size_t{1} << w_bits)));
  const Core core{CoreKind::terms, format, x_bits, w_bits, {count}, data.data()};
  return Multiplier::from_terms(unpack_terms(core), x_bits, w_bits, format);
}

Multiplier read_multiplier(const json& header, std::string_view data) {
  const Multiplier multiplier = read_arithmetic(header, data);
  if (header.at("fingerprint") != multiplier.fingerprint()) {
    fail("it is damaged: its contents do not match their fingerprint");
  }
  Multiplier::Label label = multiplier.label();
  label.name = header.at("name").get<std::string>();
  if (header.contains("errors")) label.metrics = read_metrics(header.at("errors"));
  return Multiplier(multiplier.model().shared_from_this(), label).with_costs(costs_in(header));
}

}  // namespace

std::string Multiplier::to_bytes() const {
  const Core& core = model().core();
  const bool is_netlist = core.kind == CoreKind::netlist;
  json header = {{"name", name()}, {"fingerprint", fingerprint()}, {"core", label().definition}};
  if (label().definition.empty()) {
    header["core"] = core.kind == CoreKind::table ? "table" : is_netlist ? "netlist" : "terms";
    header["format"] = to_string(core.format);
    header["x_bits"] = core.x_bits;
    header["w_bits"] = core.w_bits;
    if (core.kind == CoreKind::terms) header["terms"] = core.parameters[0];
    if (is_netlist) header.update({{"gates", core.parameters[0]}, {"outputs", core.parameters[1]}});
  }
  if (label().metrics) header["errors"] = to_json(*label().metrics);
  const std::optional<FloatPorts> formats = ports();
  if (formats) header["ports"] = {formats->x, formats->w, formats->product};
  const std::string line = header_line(std::move(header), costs(), "multiplier");
  const int version = is_netlist || label().metrics ? 3 : formats ? 2 : 1;
  std::string bytes = fmt::format("{}{}\n{}\n", kSavedMultiplierMagic, version, line);
  const std::span data = std::as_bytes(model().core_data());
  return bytes.append(reinterpret_cast<const char*>(data.data()), data.size());
}

Multiplier Multiplier::from_bytes(std::string_view bytes) {
  if (!bytes.starts_with(kSavedMultiplierMagic)) fail("it is not a saved multiplier");
  const std::string_view version = take_until(bytes, '\n').substr(kSavedMultiplierMagic.size());
  if (const int number = parse_number<int>(version).value_or(0); number < 1 || number > kVersion) {
    fail("it is a saved multiplier of version {}, but this anymul reads versions 1 to {}",
         excerpt(version), kVersion);
  }
  return read_with_header(bytes, read_multiplier);
}

void Multiplier::save(const std::string& path) const { write_file_atomically(path, {to_bytes()}); }

}  // namespace anymul
