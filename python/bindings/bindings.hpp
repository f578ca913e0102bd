#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace anymul::python {

namespace nb = nanobind;

/// Lets other Python threads run during a call.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Paths, and the names that come from them, need not be UTF-8. So they cross as bytes.
inline std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void bind_tensors(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_holds(nb::module_& module);
void bind_multiplier(nb::module_& module);
void bind_accumulator(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_multiply(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_winograd(nb::module_& module);

}  // namespace anymul::python
