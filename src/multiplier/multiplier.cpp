#include "anymul/multiplier.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "multiplier/builtins.hpp"
#include "multiplier/circuits/netlist.hpp"
#include "multiplier/costs.hpp"
#include "multiplier/factorize/closed_form.hpp"
#include "multiplier/files/load.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/option_list.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

/// Tries every pair of operands up to 12 bits each, and an even grid of them above that.
void refuse_negative_products(const Core& core) {
  const auto step = [](int bits) { return (1U << std::max(bits - kMaxTableBits, 0)) | 1; };
  const auto first = [&](int bits) {
    return core.format == OperandFormat::floating ? 1U << (bits - 1) : 0;
  };
  for (std::uint32_t x = first(core.x_bits); x >> core.x_bits == 0; x += step(core.x_bits)) {
    for (std::uint32_t w = first(core.w_bits); w >> core.w_bits == 0; w += step(core.w_bits)) {
      if (const auto product = static_cast<std::int64_t>(AnyCore{core}(x, w)); product < 0) {
        fail("the {} format needs an unsigned core, but T({}, {}) is {}", to_string(core.format), x,
             w, product);
      }
    }
  }
}

Multiplier parse(std::string_view text) {
  if (auto builtin = parse_builtin(text)) return *std::move(builtin);
  const auto [path, options] = split_path(text, builtin_names());
  return load_multiplier(path, options);
}

Multiplier parse_with_context(std::string_view text) {
  constexpr std::size_t kLongestText = 8192;
  if (text.size() > kLongestText) fail("a multiplier string is at most {} bytes", kLongestText);
  try {
    return parse(text);
  } catch (const InvalidArgument& error) {
    fail("multiplier \"{}\": {}", text.substr(0, text.find('\0')), error.what());
  }
}

const Multiplier& exact() {
  static const Multiplier instance(
      std::make_shared<const Multiplier::Model>(Core{}, std::vector<std::int32_t>{}),
      {"exact", "exact"});
  return instance;
}

/// `text` with the option `swap` added, or taken out if it is there.
std::string toggle_swap(std::string text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos) return text + ":swap";
  const std::size_t at = fmt::format(",{},", text.substr(colon + 1)).find(",swap,");
  if (at == std::string::npos) return text + ",swap";
  const std::string_view option = "swap,";
  const std::size_t start = colon + 1 + at;
  return text.erase(std::min(start, text.size() - option.size()), option.size());
}

}  // namespace

std::string_view to_string(OperandFormat format) {
  switch (format) {
    case OperandFormat::unsigned_int:
      return "unsigned";
    case OperandFormat::signed_int:
      return "signed";
    case OperandFormat::sign_magnitude:
      return "signmag";
    case OperandFormat::floating:
      return "float";
    case OperandFormat::float_ports:
      return "float_ports";
    case OperandFormat::native:
      break;
  }
  return "native";
}

Multiplier::Multiplier() : Multiplier(exact()) {}
Multiplier::Multiplier(std::string_view text) : Multiplier(parse_with_context(text)) {}
Multiplier::Multiplier(const std::string& text) : Multiplier(std::string_view(text)) {}
Multiplier::Multiplier(const char* text) : Multiplier(std::string_view(text)) {}

Multiplier::Multiplier(std::shared_ptr<const Model> model, Label label)
    : model_(std::move(model)), label_(std::make_shared<const Label>(std::move(label))) {}

Multiplier Multiplier::from_table(std::span<const std::int64_t> table, int x_bits, int w_bits,
                                  OperandFormat format) {
  check_operands("a table", x_bits, w_bits, format, kMaxTableBits);
  if (const std::size_t entries = std::size_t{1} << (x_bits + w_bits); table.size() != entries) {
    fail("a table of {}x{} bits has {} entries, not {}", x_bits, w_bits, entries, table.size());
  }
  const std::int64_t most = std::numeric_limits<std::int32_t>::max();
  const std::int64_t least = has_unsigned_core(format) ? 0 : -most - 1;
  std::vector<std::int32_t> data(table.size());
  for (std::size_t index = 0; index < table.size(); ++index) {
    if (table[index] < least || table[index] > most) {
      fail("table entry [{}][{}] is {}, but the {} format takes {} to {}", index >> w_bits,
           index & ((1U << w_bits) - 1), table[index], to_string(format), least, most);
    }
    data[index] = static_cast<std::int32_t>(table[index]);
  }
  return {Model::shared({CoreKind::table, format, x_bits, w_bits}, std::move(data)), {"table"}};
}

Multiplier Multiplier::from_function(
    const std::function<std::int64_t(std::int64_t, std::int64_t)>& core, int x_bits, int w_bits,
    OperandFormat format) {
  check_operands("a function", x_bits, w_bits, format, kMaxTableBits);
  const bool is_signed = format == OperandFormat::signed_int;
  std::vector<std::int64_t> table;
  table.reserve(std::size_t{1} << (x_bits + w_bits));
  for (int x = 0; x >> x_bits == 0; ++x) {
    for (int w = 0; w >> w_bits == 0; ++w) {
      table.push_back(
          core(operand_value(x, x_bits, is_signed), operand_value(w, w_bits, is_signed)));
    }
  }
  return from_table(table, x_bits, w_bits, format).with_name("function");
}

