#pragma once

#include <string>
#include <string_view>

#include "anymul/format.hpp"
#include "anymul/multiplier.hpp"
#include "arithmetic/scaling.hpp"

namespace anymul {

struct Format::Details {
  std::string name;
  ElementFormat element;
  Scaling scaling;
  bool is_static = false;  ///< the scale comes from calibration, and is given with each call
};

/// Throws unless `multiplier` takes these elements, as x and as w. The names are for the message.
ANYMUL_EXPORT void check_elements(std::string_view operation, const Multiplier& multiplier,
                                  const ElementFormat& x, const ElementFormat& w,
                                  std::string_view x_name = "x", std::string_view w_name = "w");

}  // namespace anymul
