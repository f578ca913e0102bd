// What the bindings of calls share: tensors that are held while one lasts, and its workspace.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "anymul/quantize.hpp"
#include "holds.hpp"
#include "tensors.hpp"

namespace anymul::python {

class HeldTensors {
 public:
  ConstTensorView hold(nb::handle source, const char* name) {
    Borrowed borrowed = borrow(source, name);
    owners_.push_back(std::move(borrowed.owner));
    return std::move(borrowed.view);
  }

  std::optional<ConstTensorView> hold_optional(nb::handle source, const char* name) {
    return source.is_none() ? std::nullopt : std::optional(hold(source, name));
  }

  /// `source` is None, or the three members with None for those left out.
  ScaleSet<ConstTensorView> hold_scales(nb::handle source) {
    if (source.is_none()) return {};
    return {hold_optional(source[0], "scales"), hold_optional(source[1], "zero_points"),
            hold_optional(source[2], "tensor_scale")};
  }

 private:
  std::vector<nb::ndarray<nb::ro>> owners_;
};

/// The caller's tensor, or else one from the memory pool.
class Workspace {
 public:
  explicit Workspace(nb::handle given)
      : given_(given.is_none() ? Borrowed{} : borrow(given, "workspace")) {}

  /// Needs no GIL.
  std::span<std::byte> take(std::size_t bytes, Device device, Stream stream) {
    if (given_.owner.is_valid()) return {static_cast<std::byte*>(given_.writable().data), bytes};
    if (bytes == 0) return {};
    pooled_ = pooled_tensor(
        TensorSpec::dense(DType::u8, {static_cast<std::int64_t>(bytes)}, device), stream);
    return {static_cast<std::byte*>(pooled_.data), bytes};
  }

 private:
  Borrowed given_;
  Tensor pooled_;
};

/// The pool's limit holds for a workspace from another allocator too.
std::optional<std::size_t> within_pool_limit(std::optional<std::size_t> limit, Device device);

}  // namespace anymul::python
