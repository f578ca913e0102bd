// Getting the products, or the sums, of a circuit or a C model.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "import/setting.hpp"
#include "import/tools.hpp"
#include "io/text.hpp"
#include "multiplier/circuits/netlist.hpp"
#include "multiplier/files/file_kind.hpp"
#include "multiplier/files/stored_table.hpp"

namespace anymul::cli {

struct Source {
  std::vector<std::string> files;  ///< absolute paths; the first is the design itself
  std::string top;                 ///< the module or function, if the user named it
  std::string x_port;
  std::string w_port;
  std::string product_port;
  std::vector<Setting> settings;
  std::vector<std::string> defines;          ///< NAME or NAME=TEXT
  std::vector<std::string> include_folders;  ///< absolute paths
  std::vector<std::string> cell_libraries;   ///< Liberty files, as absolute paths
  std::optional<Widths> widths;
  std::optional<bool> is_signed;
  /// Then x is the running sum, w the product that joins it, and the product their sum.
  bool is_adder = false;
  /// Then the top bit of each operand is always 1.
  bool has_significands = false;

  [[nodiscard]] const char* noun() const { return is_adder ? "adder" : "multiplier"; }
  /// A name as outlines hold it, since VHDL ignores case.
  [[nodiscard]] std::string spelt(const std::string& name) const {
    return file_kind(files[0]) == FileKind::vhdl ? lower_case(name) : name;
  }
  [[nodiscard]] int most_bits() const {
    return is_adder ? kMaxTableBits : has_significands ? kFp32SignificandBits : kMaxIntegerBits;
  }
};

/// A design's results, one operand at a time. Each thread needs its own.
class Lines {
 public:
  Lines() = default;
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  virtual ~Lines() = default;

  // Each writes a value for every bit pattern of the other operand, and may write `kSlotLanes`.
  virtual void row(std::uint32_t x, double* values) = 0;
  virtual void column(std::uint32_t w, double* values) = 0;
};

using LinesFactory = std::function<std::unique_ptr<Lines>()>;

struct Evaluated {
  std::string top;
  std::string operands;            ///< which ports or parameters were taken for x and w, in words
  StoredTable table;               ///< without values if the design is too wide for one
  std::optional<Netlist> netlist;  ///< of a circuit
  LinesFactory lines;              ///< of a wide C model; needs the workbench

  [[nodiscard]] bool is_wide() const {
    return std::max(table.widths.x, table.widths.w) > kMaxTableBits;
  }
};

/// Verilog, VHDL or BLIF, through Yosys.
Evaluated evaluate_circuit(const Source& source, Workbench& workbench);

/// C or C++, through the system's compiler.
Evaluated evaluate_c_model(const Source& source, Workbench& workbench);

}  // namespace anymul::cli
