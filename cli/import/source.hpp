// Getting the products, or the sums, of a circuit or a C model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/tools.hpp"
#include "multiplier/files/stored_table.hpp"

namespace anymul::cli {

struct Source {
  std::vector<std::string> files;  ///< absolute paths; the first is the design itself
  std::string top;                 ///< the module or function, if the user named it
  std::string x_port;
  std::string w_port;
  std::string product_port;
  std::optional<Widths> widths;
  std::optional<bool> is_signed;
  /// Then x is the running sum, w the product that joins it, and the product their sum.
  bool is_adder = false;

  [[nodiscard]] const char* noun() const { return is_adder ? "adder" : "multiplier"; }
};

struct Evaluated {
  std::string top;
  std::string operands;  ///< which ports or parameters were taken for x and w, in words
  StoredTable table;
};

/// Verilog or BLIF, through Yosys.
Evaluated evaluate_circuit(const Source& source, const Workbench& workbench);

/// C or C++, through the system's compiler.
Evaluated evaluate_c_model(const Source& source, const Workbench& workbench);

}  // namespace anymul::cli
