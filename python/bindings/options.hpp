// Python's keywords as `Options`, through the library's table of them.
#pragma once

#include "anymul/options.hpp"
#include "anymul/tensor.hpp"
#include "bindings.hpp"

namespace anymul::python {

/// For each option's name, the kind of value that the package must check it for.
nb::dict option_kinds();

/// From checked values by name.
Options to_options(const nb::dict& values);

/// From the package's `Window`, whose padding may be "same".
Window to_window(nb::handle window, const Shape& x, const Shape& w);

}  // namespace anymul::python
