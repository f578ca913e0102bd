#include "import/outline.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <deque>
#include <functional>
#include <map>

#include "core/fail.hpp"
#include "import/languages/languages.hpp"
#include "io/file.hpp"
#include "multiplier/files/file_kind.hpp"
#include "multiplier/files/numbers.hpp"

namespace anymul::cli {
namespace {

namespace fs = std::filesystem;

bool looks_like_a_design(const Unit& unit) {
  constexpr int kLeastSingleBits = 8;
  const auto is_bit = [](const std::string& port) {
    return std::isdigit(static_cast<unsigned char>(port.back())) != 0 || port.back() == ']';
  };
  return unit.buses.size() >= 3 || std::ranges::count_if(unit.ports, is_bit) >= kLeastSingleBits;
}

/// Libraries of cells have many unused modules, so the one named like the file wins, or a wide one.
const Unit& choose_top(const std::deque<Outline>& outlines, const Source& source) {
  std::map<std::string, const Unit*> units;
  for (const Outline& outline : outlines) {
    for (const Unit& unit : outline.units) {
      if (!unit.ports.empty()) units.emplace(unit.name, &unit);
    }
  }
  const auto names = [&] {
    std::vector<std::string> all;
    for (const auto& [name, unit] : units) all.push_back(name);
    return fmt::format("{}", fmt::join(all, ", "));
  };
  if (units.empty()) fail("{} defines no top module with ports", source.files[0]);
  if (!source.top.empty()) {
    if (units.contains(source.spelt(source.top))) return *units.at(source.spelt(source.top));
    fail("there is no module {}, only {}", source.top, names());
  }

  for (const auto& [name, unit] : decltype(units)(units)) {
    for (const Outline& outline : outlines) {
      for (const Unit& part : outline.units) {
        if (part.name != name) continue;
        for (const std::string& used : part.uses) {
          if (used != name) units.erase(used);
        }
      }
    }
  }
  if (units.empty()) fail("{} defines no top module", source.files[0]);
  if (units.size() == 1) return *units.begin()->second;
  const std::string stem = source.spelt(fs::path(source.files[0]).stem());
  if (units.contains(stem)) return *units.at(stem);
  auto wide = units;
  std::erase_if(wide, [](const auto& entry) { return !looks_like_a_design(*entry.second); });
  if (wide.size() == 1) return *wide.begin()->second;
  fail("cannot tell which module is the {}: give --top with one of {}", source.noun(), names());
}

/// Follows the uses from the top down.
class Search {
 public:
  Search(const Source& source, std::deque<Outline>& outlines)
      : source_(source), outlines_(outlines), given_(outlines.size()) {}

  void follow(const std::string& top) {
    std::deque<std::string> wanted{top};
    std::set<std::string> seen{top};
    for (; !wanted.empty(); wanted.pop_front()) {
      const std::string name = wanted.front();
      const std::vector<const Outline*> homes = homes_of(name);
      if (homes.empty()) undefined.insert(name);
      for (const Outline* home : homes) {
        needed.insert(home);
        for (const Unit& unit : home->units) {
          if (unit.name != name) continue;
          for (const std::string& used : unit.uses) {
            if (seen.insert(used).second) wanted.push_back(used);
          }
        }
      }
    }
  }

  std::set<const Outline*> needed;
  std::set<std::string> undefined;

 private:
  /// A VHDL architecture may have a file of its own, so there can be several.
  std::vector<const Outline*> homes_of(const std::string& name) {
    std::vector<const Outline*> homes;
    const auto look = [&](const auto& is_eligible) {
      for (std::size_t index = 0; index < outlines_.size(); ++index) {
        if (is_eligible(index) && outlines_[index].find(name)) homes.push_back(&outlines_[index]);
      }
      return !homes.empty();
    };
    if (look([&](std::size_t index) {
          return index < given_ || needed.contains(&outlines_[index]);
        })) {
      return homes;
    }
    read_neighbours();
    look([](std::size_t /*index*/) { return true; });
    std::vector<std::string> rivals;
    for (const Outline* home : homes) {
      if (!home->find(name)->ports.empty()) rivals.push_back(home->path);
    }
    if (rivals.size() > 1) {
      fail("the design needs {}, which {} define: name the right file after the design's", name,
           fmt::join(rivals, " and "));
    }
    return homes;
  }

