#include "import/costs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <random>
#include <sstream>

#include "anymul/npy.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"
#include "import/languages/tokens.hpp"
#include "import/steady_state.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/circuits/schedule.hpp"

namespace anymul::cli {
namespace {

constexpr Tool kOpenSta{"OpenSTA", "sta", "OPENSTA",
                        "--liberty needs it: on Debian and Ubuntu, `apt install opensta`."};

/// A stimulus is this many runs of adjacent codes, each of `kSlotWords`.
constexpr int kRuns = 512;
constexpr double kPeriodNs = 1000.0 / kCostMegahertz;

// OpenSTA's release of 2019 overwrites the activity of a pin with its own guess. So it gives each
// cell's power for one change a cycle, which is scaled here. It goes on after an error, and an
// empty path has a slack of 1e30.
constexpr std::string_view kMeasurement = R"(
if {{[catch {{
  read_liberty {liberty}
  set_cmd_units -time ns
  read_verilog mapped.v
  if {{[link_design netlist] == 0}} {{error "the cells do not link"}}
  create_clock -name operands -period {period}
  set_input_delay 0 -clock operands [all_inputs]
  set_output_delay 0 -clock operands [all_outputs]
  puts "slack: [worst_slack -max]"
  foreach pin [get_pins */*] {{
    if {{[get_property $pin direction] == "output"}} {{puts "output: [get_full_name $pin]"}}
  }}
  set_power_activity -global -activity 1 -duty 0.5
  report_power -instances [get_cells *] -digits 6
}} problem]}} {{
  puts "Error: $problem"
  exit 1
}}
)";

std::optional<double> commented_cost(std::string_view text, std::string_view key,
                                     std::string_view unit) {
  const std::size_t at = text.find(key);
  if (at == std::string_view::npos) return std::nullopt;
  text = trimmed(text.substr(at + key.size()), " =");
  const auto value = parse_number<double>(take_until(text, ' '));
  return text.starts_with(unit) ? value : std::nullopt;
}

std::vector<std::uint32_t> patterns_in(const std::string& file, int bits) {
  const Tensor tensor = load_npy(file);
  const ConstTensorView codes = tensor;
  if (is_float(codes.spec.dtype) || codes.spec.elements() < 2) {
    fail("{} must hold two or more integer codes", file);
  }
  std::vector<std::uint32_t> patterns(codes.spec.elements());
  for (std::int64_t at = 0; std::uint32_t & pattern : patterns) {
    const auto code = load_as<std::int64_t>(codes.data, codes.spec.dtype, at++);
    if (code >> bits != 0 && code >> (bits - 1) != -1)
      fail("{} holds the code {}, which does not fit {} bits", file, code, bits);
    pattern = static_cast<std::uint32_t>(code) & ((1U << bits) - 1);
  }
  return patterns;
}

std::vector<std::uint32_t> stream_of(const std::string& file, int bits, std::mt19937_64 random) {
  std::vector<std::uint32_t> stream(std::size_t{kRuns} * kSlotWords);
  if (file.empty()) {
    for (std::uint32_t& pattern : stream) pattern = random() & ((1U << bits) - 1);
    return stream;
  }
  const std::vector<std::uint32_t> patterns = patterns_in(file, bits);
  for (std::size_t at = 0, start = 0; at < stream.size(); ++at) {
    if (at % kSlotWords == 0) start = random() % patterns.size();
    stream[at] = patterns[(start + at % kSlotWords) % patterns.size()];
  }
  return stream;
}

/// How often each output changes from one pair of operands to the next. A bit of a word is a run,
/// and the words of a slot are its steps.
std::vector<double> activities_of(const Netlist& netlist, const Stimulus& stimulus) {
  const Schedule schedule(netlist);
  std::vector<Slot> slots(schedule.slots());
  std::vector<double> activities(netlist.outputs.size());
  for (std::size_t first = 0; first < stimulus.x.size(); first += kSlotLanes) {
    std::fill_n(slots.begin(), netlist.inputs(), Slot{});
    for (int lane = 0; lane < kSlotLanes; ++lane) {
      const std::uint64_t pair =
          std::uint64_t{stimulus.w[first + lane]} << netlist.x_bits | stimulus.x[first + lane];
      for (int bit = 0; bit < netlist.inputs(); ++bit) {
        slots[bit].words[lane % kSlotWords] |= static_cast<Plane>(pair >> bit & 1)
                                               << lane / kSlotWords;
      }
    }
    schedule.run(slots.data());
    for (int slot = schedule.inputs(); double& changes : activities) {
      const Plane* words = slots[slot++].words;
      for (int step = 1; step < kSlotWords; ++step)
        changes += std::popcount(words[step] ^ words[step - 1]);
    }
  }
  for (double& changes : activities) changes /= kRuns * (kSlotWords - 1);
  return activities;
}

using Activities = std::map<std::string, double, std::less<>>;

/// By `CELL/PIN`, for the cells that Yosys has flattened into nets named `CELL.PIN`.
Activities pin_activities(const FlatDesign& mapped, const Netlist& shape,
                          const Stimulus& stimulus) {
  Logic logic(shape.x_bits, shape.w_bits);
  SteadyState state(mapped, logic);
  for (const Port& port : mapped.ports) {
    for (int bit = 0; port.is_input && bit < port.bits(); ++bit) {
      state.drive(port.nets[bit], port.name == "x" ? logic.x(bit) : logic.w(bit));
    }
  }
  std::vector<std::string> pins;
  std::vector<Literal> levels;
  for (const auto& [name, net] : std::map(mapped.nets.begin(), mapped.nets.end())) {
    std::string_view pin = name;
    const std::string_view cell = take_until(pin, '.');
    if (!is_identifier(cell) || !is_identifier(pin)) continue;
    const Signal signal = state(net);
    if (signal.is_known != kTrue) continue;
    pins.push_back(fmt::format("{}/{}", cell, pin));
    levels.push_back(signal.level);
  }
  Activities activities;
  for (std::size_t pin = 0; const double changes : activities_of(logic.netlist(levels), stimulus))
    activities[pins[pin++]] = changes;
  return activities;
}

/// The cells' leakage, and their other power at the activity of their outputs. Null unless the
/// report has every cell.
std::optional<double> watts_in(const std::string& report, const Activities& pins) {
  Activities cells;
  double watts = 0;
  std::size_t counted = 0;
  std::istringstream lines(report);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    double internal = 0;
    double switching = 0;
    double leakage = 0;
    double total = 0;
    if (line.starts_with("output:") && words >> name >> name) {
      if (!pins.contains(name)) return std::nullopt;
      cells[name.substr(0, name.find('/'))] = pins.at(name);
    } else if (words >> internal >> switching >> leakage >> total >> name && cells.contains(name)) {
      watts += (internal + switching) * cells.at(name) + leakage;
      ++counted;
    }
  }
  return counted > 0 && counted == cells.size() ? std::optional(watts) : std::nullopt;
}

/// The number that follows the last `label`.
std::optional<double> figure_in(const std::string& report, std::string_view label) {
  const std::size_t at = report.rfind(label);
  if (at == std::string::npos) return std::nullopt;
  std::string word;
  std::istringstream(report.substr(at + label.size())) >> word;
  return parse_number<double>(word);
}

std::string library_name(const std::string& liberty) {
  const std::string text = read_file(liberty, kMaxSourceBytes);
  const Tokens tokens(std::string_view(text).substr(0, 1 << 20), "//");
  if (tokens[0] != "library" || tokens[1] != "(" || tokens.after_group(1) < 4)
    fail("{} is not a Liberty library", liberty);
  const std::string_view last = tokens[tokens.after_group(1) - 2];
  return std::string(trimmed({tokens[2].data(), last.data() + last.size()}, "\""));
}

}  // namespace

CircuitCosts commented_costs(std::string_view text) {
  CircuitCosts costs{commented_cost(text, "PDK45_PWR", "mW"),
                     commented_cost(text, "PDK45_AREA", "um2"),
                     commented_cost(text, "PDK45_DELAY", "ns")};
  if (costs != CircuitCosts{}) costs.library = "PDK45";
  return costs;
}

Stimulus stimulus_for(const Widths& widths, std::span<const std::string> files,
                      bool has_significands) {
  // NOLINTNEXTLINE(cert-msc32-c,cert-msc51-cpp): the sample is fixed
  Stimulus stimulus{stream_of(files[0], widths.x, std::mt19937_64(0)),
                    stream_of(files[1], widths.w, std::mt19937_64(1))};
  if (!has_significands) return stimulus;
  for (std::uint32_t& pattern : stimulus.x) pattern |= 1U << (widths.x - 1);
  for (std::uint32_t& pattern : stimulus.w) pattern |= 1U << (widths.w - 1);
  return stimulus;
}

CircuitCosts synthesised_costs(const Netlist& netlist, const std::string& liberty,
                               const Stimulus& stimulus, Workbench& workbench) {
  CircuitCosts costs{0.0, 0.0, 0.0, library_name(liberty)};
  const std::string library = workbench.link(liberty);
  // Flattening would drop the output of a cell whose inverter cancels with that of the next.
  const std::string script = fmt::format(
      "{0}; hierarchy -top netlist; techmap; opt -purge; abc -liberty {1}; opt_clean -purge; "
      "splitnets; "
      "rename -enumerate -pattern g%; tee -q -o area stat -liberty {1}; "
      "write_verilog -noattr -noexpr -simple-lhs mapped.v; read_liberty -ignore_miss_func {1}; "
      "hierarchy -check -top netlist; setattr -set keep 1 o:*",
      netlist_reader(netlist, workbench), library);
  const Activities activities =
      pin_activities(flatten(std::span(&script, 1), workbench), netlist, stimulus);
  // Wires alone cost nothing.
  if (activities.empty()) return costs;

  workbench.write("measure.tcl",
                  fmt::format(fmt::runtime(kMeasurement), fmt::arg("liberty", library),
                              fmt::arg("period", kPeriodNs)));
  workbench.run(kOpenSta, {"-no_init", "-no_splash", "-exit", "measure.tcl"});
  const std::string report = workbench.read("log");
  const auto area = figure_in(workbench.read("area"), "netlist':");
  const auto slack = figure_in(report, "slack:");
  const auto watts = watts_in(report, activities);
  if (!area) fail("the cells of {} have no areas", liberty);
  if (!slack || !watts)
    fail<Error>("OpenSTA reported no delay or no power:\n{}", report.substr(0, 1000));
  costs.area_um2 = area;
  costs.delay_ns = std::max(kPeriodNs - *slack, 0.0);
  costs.power_mw = 1000 * *watts;
  return costs;
}

}  // namespace anymul::cli
