#include "import/ports.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>

#include "core/fail.hpp"
#include "io/text.hpp"

namespace anymul::cli {
namespace {

struct BusBit {
  std::string bus;
  int index;
};

std::optional<BusBit> as_bus_bit(const Port& port) {
  const std::string_view name = trimmed(port.name, "]>)_");
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  const auto index = parse_number<int>(name.substr(digits));
  if (port.nets.size() != 1 || digits == 0 || !index) return std::nullopt;
  return BusBit{std::string(trimmed(name.substr(0, digits), "[<(_")), *index};
}

/// Joins ports of one bit such as a[0], a_1 or a2 into a bus, in the place of the first.
std::vector<Port> join_buses(const std::vector<Port>& ports) {
  std::vector<Port> joined;
  std::map<std::string, std::map<int, int>> nets_of;
  for (const Port& port : ports) {
    const auto bit = as_bus_bit(port);
    if (!bit) {
      joined.push_back(port);
      continue;
    }
    if (!nets_of.contains(bit->bus)) joined.push_back({bit->bus, {}, port.is_input});
    nets_of[bit->bus][bit->index] = port.nets[0];
  }
  for (Port& port : joined) {
    if (!port.nets.empty() || !nets_of.contains(port.name)) continue;
    const auto& nets = nets_of[port.name];
    const bool has_gaps = nets.rbegin()->first - nets.begin()->first >= std::ssize(nets);
    if (has_gaps || (nets.begin()->first > 1 && nets.size() > 1)) {
      fail("the ports are unclear: some bits of {} are missing", port.name);
    }
    for (const auto& [index, net] : nets) port.nets.push_back(net);
  }
  return joined;
}

/// Puts a carry that has an output of its own on top of a sum as wide as the inputs.
void join_carry_out(std::vector<Port>& ports, int operand_bits) {
  const std::span outputs(
      std::stable_partition(ports.begin(), ports.end(), std::mem_fn(&Port::is_input)), ports.end());
  if (outputs.size() != 2) return;
  std::ranges::sort(outputs, std::greater{}, &Port::bits);
  Port& sum = outputs[0];
  const Port& carry = outputs[1];
  if (carry.bits() != 1 || sum.bits() == 1 || sum.bits() != operand_bits) return;
  sum.name = fmt::format("{{{}, {}}}", carry.name, sum.name);
  sum.nets.push_back(carry.nets[0]);
  ports.pop_back();
}

bool is_carry_in(const Port& port) {
  std::string name = lower_case(port.name);
  std::erase(name, '_');
  return port.is_input && port.bits() == 1 && (name == "cin" || name == "ci" || name == "carryin");
}

class Assignment {
 public:
  Assignment(std::vector<Port> ports, const Unit& top, const Source& source)
      : top_(top), source_(source), ports_(std::move(ports)) {
    // Yosys does not keep the order, nor always the signs.
    const auto place = [&](const Port& port) {
      return std::ranges::find(top.ports, source_.spelt(port.name));
    };
    std::ranges::stable_sort(ports_, {}, place);
    has_order_ = std::ranges::none_of(
        ports_, [&](const Port& port) { return port.is_input && place(port) == top.ports.end(); });
    for (Port& port : ports_) port.is_signed |= top.signed_ports.contains(source_.spelt(port.name));
  }

  Roles assign(std::vector<Setting> settings) {
    std::erase_if(settings, [&](const Setting& setting) { return tie(setting); });
    ports_ = join_buses(ports_);
    for (const Port& port : ports_) {
      listing_.push_back(
          fmt::format("{} {}[{}]", port.is_input ? "input" : "output", port.name, port.bits()));
    }
    for (const Setting& setting : settings) {
      if (tie(setting)) continue;
      fail("--set {0}: {1} has no parameter or input {0}. Its ports are {2}{3}{4}", setting.name,
           top_.name, fmt::join(listing_, ", "),
           top_.parameters.empty() ? "" : ", and its parameters ",
           fmt::join(top_.parameters, ", "));
    }
    if (const auto carry = std::ranges::find_if(ports_, is_carry_in);
        source_.is_adder && carry != ports_.end()) {
      tie({carry->name, "0", 0});
    }
    take_operands();
    take_product();
    std::ranges::copy_if(ports_, std::back_inserter(roles_.others), &Port::is_input);
    return roles_;
  }

