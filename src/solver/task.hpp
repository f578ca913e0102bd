#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>

#include "accumulator/rule.hpp"
#include "anymul/device.hpp"
#include "arithmetic/datapath.hpp"
#include "arithmetic/epilogue.hpp"
#include "core/geometry.hpp"
#include "multiplier/terms.hpp"

namespace anymul {

/// The addresses and scalars of one call. Packed weights and workspace are 256-byte aligned.
struct Arguments {
  Source x;
  Source w;
  const std::byte* packed_w = nullptr;  ///< what `Kernel::pack_weights` wrote
  Epilogue epilogue;
  std::byte* workspace = nullptr;
  Stream stream;
  std::int64_t first_filter = 0;  ///< of a piece, within the whole task
};

namespace lowering {
struct Encodings;
}

/// The scales and zero points of one operand that a sum meets before the epilogue. A call has their
/// addresses in `Source::scales`.
template <class Strides>
struct GroupScales {
  bool has_scales = false;
  bool has_zero_points = false;
  std::int64_t channels = 0;  ///< to a group
  Strides strides;            ///< `channel` steps to the next group
};

/// A valid problem as solvers see it. No axis is empty, but for the channels, and those only for
/// `Backend::solver_of_empty_sums`.
struct Task {
  Geometry geometry;
  Datapath datapath;
  int x_alignment = 16;
  int w_alignment = 16;
  Epilogue epilogue;                   ///< without addresses and scalars
  GroupScales<ImageStrides> x_groups;  ///< by input position
  GroupScales<FilterStrides> w_groups;
  /// The steps that bring operands with formats into the form that all of the above describes.
  std::shared_ptr<const lowering::Encodings> encodings;

  /// Integer operands whose masked codes, the padding too, are told apart by their low byte.
  bool byte_codes = false;
  double largest_product = 0;         ///< of integers
  bool has_negative_products = true;  ///< false only where an accumulator needs to know
  StepRule steps;                     ///< with `Feature::accumulator`

  bool prepared_weights = false;
  /// Solvers that can work in pieces keep their workspace below this.
  std::size_t workspace_limit = std::numeric_limits<std::size_t>::max();
  /// Whether the planner may cut the task into pieces to keep that limit.
  bool may_be_cut = false;

  /// All that a solver must support to be asked.
  [[nodiscard]] Features features() const;
  [[nodiscard]] bool has(Feature feature) const { return features().has(feature); }
  [[nodiscard]] bool is_integer() const { return datapath.is_integer(); }
  [[nodiscard]] bool is_exact() const { return datapath.is_exact(); }
  [[nodiscard]] const Multiplier& multiplier() const { return datapath.options.multiplier; }
  [[nodiscard]] const Accumulator::Details& accumulator() const {
    return datapath.options.accumulator.details();
  }
  [[nodiscard]] Precision precision() const { return datapath.options.precision; }
  [[nodiscard]] double products() const {
    return static_cast<double>(geometry.groups() * geometry.filters) *
           static_cast<double>(geometry.pixels()) * static_cast<double>(geometry.depth());
  }
  /// Before the epilogue.
  [[nodiscard]] bool sums_fit_int32() const {
    return static_cast<double>(geometry.depth()) * largest_product < 0x1p31;
  }
  /// Of the multiplier, or of the exact product. Null if there are none. For integers only.
  [[nodiscard]] const ByteTerms* byte_terms() const;

  /// Adds the sums of codes that the epilogue's zero points need, for the present geometry.
  void lay_out_code_sums();

  /// Of a call on these tensors. The first form leaves out the epilogue's inputs.
  [[nodiscard]] Arguments arguments(const void* x, const void* w, void* out,
                                    const Scalars& scalars = {}) const;
  [[nodiscard]] Arguments arguments(const Operands& operands, void* out,
                                    const Scalars& scalars) const;
};

}  // namespace anymul
