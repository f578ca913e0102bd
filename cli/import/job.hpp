// The import of one design.
#pragma once

#include <string>
#include <vector>

#include "anymul/multiplier.hpp"
#include "import/source.hpp"
#include "multiplier/files/file_kind.hpp"

namespace anymul::cli {

constexpr bool is_circuit(FileKind kind) {
  return kind == FileKind::verilog || kind == FileKind::vhdl || kind == FileKind::blif;
}
constexpr bool is_c_model(FileKind kind) {
  return kind == FileKind::c_source || kind == FileKind::cpp_source;
}

struct Job {
  std::vector<std::string> files;  ///< as the user gave them
  std::string output;
  std::string name;
  std::string bits;
  Source source;  ///< without the files and the widths
  FloatPorts ports;
  CircuitCosts costs;
  std::string liberty;             ///< an absolute path
  std::vector<std::string> codes;  ///< the files for x and for w, or empty names
  double timeout = 120;
  int threads = 1;
  bool swap = false;

  [[nodiscard]] const char* extension() const { return source.is_adder ? ".adder" : ".anymul"; }
};

/// Writes the output. Returns a report in lines.
std::string run_job(Job job);

/// Imports each design in the folder that `job.files` names, into the folder `job.output`. Returns
/// whether all went well.
bool run_folder(const Job& job);

}  // namespace anymul::cli
