#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

#include "anymul/tensor.hpp"
#include "bindings.hpp"

namespace anymul::python {

/// A view of a Python object's memory, which stays alive as long as this does.
struct Borrowed {
  nb::ndarray<nb::ro> owner;
  ConstTensorView view;
  bool forbids_writing = false;  ///< as a versioned capsule can say

  /// The package makes sure that what it gives as an output may be written.
  [[nodiscard]] TensorView writable() const {
    return {const_cast<void*>(view.data), view.spec};  // NOLINT(*-const-cast)
  }
};

/// `source` is a NumPy array, a DLPack capsule or object, or a `Borrowed`. Errors call it `name`.
Borrowed borrow(nb::handle source, const char* name);

inline Stream to_stream(std::uintptr_t handle) {
  return {reinterpret_cast<void*>(handle)};  // NOLINT(*-reinterpret-cast, *-no-int-to-ptr)
}

}  // namespace anymul::python