 private:
  std::optional<Port> take_named(const std::string& name, bool is_input) {
    const auto found = std::ranges::find_if(ports_, [&](const Port& port) {
      return port.is_input == is_input && source_.spelt(port.name) == source_.spelt(name);
    });
    if (found == ports_.end()) return std::nullopt;
    const Port port = *found;
    ports_.erase(found);
    return port;
  }

  bool tie(const Setting& setting) {
    const auto port = take_named(setting.name, true);
    if (port) roles_.ties.push_back({*port, setting.fitting(port->bits())});
    return port.has_value();
  }

  [[noreturn]] void fail_as_unclear() const {
    fail(
        "the ports are unclear: {} has two inputs and one output, and this has {}; name them with "
        "--x-port, --w-port and --product-port, and tie other inputs with --set NAME=VALUE{}",
        source_.is_adder ? "an adder" : "a multiplier", fmt::join(listing_, ", "),
        source_.is_adder ? "" : ", or give --adder for an adder");
  }

  Port take(const std::string& name, bool is_input) {
    const auto port = take_named(name, is_input);
    if (!port) fail_as_unclear();
    return *port;
  }

  /// The names of the `count` ports that are wider than all the others, in their order.
  [[nodiscard]] std::vector<std::string> widest(bool is_input, std::size_t count) const {
    std::vector<int> widths;
    for (const Port& port : ports_) {
      if (port.is_input == is_input) widths.push_back(port.bits());
    }
    std::ranges::sort(widths, std::greater{});
    widths.resize(std::max(widths.size(), count + 1));
    std::vector<std::string> names;
    for (const Port& port : ports_) {
      if (port.is_input == is_input && port.bits() > widths[count]) names.push_back(port.name);
    }
    if (names.size() != count) fail_as_unclear();
    return names;
  }

  /// Without names, x is the first of the two widest inputs and w the second.
  void take_operands() {
    if (!source_.x_port.empty()) roles_.x = take(source_.x_port, true);
    if (!source_.w_port.empty()) roles_.w = take(source_.w_port, true);
    if (source_.x_port.empty() && source_.w_port.empty()) {
      if (!has_order_) fail_as_unclear();
      roles_.x = take(widest(true, 2)[0], true);
    }
    for (Port* operand : {&roles_.x, &roles_.w}) {
      if (operand->nets.empty()) *operand = take(widest(true, 1)[0], true);
    }
  }

  /// Other outputs, such as `valid`, are passed over only beside one that holds a whole product.
  void take_product() {
    if (!source_.product_port.empty()) {
      roles_.product = take(source_.product_port, false);
      return;
    }
    if (source_.is_adder) join_carry_out(ports_, roles_.x.bits());
    roles_.product = take(widest(false, 1)[0], false);
    const bool is_whole = roles_.product.bits() >= roles_.x.bits() + roles_.w.bits();
    for (const Port& port : ports_) {
      if (!port.is_input && (!is_whole || port.bits() > 1)) fail_as_unclear();
    }
  }

  const Unit& top_;
  const Source& source_;
  std::vector<Port> ports_;
  bool has_order_ = false;
  std::vector<std::string> listing_;
  Roles roles_;
};

void check(const Roles& roles, const Unit& top, const Source& source) {
  constexpr int kMostTableOutputs = 63;
  for (const Port* port : {&roles.x, &roles.w}) {
    if (port->bits() <= source.most_bits()) continue;
    fail("the input {} has {} bits, but {} takes at most {}{}{}", port->name, port->bits(),
         source.is_adder ? "an adder" : "a multiplier", source.most_bits(),
         source.most_bits() == kMaxIntegerBits ? ", or 24 with --significands" : "",
         top.parameters.empty()
             ? ""
             : fmt::format("; --set changes a parameter: {}", fmt::join(top.parameters, ", ")));
  }
  if (roles.product.bits() > kMostTableOutputs &&
      std::max(roles.x.bits(), roles.w.bits()) <= kMaxTableBits) {
    fail("the output {} has more than {} bits", roles.product.name, kMostTableOutputs);
  }
  if (roles.x.is_signed != roles.w.is_signed) {
    fail("only one of the inputs {} and {} is signed, which no operand format allows", roles.x.name,
         roles.w.name);
  }
}

}  // namespace

Roles assign_roles(std::vector<Port> ports, const Hierarchy& hierarchy,
                   const std::vector<Setting>& settings, const Source& source) {
  Roles roles = Assignment(std::move(ports), hierarchy.top, source).assign(settings);
  check(roles, hierarchy.top, source);
  return roles;
}

}  // namespace anymul::cli
