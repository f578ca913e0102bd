#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "import/languages/languages.hpp"
#include "import/languages/tokens.hpp"
#include "io/file.hpp"
#include "io/text.hpp"

namespace anymul::cli {
namespace {

namespace fs = std::filesystem;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_direction(std::string_view word) { return is_among(word, {"input", "output", "inout"}); }

/// The names from `first` to the end of a list or statement that stand where one is declared.
std::vector<std::string> declared_names(const Tokens& tokens, std::size_t first,
                                        bool (*ends)(std::string_view)) {
  std::vector<std::string> names;
  bool is_in_value = false;
  for (std::size_t at = first; at < tokens.size() && !is_among(tokens[at], {";", ")"});) {
    if (ends(tokens[at])) break;
    if (tokens[at] == "=" || tokens[at] == ",") is_in_value = tokens[at] == "=";
    std::size_t next = tokens.opens_group(at) ? tokens.after_group(at) : at + 1;
    while (tokens[next] == "[") next = tokens.after_group(next);
    const bool is_last =
        is_among(tokens[next], {",", ";", ")", "="}) || tokens[next].starts_with('`');
    if (!is_in_value && tokens.is_name(at) && is_last) names.emplace_back(tokens[at]);
    at = next;
  }
  return names;
}

void note_parameters(const Tokens& tokens, std::size_t first, Unit& unit) {
  for (std::string& name :
       declared_names(tokens, first, [](std::string_view word) { return word == "localparam"; })) {
    unit.parameters.insert(std::move(name));
  }
}

/// A function's inputs are declared in the same way, so only a name's first declaration counts.
void note_declaration(const Tokens& tokens, std::size_t first, Unit& unit,
                      std::set<std::string>& declared) {
  std::size_t at = first;
  while (is_among(tokens[at], {"wire", "reg", "logic", "var", "bit"})) ++at;
  const bool is_signed = tokens[at] == "signed";
  const bool is_bus = tokens[at + (is_signed ? 1 : 0)] == "[";
  for (const std::string& name : declared_names(tokens, first, is_direction)) {
    if (!declared.insert(name).second) continue;
    if (is_signed) unit.signed_ports.insert(name);
    if (is_bus) unit.buses.insert(name);
  }
}

/// `at` follows the keyword that starts the unit, and is left on the one that ends it.
Unit outline_unit(const Tokens& tokens, std::size_t& at) {
  Unit unit{.is_package = tokens[at - 1] == "package" || tokens[at - 1] == "interface"};
  if (is_among(tokens[at], {"automatic", "static"})) ++at;
  unit.name = tokens[at++];
  std::size_t header = at;
  while (tokens[header] == "import") {
    while (header < tokens.size() && tokens[header++] != ";") continue;
  }
  // With a list in the header, the body's parameters are local.
  const bool has_list = tokens[header] == "#";
  if (has_list) {
    note_parameters(tokens, header + 2, unit);
    header = tokens.after_group(header + 1);
  }
  if (tokens[header] == "(" && !unit.is_package) {
    unit.ports = declared_names(tokens, header + 1, [](std::string_view) { return false; });
    if (unit.ports.empty() && tokens[header + 1] != ")")
      unit.ports.emplace_back(tokens[header + 1]);
  }

  std::set<std::string> declared;
  for (; at < tokens.size() &&
         !is_among(tokens[at], {"endmodule", "endpackage", "endinterface", "endprimitive"});
       ++at) {
    if (is_direction(tokens[at])) note_declaration(tokens, at + 1, unit, declared);
    if (tokens[at] == "parameter" && (!has_list || at < header))
      note_parameters(tokens, at + 1, unit);
    if (!tokens.is_name(at) || tokens[at - 1] == ".") continue;
    const bool is_instance =
        tokens[at + 1] == "#" || (tokens.is_name(at + 1) && is_among(tokens[at + 2], {"(", "["}));
    const bool is_unnamed_instance = tokens[at + 1] == "(" && tokens[at - 1] == ";";
    const bool is_scope = tokens[at + 1] == ":" && tokens[at + 2] == ":";
    const bool is_keyword = is_among(
        tokens[at], {"assign", "begin",  "end", "else", "input", "output",   "wire",   "reg",
                     "logic",  "signed", "and", "or",   "xor",   "not",      "nand",   "nor",
                     "xnor",   "buf",    "if",  "for",  "case",  "generate", "always", "function"});
    if ((is_instance || is_unnamed_instance || is_scope) && !is_keyword)
      unit.uses.emplace(tokens[at]);
  }
  return unit;
}

void add_file(const fs::path& file, std::string_view text, const Source& source, Outline& outline) {
  const Tokens tokens(text, "//");
  std::set<std::string> imports;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at] == "import") imports.emplace(tokens[at + 1]);
    if (!is_among(tokens[at], {"module", "macromodule", "primitive", "package", "interface"}))
      continue;
    Unit& unit = outline.units.emplace_back(outline_unit(tokens, ++at));
    unit.uses.insert(imports.begin(), imports.end());
    unit.is_included = file != outline.path;
  }
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    outline.defines_macros |= tokens[at] == "`define";
    if (tokens[at] != "`include") continue;
    std::vector<fs::path> folders{file.parent_path(), outline.path.parent_path()};
    folders.insert(folders.end(), source.include_folders.begin(), source.include_folders.end());
    for (const fs::path& folder : folders) {
      std::error_code missing;
      const fs::path included = fs::canonical(folder / trimmed(tokens[at + 1], "\""), missing);
      if (missing || !fs::is_regular_file(included)) continue;
      if (outline.included.insert(included).second) {
        add_file(included, read_file(included, kMaxSourceBytes), source, outline);
      }
      break;
    }
  }
}

