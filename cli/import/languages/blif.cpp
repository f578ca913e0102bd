#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>
#include <utility>

#include "import/languages/languages.hpp"
#include "io/file.hpp"
#include "multiplier/files/numbers.hpp"

namespace anymul::cli {
namespace {

using Words = std::vector<std::string>;

/// Without comments, and with continued lines joined.
std::vector<Words> lines_of(std::string_view text) {
  std::vector<Words> lines;
  std::istringstream all{std::string(text)};
  bool continues = false;
  for (std::string line; std::getline(all, line);) {
    if (!continues) lines.emplace_back();
    std::istringstream stream(line);
    continues = false;
    for (std::string word; stream >> word && !word.starts_with('#');) {
      continues = word.ends_with('\\');
      if (continues) word.pop_back();
      if (!word.empty()) lines.back().push_back(std::move(word));
    }
  }
  std::erase_if(lines, [](const Words& words) { return words.empty(); });
  return lines;
}

/// Yosys may leave out the definitions of its constants. ABC adds lines about timing, and calls a
/// plain connection .barbuf. A model's own name may be anything.
std::string tidied(std::string_view text, const std::string& top) {
  std::string result;
  std::set<std::string> defined;
  bool is_in_model = false;
  const auto end_model = [&] {
    if (!std::exchange(is_in_model, false)) return;
    if (!defined.contains("$false")) result += ".names $false\n";
    if (!defined.contains("$true")) result += ".names $true\n1\n";
    result += ".end\n";
    defined.clear();
  };
  for (Words& words : lines_of(text)) {
    const std::string command = words[0];
    if (command == ".model" || command == ".end" || command == ".exdc") end_model();
    if (command == ".model") {
      is_in_model = true;
      if (words.size() > 1 && words[1] == top) words[1] = "anymul_top";
    }
    if (command == ".names") defined.insert(words.back());
    if (command == ".barbuf") words[0] = ".conn";
    const bool is_timing = command.starts_with(".default_") || command.starts_with(".input_") ||
                           command.starts_with(".output_") || command == ".and_gate_delay" ||
                           command == ".wire_load_slope";
    if (is_in_model && !is_timing) result += fmt::format("{}\n", fmt::join(words, " "));
  }
  end_model();
  return result;
}

}  // namespace

std::vector<Unit> outline_blif(std::string_view text) {
  std::vector<Unit> units;
  for (const Words& words : lines_of(text)) {
    if (words.size() < 2) continue;
    if (words[0] == ".model") units.push_back({words[1]});
    if (units.empty()) continue;
    Unit& unit = units.back();
    if (words[0] == ".subckt" || words[0] == ".gate") unit.uses.insert(words[1]);
    if (words[0] == ".inputs" || words[0] == ".outputs") {
      unit.ports.insert(unit.ports.end(), words.begin() + 1, words.end());
    }
  }
  return units;
}

std::string blif_reader(const Design& design, Workbench& workbench) {
  // ABC's constant gates.
  std::string models =
      ".model _const0_\n.outputs z\n.names z\n.end\n.model _const1_\n.outputs z\n.names "
      "z\n1\n.end\n";
  for (const std::filesystem::path& file : design.hierarchy.files) {
    models += tidied(plain_text(read_file(file, kMaxSourceBytes)), design.hierarchy.top.name);
  }
  return fmt::format("{}read_blif -sop {}; hierarchy -check -top anymul_top",
                     cell_reader(design, workbench), workbench.write("design.blif", models));
}

}  // namespace anymul::cli
