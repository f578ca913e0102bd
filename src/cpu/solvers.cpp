#include "cpu/solvers.hpp"

#include <initializer_list>
#include <map>
#include <utility>

#include "cpu/methods/methods.hpp"
#include "cpu/methods/product_function.hpp"
#include "cpu/tiled/driver.hpp"
#include "lowering/winograd/tiling.hpp"
#include "multiplier/model.hpp"

namespace anymul::cpu {
namespace {

bool holds_sums(const Task& task, const Method& method) {
  return method.recipe().sum != DType::i32 || chunk_fits_int32(task, method.recipe().panels);
}

/// The methods that solvers choose among. The first setting of a configuration is one of these,
/// so tuning files hold the numbers.
enum Variant {
  kPerProduct = 0,
  kExpandedRows = 1,
  kPermutedHalves = 2,
  kDotProducts = 3,
  kPermutedQuarters = 4,
  kLogarithms = 5,
  kDigits = 6,
};

std::string describe_variant(const Config& config) {
  static const std::map<int, std::string> names{{kPerProduct, "per-product"},
                                                {kExpandedRows, "expanded-rows"},
                                                {kPermutedHalves, "permuted-halves"},
                                                {kDotProducts, "dot-products"},
                                                {kPermutedQuarters, "permuted-quarters"},
                                                {kLogarithms, "logarithms"},
                                                {kDigits, "digits"}};
  return "method=" + names.at(config[0]) + " " + describe_tiling(config);
}

/// Null if the multiplier does not separate.
std::unique_ptr<Method> make_dot_method(const Task& task, InputStride input_stride) {
  if (!task.is_integer()) {
    if (task.is_exact()) return make_exact_floats(task, input_stride);
    return task.multiplier().model().float_terms() != nullptr
               ? make_lifted_floats(task, input_stride)
               : nullptr;
  }
  if (input_stride) return nullptr;
  if (task.byte_codes && task.byte_terms() != nullptr) return make_lifted_bytes(task);
  return make_lifted_codes(task);
}

/// Null if the variant does not apply.
std::unique_ptr<Method> make_method(int variant, const Task& task, InputStride input_stride = {}) {
  if (variant == kPerProduct) return make_per_product(task, input_stride);
  if (task.has(Feature::ordered_sums)) return nullptr;
  if (variant == kDotProducts) return make_dot_method(task, input_stride);
  if (variant == kDigits) {
    return task.has(Feature::wide_codes) ? make_lifted_digits(task) : nullptr;
  }
  if (variant == kLogarithms) {
    if (!task.is_integer()) return make_float_logarithms(task, input_stride);
    return input_stride ? nullptr : make_code_logarithms(task);
  }
  if (task.is_exact() || !task.byte_codes) return nullptr;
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
  if (make_dot_method(task, {}) == nullptr) {
    return decline("the multiplier does not separate into exact terms");
  }
  return offer_variants({kDotProducts}, task, device);
}

/// Codes too wide for `gemm` are lifted, even under the exact multiplier.
Offer offer_lifted(const Task& task, const DeviceInfo& device) {
  if (task.is_exact() && task.byte_codes) return decline("the multiplier is exact");
  if (make_method(kDigits, task) == nullptr) return offer_dot_products(task, device);
  return offer_variants({kDotProducts, kDigits}, task, device);
}

Offer offer_logarithmic(const Task& task, const DeviceInfo& device) {
  if (make_method(kLogarithms, task) == nullptr) {
    return decline("the multiplier does not add logarithms");
  }
  return offer_variants({kLogarithms}, task, device);
}

Offer offer_lookup(const Task& task, const DeviceInfo& device) {
  if (!task.byte_codes && ProductFunction(task).kind() != ProductKind::table)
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
  for_each_image_strides([&](ImageStrides& strides) { exchange(strides.group, strides.channel); },
                         epilogue);
  for_each_channel_input(
      [&](ChannelInput& input) { exchange(input.strides.group, input.strides.channel); }, epilogue);
  return task;
}

/// Groups too thin to fill a vector each take one lane of it.
Offer offer_direct(const Task& task, const DeviceInfo& device) {
  constexpr Index kMostChannels = 16;
  const Geometry& geometry = task.geometry;
  if (geometry.channels > kMostChannels) return decline("it takes at most 16 channels per group");
  if (geometry.group_sizes[0] == 1) return offer_per_product(task, device);
  if (task.epilogue.x_scale.strides.group.along[0] != 0 ||
      task.epilogue.x_zero_point.strides.group.along[0] != 0) {
    return decline("the groups in one vector must share x's scales");
  }
  return offer_variants(
      {kPerProduct, kPermutedHalves, kPermutedQuarters, kDotProducts, kLogarithms},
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
  if (std::string obstacle = winograd::obstacle(task.geometry); !obstacle.empty())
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

/// What the driver does for every method, as it reads operands and finishes sums.
constexpr Features kDriverFeatures =
    kEpilogueSteps | Features{Feature::float64, Feature::quantized_operands, Feature::wide_sums};
constexpr Features kAnyProductInOrder =
    kDriverFeatures | kEveryProduct | Features{Feature::wide_codes, Feature::ordered_sums};

constexpr Solver kSolvers[] = {
    {"gemm", kDriverFeatures | Features{Feature::exact_floats, Feature::exact_integers},
     offer_dot_products, build_variant, describe_variant},
    {"lifted",
     kDriverFeatures | Features{Feature::approximate_floats, Feature::approximate_integers,
                                Feature::exact_integers, Feature::wide_codes},
     offer_lifted, build_variant, describe_variant},
    {"logarithmic",
     kDriverFeatures |
         Features{Feature::approximate_floats, Feature::approximate_integers, Feature::wide_codes},
     offer_logarithmic, build_variant, describe_variant},
    {"lookup",
     kDriverFeatures | Features{Feature::approximate_floats, Feature::approximate_integers,
                                Feature::wide_codes, Feature::ordered_sums},
     offer_lookup, build_variant, describe_variant},
    {"direct", kAnyProductInOrder, offer_direct, build_direct, describe_variant},
    {"per-product", kAnyProductInOrder | Features{Feature::float_ports}, offer_per_product,
     build_variant, describe_variant},
    {"winograd", winograd::kSupported, offer_winograd<4>, build_winograd<4>, describe_tiling},
    {"winograd-2x2", winograd::kSupported, offer_winograd<2>, build_winograd<2>, describe_tiling},
};

}  // namespace

std::span<const Solver> solvers() { return kSolvers; }

}  // namespace anymul::cpu
