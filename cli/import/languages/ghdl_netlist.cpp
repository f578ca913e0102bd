// GHDL can write Verilog itself, but that of version 2.0 loses the sign of shifts and divisions,
// and the `others` of a case. Its own netlist is right, so that is translated here, gate by gate.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/fail.hpp"
#include "import/languages/languages.hpp"
#include "io/text.hpp"

namespace anymul::cli {
namespace {

/// A pin, as in `%47.$o{n59w4}`: its name, and the number and width of its net.
struct Net {
  std::string pin;
  int number = 0;
  int width = 0;

  /// No VHDL name starts with an underscore.
  [[nodiscard]] std::string name() const {
    return number == 0 ? "1'bx" : fmt::format("_{}_", number);
  }
};

struct Instance {
  std::string name;
  std::string kind;
  std::vector<std::int64_t> parameters;
  std::vector<Net> inputs;
  std::vector<Net> outputs;
};

/// The first instance is the module itself, seen from inside.
struct Module {
  std::string name;
  std::vector<Instance> instances;
};

std::string_view last_part(std::string_view path) {
  path = path.substr(0, path.find('{'));
  return trimmed(path.substr(path.rfind('.') + 1), "\\");
}

Net net_of(std::string_view pin, std::string_view driver) {
  Net net{std::string(last_part(pin))};
  std::string_view numbers = driver.substr(driver.rfind('{') + 1);
  if (!numbers.starts_with('n')) return net;
  net.number = parse_number<int>(take_until(numbers, 'w').substr(1)).value_or(0);
  net.width = parse_number<int>(take_until(numbers, '}')).value_or(0);
  return net;
}

std::vector<Module> parse(std::string_view dump) {
  std::vector<Module> modules;
  while (!dump.empty()) {
    std::string_view line = trimmed(take_until(dump, '\n'));
    const std::string_view keyword = take_until(line, ' ');
    if (keyword == "module") {
      take_until(line, ' ');
      if (!line.starts_with('$')) modules.push_back({std::string(line)});
    } else if (keyword == "instance" && !modules.empty()) {
      const std::string_view name = take_until(line, ' ');
      modules.back().instances.push_back({std::string(last_part(name)), std::string(line)});
    } else if (!modules.empty() && !modules.back().instances.empty()) {
      Instance& instance = modules.back().instances.back();
      if (keyword == "input")
        instance.inputs.push_back(net_of(line.substr(0, line.find(' ')), line));
      while (!line.empty() && (keyword == "outputs" || keyword == "parameters")) {
        const std::string_view word = take_until(line, ' ');
        if (keyword == "outputs") {
          instance.outputs.push_back(net_of(word, word));
        } else {
          instance.parameters.push_back(
              parse_number<std::int64_t>(word.substr(word.find('=') + 1)).value_or(0));
        }
      }
    }
  }
  return modules;
}

/// {0}, {1} and so on are the inputs.
const std::map<std::string_view, std::string_view> kExpressions{
    {"$and", "{0} & {1}"},
    {"$or", "{0} | {1}"},
    {"$xor", "{0} ^ {1}"},
    {"$nand", "~({0} & {1})"},
    {"$nor", "~({0} | {1})"},
    {"$xnor", "~({0} ^ {1})"},
    {"$not", "~{0}"},
    {"$neg", "-{0}"},
    {"$abs", "$signed({0}) < 0 ? -{0} : {0}"},
    {"$add", "{0} + {1}"},
    {"$sub", "{0} - {1}"},
    {"$umul", "{0} * {1}"},
    {"$smul", "$signed({0}) * $signed({1})"},
    {"$udiv", "{0} / {1}"},
    {"$sdiv", "$signed({0}) / $signed({1})"},
    {"$umod", "{0} % {1}"},
    {"$srem", "$signed({0}) % $signed({1})"},
    {"$smod",
     "$signed({0}) % $signed({1}) + ($signed({0}) % $signed({1}) != 0 && ($signed({0}) < 0) != "
     "($signed({1}) < 0) ? $signed({1}) : 0)"},
    {"$umin", "{0} < {1} ? {0} : {1}"},
    {"$umax", "{0} > {1} ? {0} : {1}"},
    {"$smin", "$signed({0}) < $signed({1}) ? {0} : {1}"},
    {"$smax", "$signed({0}) > $signed({1}) ? {0} : {1}"},
    {"$lsl", "{0} << {1}"},
    {"$lsr", "{0} >> {1}"},
    {"$asr", "$signed({0}) >>> {1}"},
    {"$eq", "{0} == {1}"},
    {"$ne", "{0} != {1}"},
    {"$ult", "{0} < {1}"},
    {"$ule", "{0} <= {1}"},
    {"$ugt", "{0} > {1}"},
    {"$uge", "{0} >= {1}"},
    {"$slt", "$signed({0}) < $signed({1})"},
    {"$sle", "$signed({0}) <= $signed({1})"},
    {"$sgt", "$signed({0}) > $signed({1})"},
    {"$sge", "$signed({0}) >= $signed({1})"},
    {"$red_or", "|{0}"},
    {"$red_and", "&{0}"},
    {"$red_xor", "^{0}"},
    {"$utrunc", "{0}"},
    {"$strunc", "{0}"},
    {"$uextend", "{0}"},
    {"$sextend", "$signed({0})"},
    {"$mux2", "{0} ? {2} : {1}"},
    {"$mux4", "{0}[1] ? ({0}[0] ? {4} : {3}) : ({0}[0] ? {2} : {1})"},
    {"$signal", "{0}"},
    {"$isignal", "{0}"},
    {"$output", "{0}"},
    {"$ioutput", "{0}"},
    {"$port", "{0}"},
    {"$nop", "{0}"},
    {"$posedge", "{0}"},
    {"$negedge", "~{0}"},
};

/// Parameters hold 32 bits each. With `has_unknowns`, every other one marks bits that are X or Z.
std::string constant(const Instance& gate, bool has_unknowns) {
  const int width = gate.outputs.at(0).width;
  const bool extends_sign = gate.kind == "$const_SB32";
  std::string bits;
  for (int bit = width - 1; bit >= 0; --bit) {
    const int from = extends_sign ? std::min(bit, 31) : bit;
    const auto at = [&](std::size_t word) {
      return word < gate.parameters.size() && (gate.parameters[word] >> from % 32 & 1) != 0;
    };
    const std::size_t word = from / 32;
    bits += !has_unknowns ? "01"[at(word)] : at(2 * word + 1) ? 'x' : "01"[at(2 * word)];
  }
  return fmt::format("{}'b{}", width, bits);
}

class Writer {
 public:
  Writer(const std::vector<Module>& modules, const Module& module)
      : modules_(modules), module_(module) {}

