// What a source file defines and uses, from its words alone. That settles which module is the
// design and which files it needs, before a front end reads any of them.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "import/source.hpp"

namespace anymul::cli {

/// A module, an entity, a BLIF model or a package. VHDL's names are in lower case.
struct Unit {
  std::string name;
  std::vector<std::string> ports;  ///< in their order, perhaps with other words among them
  std::set<std::string> buses;
  std::set<std::string> signed_ports;
  std::set<std::string> parameters;
  std::set<std::string> uses;  ///< words that may name other units
  bool is_package = false;
  bool is_included = false;  ///< from another file

  [[nodiscard]] bool is_testbench() const { return ports.empty() && !is_package; }
};

struct Outline {
  std::filesystem::path path;
  std::vector<Unit> units;  ///< with those of the files that it includes
  std::set<std::filesystem::path> included;
  bool defines_macros = false;

  [[nodiscard]] const Unit* find(std::string_view name) const;
};

Outline outline_of(const std::filesystem::path& file, const Source& source);

/// Of the files in `folder` that are in the same language as `like`, sorted by name.
std::vector<Outline> outlines_in(const std::filesystem::path& folder,
                                 const std::filesystem::path& like, const Source& source);

struct Hierarchy {
  Unit top;
  std::vector<std::filesystem::path> files;  ///< in an order that a front end can read
  std::vector<std::filesystem::path> found;  ///< those among them that the user did not name
  std::set<std::string> undefined;           ///< words that may name library cells
};

/// The design is the unit that only testbenches use. What the given files lack is looked for beside
/// the first, and in the folders for includes.
Hierarchy find_hierarchy(const Source& source);

}  // namespace anymul::cli
