#include <fmt/format.h>

#include "core/fail.hpp"
#include "import/languages/languages.hpp"
#include "import/languages/tokens.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/files/numbers.hpp"

namespace anymul::cli {
namespace {

constexpr Tool kGhdl{"GHDL", "ghdl", "GHDL",
                     "VHDL needs it: on Debian and Ubuntu, `apt install ghdl`."};

bool is_standard(std::string_view library) { return library == "ieee" || library == "std"; }

/// A design may call its own library by another name than `work`, as Vivado's xil_defaultlib.
std::string own_library(const Hierarchy& hierarchy) {
  for (const std::filesystem::path& file : hierarchy.files) {
    const std::string text = lower_case(plain_text(read_file(file, kMaxSourceBytes)));
    const Tokens tokens(text, "--");
    for (std::size_t at = 0; at < tokens.size(); ++at) {
      const std::string_view name = tokens[at + 1];
      if (tokens[at] == "library" && !is_standard(name) && name != "work") return std::string(name);
    }
  }
  return "work";
}

/// Calls `note(name, type)` for the list in brackets at `open`. `type` is the index of its name.
template <class Note>
void each_declared(const Tokens& tokens, std::size_t open, const Note& note) {
  const std::size_t end = tokens.after_group(open);
  std::vector<std::string> names;
  for (std::size_t at = open + 1; at < end;
       at = tokens.opens_group(at) ? tokens.after_group(at) : at + 1) {
    if (tokens[at] == ";") names.clear();
    if (tokens.is_name(at) &&
        (tokens[at + 1] == "," || (tokens[at + 1] == ":" && tokens[at + 2] != "="))) {
      names.emplace_back(tokens[at]);
    }
    if (tokens[at] != ":" || tokens[at + 1] == "=") continue;
    const std::string_view mode = tokens[at + 1];
    const bool has_mode = mode == "in" || mode == "out" || mode == "inout" || mode == "buffer";
    for (const std::string& name : names) note(name, at + (has_mode ? 2 : 1));
  }
}

/// `at` follows its "is".
void note_interface(const Tokens& tokens, std::size_t at, Unit& entity) {
  if (tokens[at] == "generic") {
    each_declared(tokens, at + 1, [&](const std::string& name, std::size_t /*type*/) {
      entity.parameters.insert(name);
    });
    at = tokens.after_group(at + 1) + 1;
  }
  if (tokens[at] != "port") return;
  each_declared(tokens, at + 1, [&](const std::string& name, std::size_t type) {
    entity.ports.push_back(name);
    if (tokens[type] == "signed") entity.signed_ports.insert(name);
    if (tokens[type + 1] == "(") entity.buses.insert(name);
  });
}

}  // namespace

std::vector<Unit> outline_vhdl(std::string_view text) {
  const std::string lower = lower_case(text);
  const Tokens tokens(lower, "--");
  std::vector<Unit> units;
  std::set<std::string> packages;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const std::string_view word = tokens[at];
    if (word == "entity" && tokens[at + 2] == "is") {
      note_interface(tokens, at + 3, units.emplace_back(Unit{std::string(tokens[at + 1])}));
    } else if (word == "architecture" && tokens[at + 2] == "of") {
      units.push_back({std::string(tokens[at + 3])});
    } else if (word == "package" && tokens[at - 1] != "end") {
      const std::size_t name = tokens[at + 1] == "body" ? at + 2 : at + 1;
      units.push_back({.name = std::string(tokens[name]), .is_package = true});
    } else if (word == "use" && !is_standard(tokens[at + 1])) {
      packages.emplace(tokens[at + 3]);
    } else if (!units.empty() && (word == "port" || word == "generic") && tokens[at + 1] == "map") {
      // The name of an architecture may come between, in brackets.
      const bool has_architecture =
          tokens[at - 1] == ")" && tokens[at - 3] == "(" && tokens[at - 4] != "map";
      units.back().uses.emplace(tokens[has_architecture ? at - 4 : at - 1]);
    }
  }
  for (Unit& unit : units) unit.uses.insert(packages.begin(), packages.end());
  return units;
}

std::string vhdl_reader(const Design& design, Workbench& workbench) {
  std::vector<std::string> arguments{"synth", "--std=08",  "-fsynopsys",  "-frelaxed",
                                     "-C",    "--latches", "--no-formal", "--out=dump"};
  arguments.push_back("--work=" + own_library(design.hierarchy));
  for (const Setting& setting : design.parameters) {
    // Digits go as they are, since they may be those of a vector.
    const bool is_plain = setting.text.find_first_not_of("0123456789") == std::string::npos ||
                          std::isalpha(static_cast<unsigned char>(setting.text[0])) != 0 ||
                          !setting.number;
    arguments.push_back(fmt::format("-g{}={}", setting.name,
                                    is_plain ? setting.text : std::to_string(*setting.number)));
  }
  for (const std::filesystem::path& file : design.hierarchy.files) {
    arguments.push_back(workbench.link_source(file));
  }
  arguments.insert(arguments.end(), {"-e", design.hierarchy.top.name});
  if (const auto complaint = workbench.attempt(kGhdl, arguments)) {
    // Older VHDL may have names that VHDL-2008 reserves.
    arguments[1] = "--std=93c";
    if (workbench.attempt(kGhdl, arguments)) fail<Error>("GHDL failed:\n{}", *complaint);
  }
  return fmt::format("read_verilog {}; hierarchy -check -top anymul_top",
                     workbench.write("design.v", verilog_from_ghdl(workbench.read("log"))));
}

}  // namespace anymul::cli