  std::string module_text() {
    const Instance& self = module_.instances.front();
    std::vector<std::string> ports;
    for (const Net& net : self.outputs) {
      if (net.width == 0) continue;
      ports.push_back(fmt::format("input [{}:0] \\{} ", net.width - 1, net.pin));
      add("assign {} = \\{} ;", net.name(), net.pin);
    }
    for (const Net& net : self.inputs) {
      ports.push_back(fmt::format("output [{}:0] \\{} ", std::max(net.width, 1) - 1, net.pin));
      add("assign \\{} = {};", net.pin, net.name());
    }
    for (const auto* side : {&self.inputs, &self.outputs}) {
      for (const Net& net : *side) names_.insert(net.pin);
    }
    std::string wires;
    for (const Instance& instance : module_.instances) {
      for (const Net& net : instance.outputs) {
        wires += fmt::format("wire [{}:0] {};\n", std::max(net.width, 1) - 1, net.name());
      }
      if (&instance != &self) add_instance(instance);
    }
    return fmt::format("module {}({});\n{}{}endmodule\n", name_of(module_.name),
                       fmt::join(ports, ", "), wires, body_);
  }

 private:
  template <class... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    body_ += fmt::format(format, std::forward<Values>(values)...) + '\n';
  }

  [[nodiscard]] std::string name_of(const std::string& module) const {
    const auto found = std::ranges::find(modules_, module, &Module::name);
    if (found == modules_.end() || found->instances.empty()) {
      fail("the component {} is missing: no entity of that name was given", trimmed(module, "\\"));
    }
    return found == modules_.begin() ? "anymul_top"
                                     : fmt::format("unit{}", found - modules_.begin());
  }

  void add_instance(const Instance& instance) {
    if (instance.outputs.empty()) return;
    if (!instance.kind.starts_with('$')) return add_unit(instance);
    if (instance.kind == "$memory_init") return;
    const Net& output = instance.outputs.back();
    if (output.width == 0) return add("assign {} = 0;", output.name());
    const std::string value = expression(instance);
    // The signal's own name serves in messages.
    const bool is_named = instance.kind.ends_with("signal") && is_identifier(instance.name) &&
                          names_.insert(instance.name).second;
    if (is_named) add("wire [{}:0] \\{} = {};", output.width - 1, instance.name, value);
    add("assign {} = {};", output.name(), is_named ? fmt::format("\\{} ", instance.name) : value);
  }

