#include "cpu/solvers.hpp"

#include <initializer_list>
#include <utility>

#include "cpu/methods/methods.hpp"
#include "cpu/methods/product_function.hpp"
#include "cpu/tiled/driver.hpp"
#include "lowering/winograd/tiling.hpp"
#include "multiplier/model.hpp"

namespace anymul::cpu {
namespace {

bool needs_order(const Task& task) {
  return task.precision == Precision::ordered && !task.is_integer();
}

bool is_exact(const Task& task) { return task.multiplier.format() == OperandFormat::native; }

bool holds_sums(const Task& task, const Method& method) {
  return method.recipe().sum != DType::i32 || chunk_fits_int32(task, method.recipe().panels);
}

/// The methods that solvers choose among. The first setting of a configuration is one of these.
enum Variant { kPerProduct, kExpandedRows, kPermutedHalves, kDotProducts, kPermutedQuarters };

/// Null if the multiplier does not separate.
std::unique_ptr<Method> make_dot_method(const Task& task, InputStride input_stride) {
  if (!task.is_integer()) {
    if (is_exact(task)) return make_exact_floats(task, input_stride);
    return task.multiplier.model().float_terms() != nullptr ? make_lifted_floats(task, input_stride)
                                                            : nullptr;
  }
  if (input_stride) return nullptr;
  if (task.byte_terms() != nullptr) return make_lifted_bytes(task);
  return is_exact(task) ? nullptr : make_lifted_codes(task);
}

/// Null if the variant does not apply.
std::unique_ptr<Method> make_method(int variant, const Task& task, InputStride input_stride = {}) {
  if (variant == kPerProduct) return make_per_product(task, input_stride);
  if (variant == kDotProducts)
    return needs_order(task) ? nullptr : make_dot_method(task, input_stride);
  if (is_exact(task) || !task.byte_codes) return nullptr;
  if (variant == kExpandedRows) return input_stride ? nullptr : make_expanded_rows(task);
  return make_permuted_rows(task, input_stride, variant == kPermutedQuarters);
}

Offer offer_variants(std::initializer_list<Variant> variants, const Task& task,
                     const DeviceInfo& device, InputStride input_stride = {}) {
  Offer offer = decline("one channel's sum may overflow int32");
  for (const Variant variant : variants) {
    const std::unique_ptr<Method> method = make_method(variant, task, input_stride);
    if (method == nullptr || !holds_sums(task, *method)) continue;
    add_candidates(offer, task, device, *method, variant);
  }
  return offer;
}

std::unique_ptr<Kernel> build_variant(const Task& task, const DeviceInfo& /*device*/,
                                      const Config& config) {
  return make_kernel(task, make_method(config[0], task), config);
}

Offer offer_dot_products(const Task& task, const DeviceInfo& device) {
  if (needs_order(task)) return decline("it does not add floats in (c, r, s) order");
  if (make_dot_method(task, {}) == nullptr) {
    return decline(is_exact(task) ? "the codes do not fit a byte"
                                  : "the multiplier does not separate into exact terms");
  }
  return offer_variants({kDotProducts}, task, device);
}

Offer offer_gemm(const Task& task, const DeviceInfo& device) {
  return is_exact(task) ? offer_dot_products(task, device) : decline("the multiplier is not exact");
}

Offer offer_lifted(const Task& task, const DeviceInfo& device) {
  return is_exact(task) ? decline("the multiplier is exact") : offer_dot_products(task, device);
}

Offer offer_lookup(const Task& task, const DeviceInfo& device) {
  const bool is_byte_table = !is_exact(task) && task.byte_codes;
  if (!is_byte_table && ProductFunction(task).kind() != ProductKind::table)
    return decline("the multiplier is not run as a table");
  return offer_variants({kPerProduct, kExpandedRows, kPermutedHalves, kPermutedQuarters}, task,
                        device);
}

Offer offer_per_product(const Task& task, const DeviceInfo& device) {
  return offer_variants({kPerProduct}, task, device);
}

/// `task` with its groups as the filters, and its filters as the groups.
Task across_groups(Task task) {
  const auto exchange = [](GroupStrides& group, Index& filter) {
    std::swap(group.along[0], filter);
  };
  Geometry& geometry = task.geometry;
  Epilogue& epilogue = task.epilogue;
  std::swap(geometry.group_sizes[0], geometry.filters);
  geometry.x.group.along[0] = 0;
  exchange(geometry.w.group, geometry.w.filter);
  for (ImageStrides* strides :
       {&epilogue.out_strides, &epilogue.residual.strides, &epilogue.window_sum.strides}) {
    exchange(strides->group, strides->channel);
  }
  for (ChannelInput* input :
       {&epilogue.scale, &epilogue.bias, &epilogue.filter_offset, &epilogue.w_zero_point}) {
    exchange(input->strides.group, input->strides.channel);
  }
  return task;
}

/// Groups too thin to fill a vector each take one lane of it.
Offer offer_direct(const Task& task, const DeviceInfo& device) {
  constexpr Index kMostChannels = 16;
  const Geometry& geometry = task.geometry;
  if (geometry.channels > kMostChannels) return decline("it takes at most 16 channels per group");
  if (geometry.group_sizes[0] == 1) return offer_per_product(task, device);
  return offer_variants({kPerProduct, kPermutedHalves, kPermutedQuarters, kDotProducts},
                        across_groups(task), device, geometry.x.group.along[0]);
}

std::unique_ptr<Kernel> build_direct(const Task& task, const DeviceInfo& device,
                                     const Config& config) {
  if (task.geometry.group_sizes[0] == 1) return build_variant(task, device, config);
  const Task exchanged = across_groups(task);
  return make_kernel(exchanged, make_method(config[0], exchanged, task.geometry.x.group.along[0]),
                     config);
}

template <int Side>
Offer offer_winograd(const Task& task, const DeviceInfo& device) {
  if (std::string obstacle = winograd::obstacle(task); !obstacle.empty())
    return decline(std::move(obstacle));
  Offer offer;
  add_candidates(offer, task, device, *make_winograd(task, Side));
  offer.only_by_name = winograd::only_by_name(task);
  return offer;
}

template <int Side>
std::unique_ptr<Kernel> build_winograd(const Task& task, const DeviceInfo& /*device*/,
                                       const Config& config) {
  return make_kernel(task, make_winograd(task, Side), config);
}

constexpr Solver kSolvers[] = {
    {"gemm", offer_gemm, build_variant},
    {"lifted", offer_lifted, build_variant},
    {"lookup", offer_lookup, build_variant},
    {"direct", offer_direct, build_direct},
    {"per-product", offer_per_product, build_variant},
    {"winograd", offer_winograd<4>, build_winograd<4>},
    {"winograd-2x2", offer_winograd<2>, build_winograd<2>},
};

}  // namespace

std::span<const Solver> solvers() { return kSolvers; }

}  // namespace anymul::cpu
