// Tensors in and out of Python, through DLPack.
#include "tensors.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "anymul/error.hpp"
#include "api/streams.hpp"
#include "holds.hpp"

namespace anymul::python {
namespace {

constexpr nb::dlpack::dtype half(nb::dlpack::dtype_code code) {
  return {.code = static_cast<std::uint8_t>(code), .bits = 16, .lanes = 1};
}

using TypePair = std::pair<DType, nb::dlpack::dtype>;
constexpr std::array types{
    TypePair{DType::f32, nb::dtype<float>()},
    TypePair{DType::f16, half(nb::dlpack::dtype_code::Float)},
    TypePair{DType::bf16, half(nb::dlpack::dtype_code::Bfloat)},
    TypePair{DType::f64, nb::dtype<double>()},
    TypePair{DType::u8, nb::dtype<std::uint8_t>()},
    TypePair{DType::i8, nb::dtype<std::int8_t>()},
    TypePair{DType::u16, nb::dtype<std::uint16_t>()},
    TypePair{DType::i16, nb::dtype<std::int16_t>()},
    TypePair{DType::i32, nb::dtype<std::int32_t>()},
    TypePair{DType::i64, nb::dtype<std::int64_t>()},
};

[[noreturn]] void refuse_type(const char* name) {
  std::string expected;
  for (const auto& type : types) expected.append(" ").append(to_string(type.first));
  throw InvalidType(std::string(name) + " must be a tensor of one of the types" + expected);
}

Device device_of(const nb::ndarray<nb::ro>& array, const char* name) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(array.device_id());
    default:
      throw InvalidArgument(std::string(name) + " is on DLPack device type " +
                            std::to_string(array.device_type()) + ", expected the CPU or CUDA");
  }
}

/// A dense tensor whose axes lie in memory in the same order as `spec`'s.
TensorSpec dense_like(TensorSpec spec) {
  std::vector<std::size_t> axes(spec.shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {},
                           [&](std::size_t axis) { return std::abs(spec.strides[axis]); });
  std::int64_t stride = 1;
  for (const std::size_t axis : axes) {
    spec.strides[axis] = stride;
    stride *= std::max<std::int64_t>(spec.shape[axis], 1);
  }
  return spec;
}

/// An object with `__dlpack__` that shares the memory of `tensor`, which `owner` keeps alive.
nb::ndarray<nb::array_api> share(const Tensor& tensor, nb::handle owner) {
  const TensorSpec& spec = tensor.spec;
  const std::vector<std::size_t> shape(spec.shape.begin(), spec.shape.end());
  const bool on_cpu = spec.device == Device::cpu();
  return {tensor.data,
          shape.size(),
          shape.data(),
          owner,
          spec.strides.data(),
          std::ranges::find(types, spec.dtype, &TypePair::first)->second,
          on_cpu ? nb::device::cpu::value : nb::device::cuda::value,
          spec.device.index};
}

/// Whether `source` is a versioned capsule whose tensor is read-only, or a copy that writing to
/// would not reach its producer.
bool forbids_writing(nb::handle source) {
  struct Header {  // of DLManagedTensorVersioned
    std::array<std::uint32_t, 2> version;
    void* manager;
    void* deleter;
    std::uint64_t flags;
  };
  constexpr std::uint64_t read_only = 1;
  constexpr std::uint64_t is_copied = 2;
  constexpr const char* name = "dltensor_versioned";
  if (PyCapsule_IsValid(source.ptr(), name) == 0) return false;
  const auto* header = static_cast<const Header*>(PyCapsule_GetPointer(source.ptr(), name));
  return (header->flags & (read_only | is_copied)) != 0;
}

bool is_writable(nb::handle source) {
  if (nb::isinstance<Borrowed>(source)) return !nb::cast<const Borrowed&>(source).forbids_writing;
  nb::ndarray<> array;
  return nb::try_cast(source, array, false);
}

}  // namespace

Borrowed borrow(nb::handle source, const char* name) {
  if (nb::isinstance<Borrowed>(source)) return nb::cast<const Borrowed&>(source);
  Borrowed result{.forbids_writing = forbids_writing(source)};
  if (!nb::try_cast(source, result.owner, false)) refuse_type(name);
  const auto& array = result.owner;
  const bool is_mask = array.dtype() == nb::dtype<bool>() && std::string_view(name) == "mask";
  const auto* type = std::ranges::find(types, is_mask ? nb::dtype<std::uint8_t>() : array.dtype(),
                                       &TypePair::second);
  if (type == types.end()) refuse_type(name);
  result.view = {array.data(),
                 {.dtype = type->first,
                  .shape = Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                  .strides = Shape(array.stride_ptr(), array.stride_ptr() + array.ndim()),
                  .device = device_of(array, name)}};
  return result;
}

void bind_tensors(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec")
      .def_prop_ro("dtype", [](const TensorSpec& spec) { return to_string(spec.dtype); })
      .def_ro("shape", &TensorSpec::shape)
      .def_ro("strides", &TensorSpec::strides)
      .def_prop_ro("device", [](const TensorSpec& spec) { return to_string(spec.device); })
      .def("with_dtype", [](TensorSpec spec, std::string_view dtype) {
        spec.dtype = parse_dtype(dtype);
        return spec;
      });

  nb::class_<Tensor>(module, "Tensor")
      .def("__init__",
           [](Tensor* self, const TensorSpec& spec, std::uintptr_t stream) {
             new (self) Tensor(pooled_tensor(spec, to_stream(stream)));
           })
      .def("share", share)
      .def("share_with_all_streams", share_with_all_streams);

  nb::class_<Borrowed>(module, "Borrowed")
      .def("__init__", [](Borrowed* self, nb::handle source, const char* name) {
        new (self) Borrowed(borrow(source, name));
      });

  module.def("dense_like", [](nb::handle x) { return dense_like(borrow(x, "x").view.spec); });
  module.def("is_writable", is_writable);
}

}  // namespace anymul::python