  void add_unit(const Instance& instance) {
    std::vector<std::string> pins;
    for (const auto* side : {&instance.inputs, &instance.outputs}) {
      for (const Net& net : *side) {
        if (net.width > 0) pins.push_back(fmt::format(".\\{} ({})", net.pin, net.name()));
      }
    }
    const bool is_named = is_identifier(instance.name) && names_.insert(instance.name).second;
    add("{} \\{} ({});", name_of(instance.kind),
        is_named ? instance.name : "u" + instance.outputs[0].name(), fmt::join(pins, ", "));
  }

  std::string expression(const Instance& gate) {
    constexpr std::size_t kMostFixedInputs = 5;
    const std::string& kind = gate.kind;
    const int width = gate.outputs.back().width;
    std::vector<std::string> in;
    for (const Net& net : gate.inputs) {
      if (net.width > 0 || !kind.starts_with("$concat")) in.push_back(net.name());
    }
    if (kind.starts_with("$concat")) return fmt::format("{{{}}}", fmt::join(in, ", "));
    if (kind == "$pmux") {
      std::string choices;
      for (std::size_t i = 2; i < in.size(); ++i)
        choices += fmt::format("{}[{}] ? {} : ", in[0], i - 2, in[i]);
      return choices + in.at(1);
    }
    in.resize(kMostFixedInputs);
    if (const auto found = kExpressions.find(kind); found != kExpressions.end()) {
      return fmt::format(fmt::runtime(found->second), in[0], in[1], in[2], in[3], in[4]);
    }
    if (kind == "$const_X" || kind == "$const_Z") return fmt::format("{}'bx", width);
    if (kind == "$tri") return fmt::format("{} ? {} : {}'bx", in[0], in[1], width);
    if (kind == "$extract") return fmt::format("{}[{} +: {}]", in[0], gate.parameters.at(0), width);
    if (kind == "$const_UB32" || kind == "$const_SB32" || kind == "$const_bit")
      return constant(gate, false);
    if (kind == "$const_UL32" || kind == "$const_log") return constant(gate, true);
    if (kind == "$dff" || kind == "$idff") return registered(gate, in[0], in[1]);
    if (kind == "$adff" || kind == "$iadff") {
      const auto unless_reset = [&](const std::string& value) {
        return fmt::format("{} ? {} : {}", in[2], in[3], value);
      };
      return unless_reset(registered(gate, in[0], unless_reset(in[1])));
    }
    if (kind == "$mem_rd" || kind == "$mem_rd_sync") {
      const std::string word = fmt::format("{0}[{1} * {2} +: {2}]", contents(gate), in[1], width);
      if (kind == "$mem_rd") return word;
      return registered(gate, in[2],
                        fmt::format("{} ? {} : {}", in[3], word, gate.outputs.back().name()));
    }
    fail("the design holds a {} cell, which is not plain logic", kind);
  }

  std::string registered(const Instance& gate, const std::string& clock, const std::string& value) {
    const Net& output = gate.outputs.back();
    add("reg [{}:0] {}q_;\nalways @(posedge {}) {}q_ <= {};", output.width - 1, output.name(),
        clock, output.name(), value);
    return output.name() + "q_";
  }

  /// Of a ROM, whose ports form a ring with it. A port that writes is refused as a gate.
  [[nodiscard]] std::string contents(const Instance& port) const {
    const Instance* link = &port;
    for (std::size_t step = 0; step < module_.instances.size() && link->kind != "$memory_init";
         ++step) {
      const auto earlier = std::ranges::find_if(module_.instances, [&](const Instance& other) {
        return !other.outputs.empty() && other.outputs[0].number == link->inputs.at(0).number;
      });
      if (earlier != module_.instances.end()) link = &*earlier;
    }
    if (link->kind != "$memory_init") fail("the design holds a memory, which is not plain logic");
    return link->inputs.at(1).name();
  }

  const std::vector<Module>& modules_;
  const Module& module_;
  std::set<std::string> names_;
  std::string body_;
};

}  // namespace

std::string verilog_from_ghdl(std::string_view dump) {
  const std::vector<Module> modules = parse(dump);
  if (modules.empty()) fail<Error>("GHDL wrote no netlist that this anymul can read");
  std::string text;
  for (const Module& module : modules) {
    if (!module.instances.empty()) text += Writer(modules, module).module_text();
  }
  return text;
}

}  // namespace anymul::cli
