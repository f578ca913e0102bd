// Yosys reads the design and reduces it to AND gates and inverters, which are then simulated here.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <sstream>

#include "core/fail.hpp"
#include "import/netlist.hpp"
#include "import/source.hpp"
#include "io/file.hpp"
#include "multiplier/files/file_kind.hpp"
#include "multiplier/limits.hpp"

namespace anymul::cli {
namespace {

/// Keeps ports in the order of their declaration.
using Json = nlohmann::ordered_json;

bool is_blif(const Source& source) { return file_kind(source.files[0]) == FileKind::blif; }

/// Yosys takes every file name for a pattern.
std::string matching_only(std::string_view path) {
  std::string pattern;
  for (const char letter : path) {
    if (std::string_view("\\*?[").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

/// The arguments that make Yosys read the files. Their names are never part of a script.
std::vector<std::string> reading_arguments(const Source& source, const Workbench& workbench) {
  std::string reader = "verilog";
  const std::filesystem::path design = source.files[0];
  if (design.extension() == ".sv" || design.extension() == ".SV") reader += " -sv";
  std::vector<std::string> words;
  for (const std::filesystem::path file : source.files) {
    if (is_quotable(file.native())) {
      words.push_back(matching_only(file.native()));
    } else {
      reader += " -I" + workbench.link(fmt::format("folder{}", words.size()), file.parent_path());
      words.push_back(workbench.link(fmt::format("file{}", words.size()), file));
    }
  }
  words.insert(words.begin(), {"-f", is_blif(source) ? "blif" : reader});
  return words;
}

/// The modules after `script`.
Json run_yosys(const std::vector<std::string>& reading, const Workbench& workbench,
               const std::string& script) {
  std::vector<std::string> words{"yosys", "-q", "-p", script + "; write_json design.json"};
  words.insert(words.end(), reading.begin(), reading.end());
  workbench.run(words, "Yosys", "Circuits need it: on Debian and Ubuntu, `apt install yosys`.");
  return Json::parse(read_file(workbench.path("design.json"), kMaxMultiplierFileBytes))
      .at("modules");
}

std::vector<int> nets_in(const Json& bits) {
  std::vector<int> nets;
  for (const Json& bit : bits) {
    if (bit.is_number()) {
      nets.push_back(bit.get<int>());
    } else {
      nets.push_back(bit == "0" ? kZeroNet : bit == "1" ? kOneNet : kUndefinedNet);
    }
  }
  return nets;
}

std::vector<Port> ports_of(const Json& module) {
  std::vector<Port> ports;
  for (const auto& [name, port] : module.at("ports").items()) {
    ports.push_back({name, nets_in(port.at("bits")), port.at("direction") == "input",
                     port.value("signed", 0) != 0});
  }
  return ports;
}

/// Yosys sorts a BLIF model's ports by name.
void restore_blif_order(std::vector<Port>& ports, const Source& source, const std::string& top) {
  std::istringstream text(read_file(source.files[0], kMaxMultiplierFileBytes));
  std::vector<std::string> inputs;
  std::string model;
  std::string command;
  for (std::string word; text >> word;) {
    if (word.starts_with('#')) {
      std::getline(text, word);
    } else if (word.starts_with('.')) {
      command = word;
    } else if (command == ".model") {
      model = word;
    } else if (command == ".inputs" && model == top) {
      inputs.push_back(word.substr(0, word.find('\\')));
    }
  }
  std::ranges::stable_sort(ports, {}, [&](const Port& port) {
    return std::ranges::find(inputs, port.name) - inputs.begin();
  });
}

/// The module that no other uses. Libraries of cells have many, so a wide one or the one named
/// like the file wins.
std::string choose_top(const Json& modules, const Source& source) {
  std::set<std::string> names;
  for (const auto& [name, module] : modules.items()) names.insert(name);
  if (!source.top.empty()) {
    if (names.contains(source.top)) return source.top;
    fail("there is no module {}, only {}", source.top, fmt::join(names, ", "));
  }
  for (const Json& module : modules) {
    for (const Json& cell : module.at("cells")) names.erase(cell.at("type").get<std::string>());
  }
  if (names.empty()) fail("{} defines no top module", source.files[0]);
  if (std::string stem = std::filesystem::path(source.files[0]).stem(); names.contains(stem))
    return stem;
  if (names.size() > 1) {
    std::set<std::string> wide = names;
    std::erase_if(wide, [&](const std::string& name) {
      const auto ports = join_buses(ports_of(modules.at(name)));
      return std::ranges::count_if(ports, [](const Port& port) { return port.nets.size() > 1; }) <
             3;
    });
    if (wide.size() == 1) return *wide.begin();
    fail("cannot tell which module is the {}: give --top with one of {}", source.noun(),
         fmt::join(names, ", "));
  }
  return *names.begin();
}

std::vector<Gate> gates_of(const Json& module) {
  std::vector<Gate> gates;
  for (const Json& cell : module.at("cells")) {
    const auto type = cell.at("type").get<std::string>();
    const auto has = [&](std::string_view part) { return type.find(part) != std::string::npos; };
    if (type == "$scopeinfo") continue;
    if (type.starts_with('$') && (has("FF") || has("LATCH") || has("_SR_") || has("mem"))) {
      fail(
          "the design is clocked or holds a latch (Yosys found a {} cell), but it must be "
          "combinational",
          type);
    }
    const bool inverts = type == "$_NOT_";
    if (!inverts && type != "$_AND_")
      fail("the design holds a {} cell, which is not plain logic", type);
    const auto net = [&](const char* pin) { return nets_in(cell.at("connections").at(pin)).at(0); };
    gates.push_back({net("A"), net(inverts ? "A" : "B"), net("Y"), inverts});
  }
  return gates;
}

struct Roles {
  Port x;
  Port w;
  Port product;
};

/// Holds a carry input at 0. Returns its name, if there is one.
std::string ground_carry_in(std::vector<Port>& ports, std::vector<Gate>& gates) {
  const auto carry = std::ranges::find_if(ports, [](const Port& port) {
    std::string name;
    for (const unsigned char letter : port.name) {
      if (letter != '_') name += static_cast<char>(std::tolower(letter));
    }
    return port.is_input && port.nets.size() == 1 &&
           (name == "cin" || name == "ci" || name == "carryin");
  });
  if (carry == ports.end()) return {};
  const Port grounded = *carry;
  ports.erase(carry);
  const auto ground = [&](int& net) { net = net == grounded.nets[0] ? kZeroNet : net; };
  for (Port& port : ports) std::ranges::for_each(port.nets, ground);
  for (Gate& gate : gates) {
    ground(gate.a);
    ground(gate.b);
  }
  return grounded.name;
}

/// Puts a carry that has an output of its own on top of a sum as wide as the inputs.
void join_carry_out(std::vector<Port>& ports) {
  const std::span outputs(
      std::stable_partition(ports.begin(), ports.end(), std::mem_fn(&Port::is_input)), ports.end());
  if (outputs.size() != 2 || ports.size() == 2) return;
  std::ranges::sort(outputs, std::greater{}, [](const Port& port) { return port.nets.size(); });
  Port& sum = outputs[0];
  const Port& carry = outputs[1];
  if (carry.nets.size() != 1 || sum.nets.size() == 1 || sum.nets.size() != ports[0].nets.size())
    return;
  sum.name = fmt::format("{{{}, {}}}", carry.name, sum.name);
  sum.nets.push_back(carry.nets[0]);
  ports.pop_back();
}

/// Without names, x is the first input and w the second.
Roles assign_roles(std::vector<Port> ports, const Source& source) {
  std::vector<std::string> listing;
  for (const Port& port : ports) {
    listing.push_back(
        fmt::format("{} {}[{}]", port.is_input ? "input" : "output", port.name, port.nets.size()));
  }
  const auto take = [&](const std::string& name, bool is_input, std::ptrdiff_t candidates) {
    const auto matches = [&](const Port& port) {
      return port.is_input == is_input && (name.empty() || port.name == name);
    };
    if (std::ranges::count_if(ports, matches) != (name.empty() ? candidates : 1)) {
      fail(
          "the ports are unclear: {} has two inputs and one output, and this has {}; "
          "name them with --x-port, --w-port and --product-port{}",
          source.is_adder ? "an adder" : "a multiplier", fmt::join(listing, ", "),
          source.is_adder ? ", and call a carry input cin" : ", or give --adder for an adder");
    }
    const auto found = std::ranges::find_if(ports, matches);
    Port port = *found;
    ports.erase(found);
    return port;
  };
  Roles roles;
  if (!source.w_port.empty()) roles.w = take(source.w_port, true, 1);
  roles.x = take(source.x_port, true, source.w_port.empty() ? 2 : 1);
  if (source.w_port.empty()) roles.w = take("", true, 1);
  roles.product = take(source.product_port, false, 1);
  return roles;
}

void check_ports(const Roles& roles) {
  constexpr std::size_t kMostProductBits = 63;
  for (const Port* port : {&roles.x, &roles.w}) {
    if (port->nets.size() > kMaxTableBits) {
      fail("the input {} has {} bits, but a table takes at most {}", port->name, port->nets.size(),
           kMaxTableBits);
    }
  }
  if (roles.product.nets.size() > kMostProductBits) {
    fail("the output {} has more than {} bits", roles.product.name, kMostProductBits);
  }
  if (roles.x.is_signed != roles.w.is_signed) {
    fail("only one of the inputs {} and {} is signed, which no operand format allows", roles.x.name,
         roles.w.name);
  }
}

std::string in_words(const Roles& roles, const Source& source) {
  const auto& [x, w, product] = roles;
  if (!source.is_adder)
    return fmt::format("x is {}, w is {}, and the product is {}", x.name, w.name, product.name);
  return fmt::format("the running sum is {}, the product is {}, and the result is {}", x.name,
                     w.name, product.name);
}

}  // namespace

Evaluated evaluate_circuit(const Source& source, const Workbench& workbench) {
  const std::vector<std::string> reading = reading_arguments(source, workbench);
  const std::string top = choose_top(run_yosys(reading, workbench, "proc"), source);
  if (!is_identifier(top))
    fail("the module's name {} must be letters, digits and underscores", top);
  const Json modules = run_yosys(
      reading, workbench,
      fmt::format("hierarchy -check -top {}; proc; setattr -unset keep_hierarchy; setattr -mod "
                  "-unset keep_hierarchy; flatten; memory; techmap; opt_clean; aigmap",
                  top));
  const Json& module = modules.at(top);
  std::vector<Gate> gates = gates_of(module);
  std::vector<Port> ports = ports_of(module);
  if (is_blif(source)) restore_blif_order(ports, source, top);
  ports = join_buses(ports);
  const std::string carry_in = source.is_adder ? ground_carry_in(ports, gates) : "";
  if (source.is_adder && source.product_port.empty()) join_carry_out(ports);
  const Roles roles = assign_roles(ports, source);
  check_ports(roles);

  const auto bits = [](const Port& port) { return static_cast<int>(port.nets.size()); };
  return {top,
          in_words(roles, source) +
              (carry_in.empty() ? "" : fmt::format("; {} is held at 0", carry_in)),
          {.kind = "a circuit",
           .widths = {bits(roles.x), bits(roles.w)},
           .values = truth_table(gates, roles.x, roles.w, roles.product),
           .element_bits = bits(roles.product),
           .has_signed_ports = roles.x.is_signed,
           .usual_signed_indexing = Indexing::twos_complement}};
}

}  // namespace anymul::cli
