#include "anymul/accumulator.hpp"

#include <utility>

#include "accumulator/details.hpp"
#include "core/digest.hpp"
#include "core/fail.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/costs.hpp"
#include "multiplier/option_list.hpp"

namespace anymul {
namespace {

using Details = Accumulator::Details;

Details parse(std::string_view text) {
  constexpr std::size_t kLargestFile = std::size_t{64} << 20;
  std::string_view options = text;
  const std::string_view stem = trimmed(take_until(options, ':'));
  if (auto builtin = parse_builtin_accumulator(stem, options)) return *std::move(builtin);
  const PathAndOptions file = split_path(text, builtin_accumulator_names());
  Details details = Accumulator::from_bytes(read_file(file.path, kLargestFile)).details();
  apply_file_options(details, file.options);
  return details;
}

Details parse_with_context(std::string_view text) {
  try {
    return parse(text);
  } catch (const InvalidArgument& error) {
    fail("accumulator \"{}\": {}", text.substr(0, text.find('\0')), error.what());
  }
}

std::string fingerprint_of(const Details& details) {
  std::string stem = details.stem;
  if (details.adder) {
    Digest digest;
    for (const std::uint16_t sum : *details.adder) digest.add(sum);
    stem = digest.hex();
  }
  return stem + options_of(details) + (details.draws_by_column ? "" : " by step") +
         (details.watch == Watch::nothing ? ""
          : details.watch == Watch::bits  ? " bits"
                                          : " overflow");
}

const Accumulator& exact() {
  static const Accumulator instance(Details{.stem = "exact"});
  return instance;
}

}  // namespace

Accumulator::Accumulator(Details details) {
  details.name = details.stem + options_of(details);
  details.fingerprint = fingerprint_of(details);
  details_ = std::make_shared<const Details>(std::move(details));
}

Accumulator::Accumulator() : details_(exact().details_) {}
Accumulator::Accumulator(std::string_view text) : Accumulator(parse_with_context(text)) {}
Accumulator::Accumulator(const std::string& text) : Accumulator(std::string_view(text)) {}
Accumulator::Accumulator(const char* text) : Accumulator(std::string_view(text)) {}

Accumulator Accumulator::from_table(std::span<const std::int64_t> table, int bits, std::string name,
                                    const CircuitCosts& costs) {
  if (bits < 1 || bits > kMostAdderBits) {
    fail("an adder has operands of 1 to {} bits, not {}", kMostAdderBits, bits);
  }
  if (table.size() != std::size_t{1} << 2 * bits) {
    fail("the table of an adder of {} bits has {} entries, not {}", bits, 1 << 2 * bits,
         table.size());
  }
  check_costs(costs);
  auto sums = std::make_shared<std::vector<std::uint16_t>>(table.size());
  for (std::size_t index = 0; index < table.size(); ++index) {
    if (table[index] < 0 || table[index] >= 2 << bits) {
      fail("the adder gives {} for {} + {}; expected 0 to {}, which is {} bits and a carry",
           table[index], index >> bits, index % (1U << bits), (2 << bits) - 1, bits);
    }
    (*sums)[index] = static_cast<std::uint16_t>(table[index]);
  }
  return Accumulator(Details{.kind = StepKind::adder,
                             .bits = bits,
                             .adder = std::move(sums),
                             .stem = std::move(name),
                             .costs = costs});
}

const std::string& Accumulator::name() const { return details_->name; }
const CircuitCosts& Accumulator::costs() const { return details_->costs; }
const std::string& Accumulator::fingerprint() const { return details_->fingerprint; }

Accumulator watching(const Accumulator& accumulator, Watch watch) {
  Details details = accumulator.details();
  details.watch = watch;
  return Accumulator(std::move(details));
}

}  // namespace anymul
