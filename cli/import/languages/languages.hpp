// What is particular to each language of circuits.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "import/outline.hpp"

namespace anymul::cli {

/// Follows its includes.
Outline outline_verilog(const std::filesystem::path& file, std::string_view text,
                        const Source& source);
std::vector<Unit> outline_vhdl(std::string_view text);
std::vector<Unit> outline_blif(std::string_view text);

struct Design {
  const Source& source;
  const Hierarchy& hierarchy;
  std::vector<Setting> parameters;
};

// Each gives the Yosys commands that load a design and choose its top module.

/// The ways to try, the best first.
std::vector<std::string> verilog_readers(const Design& design, Workbench& workbench);
std::string vhdl_reader(const Design& design, Workbench& workbench);
std::string blif_reader(const Design& design, Workbench& workbench);

/// Commands that load the library cells that the design uses and does not define.
std::string cell_reader(const Design& design, Workbench& workbench);

/// The output of `ghdl synth --out=dump` as Verilog, whose first module is `anymul_top`.
std::string verilog_from_ghdl(std::string_view dump);

}  // namespace anymul::cli
