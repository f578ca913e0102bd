// Which of a circuit's ports is which.
#pragma once

#include <string>
#include <vector>

#include "import/outline.hpp"
#include "import/yosys.hpp"

namespace anymul::cli {

struct Tie {
  Port port;
  std::int64_t value = 0;
};

struct Roles {
  Port x;
  Port w;
  Port product;
  std::vector<Tie> ties;
  std::vector<Port> others;  ///< inputs: a clock, or those that the product must not need
};

/// `settings` are those that name no parameter.
Roles assign_roles(std::vector<Port> ports, const Hierarchy& hierarchy,
                   const std::vector<Setting>& settings, const Source& source);

}  // namespace anymul::cli
