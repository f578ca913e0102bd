#include "api/streams.hpp"

#include <cstdint>

#include "tensors.hpp"

namespace anymul::python {

void bind_streams(nb::module_& module) {
  module.def("is_eager", [](Device device, std::uintptr_t stream) {
    return is_eager(device, to_stream(stream));
  });
  module.def(
      "order_streams",
      [](Device device, std::uintptr_t first, std::uintptr_t second) {
        order_streams(device, to_stream(first), to_stream(second));
      },
      WithoutGil());
  module.def(
      "synchronize",
      [](Device device, std::uintptr_t stream) { synchronize(device, to_stream(stream)); },
      WithoutGil());
}

}  // namespace anymul::python
