#include <nanobind/stl/string.h>

#include <exception>

#include "anymul/device.hpp"
#include "anymul/error.hpp"
#include "bindings.hpp"

namespace {

void raise(PyObject* type, const std::exception& error) {
  // A message may quote a file's name or content, which need not be UTF-8.
  PyErr_Format(type, "%s", error.what());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const anymul::InvalidType& error) {
    raise(PyExc_TypeError, error);
  } catch (const anymul::InvalidArgument& error) {
    raise(PyExc_ValueError, error);
  } catch (const anymul::FileError& error) {
    raise(PyExc_OSError, error);
  } catch (const anymul::OutOfMemory& error) {
    raise(PyExc_MemoryError, error);
  }
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT: the macro's own style
  using namespace anymul;

  // Cached plans and multipliers may outlive the interpreter's last collection.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(translate);

  python::bind_tensors(module);
  python::bind_streams(module);
  python::bind_holds(module);
  python::bind_multiplier(module);
  python::bind_accumulator(module);
  python::bind_operations(module);
  python::bind_multiply(module);
  python::bind_formats(module);
  python::bind_attention(module);
  python::bind_memory(module);
  python::bind_tuning(module);
  python::bind_winograd(module);

  module.attr("version") = ANYMUL_VERSION;
  module.def("cuda_device_count", cuda_device_count,
             "How many GPUs anymul can use: 0 without a driver, a GPU of sm_80 or newer, or CUDA "
             "in this build.");
  module.def("num_threads", num_threads, "How many threads the CPU solvers use.");
  module.def("set_num_threads", set_num_threads, python::WithoutGil());
}
