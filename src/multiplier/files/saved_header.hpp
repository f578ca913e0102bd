// The line of JSON that saved multipliers and saved adders have after their version.
#pragma once

#include <array>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "anymul/multiplier.hpp"
#include "core/fail.hpp"
#include "io/text.hpp"

namespace anymul {

inline constexpr std::size_t kLongestHeader = 1 << 14;

inline constexpr std::array kCostNames = {std::pair{"power_mw", &CircuitCosts::power_mw},
                                          std::pair{"area_um2", &CircuitCosts::area_um2},
                                          std::pair{"delay_ns", &CircuitCosts::delay_ns}};

/// `header` with the costs that are known. `owner` says what is being saved.
inline std::string header_line(nlohmann::json header, const CircuitCosts& costs,
                               std::string_view owner) {
  for (const auto& [key, cost] : kCostNames) {
    if (const auto& value = costs.*cost) header[key] = *value;
  }
  if (!costs.library.empty()) header["library"] = costs.library;
  std::string line = header.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  if (line.size() > kLongestHeader) fail("the {}'s name is too long to save", owner);
  return line;
}

inline CircuitCosts costs_in(const nlohmann::json& header) {
  CircuitCosts costs;
  for (const auto& [key, cost] : kCostNames) {
    if (header.contains(key)) costs.*cost = header.at(key).get<double>();
  }
  costs.library = header.value("library", "");
  return costs;
}

/// `read(header, data)`, for the bytes that follow the version.
template <class Read>
auto read_with_header(std::string_view bytes, const Read& read) {
  const std::string_view line = take_until(bytes, '\n');
  if (line.size() > kLongestHeader) fail("its header is over {} bytes", kLongestHeader);
  const auto header = nlohmann::json::parse(line, nullptr, false);
  if (!header.is_object()) fail("its header is damaged: it is not a JSON object");
  try {
    return read(header, bytes);
  } catch (const nlohmann::json::exception& error) {
    fail("its header is damaged: {}", error.what());
  }
}

}  // namespace anymul
