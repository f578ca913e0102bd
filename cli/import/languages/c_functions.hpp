// Just enough of C to find a model's function.
#pragma once

#include <string>
#include <vector>

#include "import/source.hpp"

namespace anymul::cli {

struct CParameter {
  std::string declaration;
  std::string name;
  const Setting* setting = nullptr;  ///< null for an operand
};

struct CFunction {
  std::string name;
  std::vector<CParameter> parameters;
};

std::vector<std::string> unset_parameters(const CFunction& function);

/// The function that the user names, or the one named like the file, or the only one that no other
/// calls. It has two parameters that are not set.
CFunction find_function(const Source& source);

}  // namespace anymul::cli
