// A saved accumulator: a line with the version, a line of JSON, and an adder's table as uint16.
#include <cstring>
#include <nlohmann/json.hpp>

#include "accumulator/details.hpp"
#include "core/fail.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/files/saved_header.hpp"

namespace anymul {
namespace {

using nlohmann::json;

constexpr int kVersion = 1;

Accumulator::Details read_adder(const json& header, std::string_view bytes) {
  const json& bits = header.at("bits");
  if (!bits.is_number_integer() || bits < 1 || bits > kMostAdderBits) {
    fail("its bits is not an integer from 1 to {}", kMostAdderBits);
  }
  std::vector<std::uint16_t> sums(std::size_t{1} << 2 * bits.get<int>());
  if (bytes.size() != std::span(sums).size_bytes()) {
    fail("it holds {} bytes of data, not {}", bytes.size(), std::span(sums).size_bytes());
  }
  std::memcpy(sums.data(), bytes.data(), bytes.size());
  return Accumulator::from_table(std::vector<std::int64_t>(sums.begin(), sums.end()),
                                 bits.get<int>(), header.at("name").get<std::string>(),
                                 costs_in(header))
      .details();
}

Accumulator read_accumulator(const json& header, std::string_view bytes) {
  const auto name = header.at("name").get<std::string>();
  const auto options = header.at("options").get<std::string>();
  std::optional<Accumulator::Details> details;
  if (header.contains("bits")) {
    apply_file_options(details.emplace(read_adder(header, bytes)), options);
  } else {
    details = parse_builtin_accumulator(name, options);
  }
  if (!details) fail("its accumulator {} is unknown", excerpt(name));
  Accumulator accumulator(*std::move(details));
  if (header.at("fingerprint") != accumulator.fingerprint()) {
    fail("it is damaged: its contents do not match their fingerprint");
  }
  return accumulator;
}

}  // namespace

std::string Accumulator::to_bytes() const {
  const Details& own = details();
  json header = {
      {"name", own.stem}, {"options", options_of(own).erase(0, 1)}, {"fingerprint", fingerprint()}};
  if (own.adder) header["bits"] = own.bits;
  const std::string line = header_line(std::move(header), costs(), "adder");
  std::string bytes = fmt::format("{}{}\n{}\n", kSavedAccumulatorMagic, kVersion, line);
  if (!own.adder) return bytes;
  const std::span data = std::as_bytes(std::span(*own.adder));
  return bytes.append(reinterpret_cast<const char*>(data.data()), data.size());
}

Accumulator Accumulator::from_bytes(std::string_view bytes) {
  if (!bytes.starts_with(kSavedAccumulatorMagic)) {
    fail("it is not a saved adder; `anymul import --adder` makes one from a circuit");
  }
  const std::string_view version = take_until(bytes, '\n').substr(kSavedAccumulatorMagic.size());
  if (parse_number<int>(version) != kVersion) {
    fail("it is a saved adder of version {}, but this anymul reads version {}", excerpt(version),
         kVersion);
  }
  return read_with_header(bytes, read_accumulator);
}

void Accumulator::save(const std::string& path) const { write_file_atomically(path, {to_bytes()}); }

}  // namespace anymul
