#include "anymul/multiply.hpp"
#include "tensors.hpp"

namespace anymul::python {

void bind_multiply(nb::module_& module) {
  module.def("multiply_output", [](nb::handle x, nb::handle w, const Multiplier& multiplier) {
    return multiply_output(borrow(x, "x").view.spec, borrow(w, "w").view.spec, multiplier);
  });
  module.def("multiply", [](nb::handle x, nb::handle w, nb::handle out,
                            const Multiplier& multiplier, std::uintptr_t stream) {
    const Borrowed first = borrow(x, "x");
    const Borrowed second = borrow(w, "w");
    const Borrowed output = borrow(out, "out");
    const nb::gil_scoped_release unlocked;
    multiply(first.view, second.view, output.writable(), multiplier, to_stream(stream));
  });
}

}  // namespace anymul::python
