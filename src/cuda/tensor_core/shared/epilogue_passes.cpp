#include "cuda/tensor_core/shared/epilogue_passes.hpp"

#include <algorithm>

#include "cuda/tensor_core/shared/rows.hpp"

namespace anymul::gpu {
namespace {

/// A larger output leaves through shared memory, which stores whole lines.
constexpr std::int64_t kMostSumsAtOnce = 1 << 21;

bool has_narrow_terms(const Task& task) {
  if (!task.epilogue.filter_offset.present && !task.epilogue.window_sum.present) return true;
  // Without zero points, a product is its error plus that of two differences of bytes.
  constexpr double kLargestExact = 256 * 256;
  const double largest = std::max(task.largest_product, kLargestExact) + kLargestExact +
                         (task.datapath.x.is_signed() ? kLargestExact / 4 : 0);
  return task.byte_codes && static_cast<double>(task.geometry.depth()) * largest < 0x1p31;
}

/// Whether the input, if there is one, has runs of four filters as vectors of `type`.
bool has_vectors(const ChannelInput& input, DType type, const Geometry& geometry) {
  return !input.present ||
         (input.dtype == type && input.strides.channel == 1 &&
          reinterpret_cast<std::uintptr_t>(input.data) % kVectorBytes == 0 &&
          geometry.groups() == geometry.group_sizes[0] && input.strides.group.along[0] % 4 == 0);
}

/// Whether the residual, if there is one, lies as the output does.
bool has_matching_residual(const Epilogue& epilogue, const Geometry& geometry) {
  const ImageInput& residual = epilogue.residual;
  if (!residual.present) return true;
  const ImageStrides& own = residual.strides;
  const ImageStrides& out = epilogue.out_strides;
  bool matches = own.channel == out.channel && (geometry.images == 1 || own.image == out.image) &&
                 (geometry.rows.output == 1 || own.row == out.row) &&
                 (geometry.columns.output == 1 || own.column == out.column);
  for (int axis = 0; axis < kGroupAxes; ++axis) {
    matches &= geometry.group_sizes[axis] == 1 || own.group.along[axis] == out.group.along[axis];
  }
  return matches && is_float(residual.dtype) && residual.dtype != DType::f64 &&
         reinterpret_cast<std::uintptr_t>(residual.data) % kVectorBytes == 0;
}

bool has_quick_steps(const Epilogue& epilogue, const Geometry& geometry) {
  constexpr Features kQuickSteps{Feature::zero_points,
                                 Feature::alpha,
                                 Feature::scale,
                                 Feature::bias,
                                 Feature::residual,
                                 Feature::relu,
                                 Feature::quantized_output,
                                 Feature::format_scales};
  return epilogue.steps.within(kQuickSteps) && !epilogue.stays_integer() &&
         has_vectors(epilogue.scale, DType::f32, geometry) &&
         has_vectors(epilogue.w_scale, DType::f32, geometry) &&
         has_vectors(epilogue.bias, DType::f32, geometry) &&
         has_vectors(epilogue.w_zero_point, DType::i32, geometry) &&
         has_vectors(epilogue.filter_offset, DType::i64, geometry) &&
         has_matching_residual(epilogue, geometry);
}

}  // namespace

Passes passes_for(const Task& task, const Scheme& scheme, const Epilogue& epilogue, int splits) {
  const Geometry& geometry = task.geometry;
  // The first pass runs for every step that is not known to belong to a later one.
  constexpr Features kAddends{Feature::beta, Feature::residual};
  const bool adds = !(epilogue.steps & kAddends).empty();
  Features alterations = kAddends | Features{Feature::smooth_activation};
  alterations.add(Feature::relu, adds);
  const auto size = static_cast<std::int64_t>(size_of(epilogue.out_dtype));
  const std::int64_t run = std::min<std::int64_t>(4 * size, kVectorBytes);
  Passes passes{
      .scales = !epilogue.steps.within(alterations | Features{Feature::quantized_output}) ||
                (is_integer(scheme.math) && !epilogue.stays_integer()),
      .rectifies = epilogue.has(Feature::relu) && !adds,
      .alters = !(epilogue.steps & alterations).empty(),
      .stores_vectors = geometry.filters % 4 == 0 &&
                        has_aligned_channels(geometry, Box::whole(geometry), epilogue.out_strides,
                                             epilogue.out, size, run),
      .has_narrow_terms = has_narrow_terms(task),
      .least_w_code = static_cast<std::int16_t>(scheme.w.has_negative_codes ? -128 : 0)};
  passes.is_quick = is_integer(scheme.math) && passes.stores_vectors && passes.has_narrow_terms &&
                    has_quick_steps(epilogue, geometry);
  passes.stores_at_once =
      epilogue.is_plain() && epilogue.out_dtype == DType::f32 && passes.stores_vectors &&
      splits == 1 && geometry.groups() * geometry.pixels() * geometry.filters <= kMostSumsAtOnce;
  return passes;
}

}  // namespace anymul::gpu