  void read_neighbours() {
    if (std::exchange(has_neighbours_, true)) return;
    std::set<fs::path> folders(source_.include_folders.begin(), source_.include_folders.end());
    folders.insert(fs::path(source_.files[0]).parent_path());
    std::set<fs::path> known;
    for (const Outline& outline : outlines_) known.insert(fs::weakly_canonical(outline.path));
    for (const fs::path& folder : folders) {
      for (Outline& outline : outlines_in(folder, source_.files[0], source_)) {
        if (!known.insert(fs::weakly_canonical(outline.path)).second) continue;
        // A testbench may include the files that it tests, which are then found by themselves.
        std::erase_if(outline.units, std::mem_fn(&Unit::is_included));
        outlines_.push_back(std::move(outline));
      }
    }
  }

  const Source& source_;
  std::deque<Outline>& outlines_;
  std::size_t given_;
  bool has_neighbours_ = false;
};

}  // namespace

const Unit* Outline::find(std::string_view name) const {
  const auto found = std::ranges::find(units, name, &Unit::name);
  return found != units.end() ? &*found : nullptr;
}

Outline outline_of(const fs::path& file, const Source& source) {
  const std::string text = plain_text(read_file(file, kMaxSourceBytes));
  switch (file_kind(file)) {
    case FileKind::vhdl:
      return {file, outline_vhdl(text)};
    case FileKind::blif:
      return {file, outline_blif(text)};
    default:
      return outline_verilog(file, text, source);
  }
}

std::vector<Outline> outlines_in(const fs::path& folder, const fs::path& like,
                                 const Source& source) {
  std::set<fs::path> files;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable)) {
    if (file_kind(entry) == file_kind(like) && entry.is_regular_file(unreadable))
      files.insert(entry);
  }
  std::vector<Outline> outlines;
  for (const fs::path& file : files) {
    try {
      outlines.push_back(outline_of(file, source));
    } catch (const Error&) {
      // Nobody asked for this file. If the design needs it, the front end names what is missing.
    }
  }
  return outlines;
}

Hierarchy find_hierarchy(const Source& source) {
  std::deque<Outline> outlines;
  for (const std::string& file : source.files) {
    Outline outline = outline_of(file, source);
    const auto is_part_of_test = [](const Unit& unit) {
      return unit.is_included || unit.is_testbench();
    };
    // A testbench is never read, so what it includes must come from those files themselves.
    if (std::ranges::all_of(outline.units, is_part_of_test) &&
        std::ranges::any_of(outline.units, &Unit::is_testbench)) {
      std::erase_if(outline.units, std::mem_fn(&Unit::is_included));
    }
    if (std::ranges::find(outlines, outline.path, &Outline::path) == outlines.end()) {
      outlines.push_back(std::move(outline));
    }
  }
  const std::size_t given = outlines.size();
  Hierarchy hierarchy{choose_top(outlines, source)};
  Search search(source, outlines);
  search.follow(hierarchy.top.name);
  hierarchy.undefined = search.undefined;

  std::set<fs::path> included;
  for (const Outline* outline : search.needed) {
    included.insert(outline->included.begin(), outline->included.end());
  }
  std::vector<const Outline*> read;
  for (std::size_t index = 0; index < outlines.size(); ++index) {
    const Outline& outline = outlines[index];
    const bool is_header = index < given &&
                           std::ranges::none_of(outline.units, &Unit::is_testbench) &&
                           (outline.units.empty() || outline.defines_macros);
    if (!is_header && !search.needed.contains(&outline)) continue;
    if (included.contains(fs::weakly_canonical(outline.path))) continue;
    read.push_back(&outline);
    if (index >= given) hierarchy.found.push_back(outline.path);
  }
  // Macros and packages must come before their uses.
  std::ranges::stable_sort(read, {}, [](const Outline* outline) {
    return outline->units.empty()                                   ? 0
           : std::ranges::any_of(outline->units, &Unit::is_package) ? 1
                                                                    : 2;
  });
  for (const Outline* outline : read) hierarchy.files.push_back(outline->path);
  return hierarchy;
}

}  // namespace anymul::cli