Multiplier Multiplier::from_terms(std::span<const Term> terms, int x_bits, int w_bits,
                                  OperandFormat format) {
  const bool is_float = format == OperandFormat::floating;
  check_operands("a sum of terms", x_bits, w_bits, format,
                 is_float ? kFp32SignificandBits : kMaxIntegerBits);
  const std::size_t x_codes = std::size_t{1} << x_bits;
  const std::size_t w_codes = std::size_t{1} << w_bits;
  if (const std::size_t most = kMaxFactorValues / (x_codes + w_codes);
      terms.empty() || terms.size() > most) {
    fail("a core of {}x{} bits takes 1 to {} terms, not {}", x_bits, w_bits, most, terms.size());
  }
  for (const Term& term : terms) {
    if (term.x.size() != x_codes || term.w.size() != w_codes) {
      fail("a term of {}x{} bits has factors of {} and {} values, not {} and {}", x_bits, w_bits,
           x_codes, w_codes, term.x.size(), term.w.size());
    }
  }
  // Solvers keep the products of bytes in 32 bits.
  const int product_bits = std::max(x_bits, w_bits) <= kByteBits ? 31 : 62;
  if (bound_of_sum(terms) >= std::ldexp(1.0L, product_bits)) {
    fail("the terms can add up to 2^{} or more", product_bits);
  }
  const Core core{CoreKind::terms, format, x_bits, w_bits, {static_cast<int>(terms.size())}};
  Multiplier result(Model::shared(core, pack_terms(terms)), {"terms"});
  if (has_unsigned_core(format)) refuse_negative_products(result.model().core());
  return result;
}

Multiplier Multiplier::swapped() const {
  if (format() == OperandFormat::native) return *this;
  const Core& core = model().core();
  Label label = *label_;
  label.name = toggle_swap(label.name);
  if (core.kind == CoreKind::table) {
    Core turned = core;
    std::swap(turned.x_bits, turned.w_bits);
    std::swap(turned.parameters[0], turned.parameters[1]);  // the formats of float ports
    return {Model::shared(turned, transposed(model().core_data(), core.x_bits, core.w_bits)),
            label};
  }
  if (core.kind == CoreKind::terms) {
    std::vector<Term> terms = unpack_terms(core);
    for (Term& term : terms) std::swap(term.x, term.w);
    return {from_terms(terms, core.w_bits, core.x_bits, core.format).model_, label};
  }
  if (core.kind == CoreKind::netlist) {
    return {multiplier_from_netlist(Netlist::of(core).swapped(), core.format).model_, label};
  }
  label.definition = toggle_swap(label.definition);
  return {Multiplier(label.definition).model_, label};
}

Multiplier Multiplier::with_name(std::string name) const {
  Label label = *label_;
  label.name = std::move(name);
  return {model_, label};
}

Multiplier Multiplier::with_costs(const CircuitCosts& costs) const {
  check_costs(costs);
  Label label = *label_;
  label.costs = costs;
  return {model_, label};
}

const std::string& Multiplier::name() const { return label_->name; }
const CircuitCosts& Multiplier::costs() const { return label_->costs; }
const std::string& Multiplier::reading() const { return label_->reading; }
OperandFormat Multiplier::format() const { return model().core().format; }
int Multiplier::x_bits() const { return model().core().x_bits; }
int Multiplier::w_bits() const { return model().core().w_bits; }
const std::string& Multiplier::fingerprint() const { return model().fingerprint(); }

std::vector<std::int64_t> Multiplier::table() const {
  if (format() == OperandFormat::native) fail("exact has no table: it takes any operands");
  if (std::max(x_bits(), w_bits()) > kMaxTableBits) {
    fail("{} has no table: its operands have more than {} bits", name(), kMaxTableBits);
  }
  std::vector<std::int64_t> products = tabulate(model().core());
  if (format() == OperandFormat::float_ports) {
    for (std::int64_t& pattern : products) pattern = static_cast<std::uint32_t>(pattern);
  }
  return products;
}

std::optional<int> Multiplier::terms() const {
  const auto count = [](const auto* found) -> std::optional<int> {
    if (found == nullptr) return std::nullopt;
    return static_cast<int>(found->terms.size());
  };
  if (format() == OperandFormat::native) return 1;
  if (format() == OperandFormat::floating) return count(model().float_terms());
  if (format() == OperandFormat::float_ports) {
    const PortTerms* found = model().port_terms();
    return found != nullptr ? std::optional(found->count()) : std::nullopt;
  }
  if (!model().byte_table().empty()) return count(model().byte_terms());
  const auto closed_form = closed_form_terms(model().core());
  if (!closed_form) return std::nullopt;
  return static_cast<int>(closed_form->size());
}

}  // namespace anymul