/// A word becomes a string, which is written as its bytes.
std::string literal_of(const Setting& setting) {
  if (!setting.number) {
    const std::vector<unsigned char> bytes(setting.text.begin(), setting.text.end());
    return fmt::format("{}'h{:02x}", 8 * bytes.size(), fmt::join(bytes, ""));
  }
  const std::int64_t number = *setting.number;
  return std::in_range<std::int32_t>(number)
             ? fmt::format("32'sh{:x}", static_cast<std::uint32_t>(number))
             : fmt::format("64'sh{:x}", static_cast<std::uint64_t>(number));
}

/// The files, after their folders and the user's macros.
std::string file_arguments(const Design& design, Workbench& workbench) {
  std::string macros;
  for (std::string_view define : design.source.defines) {
    const std::string_view name = take_until(define, '=');
    macros += fmt::format("`define {} {}\n", name, define.empty() ? "1" : define);
  }
  std::string folders;
  std::string files = workbench.write("macros.v", macros);
  std::set<std::string> linked;
  const auto search = [&](const fs::path& folder) {
    if (const std::string link = workbench.link(folder); linked.insert(link).second) {
      folders += fmt::format("-I{} ", link);
    }
  };
  for (const fs::path& file : design.hierarchy.files) {
    search(file.parent_path());
    files += " " + workbench.link_source(file);
  }
  for (const std::string& folder : design.source.include_folders) search(folder);
  return folders + files;
}

}  // namespace

Outline outline_verilog(const fs::path& file, std::string_view text, const Source& source) {
  Outline outline{file};
  add_file(file, text, source, outline);
  return outline;
}

std::vector<std::string> verilog_readers(const Design& design, Workbench& workbench) {
  const std::string& top = design.hierarchy.top.name;
  if (!is_identifier(top))
    fail("the module's name {} must be letters, digits and underscores", top);
  const std::string cells = cell_reader(design, workbench);
  const std::string files = file_arguments(design, workbench);
  std::string slang_parameters;
  std::string own_parameters;
  for (const Setting& setting : design.parameters) {
    slang_parameters += fmt::format(" -G {}={}", setting.name, literal_of(setting));
    own_parameters += fmt::format(" -chparam {} {}", setting.name, literal_of(setting));
  }
  const auto slang = [&](std::string_view standard) {
    return fmt::format(
        "{}read_slang --std {} --threads 1 --compat vcs --single-unit --ignore-timing "
        "--diag-abs-paths --ignore-assertions --timescale 1ns/1ps --unroll-limit 100000 --top {}{} "
        "{}; "
        "hierarchy -check -top {}",
        cells, standard, top, slang_parameters, files, top);
  };
  const auto own = [&](std::string_view standard) {
    return fmt::format("{}read_verilog {} -defer {}; hierarchy -check -top {}{}", cells, standard,
                       files, top, own_parameters);
  };
  // Old Verilog may have names that SystemVerilog reserves. Yosys's own reader knows less of both
  // than slang, but forgives more, and is all that an older Yosys has.
  return {slang("1800-2017"), slang("1364-2005"), own("-sv"), own("")};
}

}  // namespace anymul::cli
