#include "workloads/ceilings.hpp"

#include "measure/cpu_ceilings.hpp"
#include "multiplier/model.hpp"
#include "problem/details.hpp"

#ifdef ANYMUL_CUDA
#include "measure/cuda/ceilings.hpp"
#include "measure/cuda/probes.hpp"
#endif

namespace anymul::cli {
namespace {

/// The arithmetic that one product of a variant takes, `terms` times over.
struct Work {
  DType dtype = DType::f32;
  bool allows_tf32 = false;
  int terms = 1;
};

bool allows_tf32(Precision precision) {
  return precision == Precision::tf32 || precision == Precision::fast;
}

std::optional<Work> work_of(const Result& result) {
  constexpr int kBf16Bits = 8;
  const Variant& variant = *result.variant;
  const Multiplier& multiplier = variant.options.multiplier;
  if (variant.has_accumulator()) return {};
  if (const auto& lifting = result.lifting) {
    return Work{lifting->dtype, allows_tf32(lifting->precision), result.terms.value_or(1)};
  }
  if (multiplier.format() == OperandFormat::native) {
    const DType dtype = variant.problem(*result.workload).details().task.datapath.x.dtype;
    return Work{is_float(dtype) ? dtype : DType::i8, allows_tf32(variant.options.precision)};
  }
  const int terms = multiplier.terms().value_or(0);
  if (terms == 0) return {};
  if (multiplier.ports()) return Work{DType::bf16, false, terms};
  if (multiplier.format() != OperandFormat::floating) return Work{DType::i8, false, terms};
  const FloatTerms* float_terms = multiplier.model().float_terms();
  const bool narrow = float_terms != nullptr && float_terms->significant_bits <= kBf16Bits;
  return Work{narrow ? DType::bf16 : DType::f32, true, terms};
}

}  // namespace

double Ceilings::measure(const std::string& name, const std::function<double()>& probe) {
  const auto found = measured_.find(name);
  return found != measured_.end() ? found->second : measured_[name] = probe();
}

Standing Ceilings::standing_of(const Result& result) {
  const Variant& variant = *result.variant;
  const std::optional<Work> work = result.workload->multiplies() ? work_of(result) : std::nullopt;

  Standing standing;
  const auto set_bandwidth = [&](const std::function<double()>& probe) {
    standing.bandwidth_share = result.bytes / result.timing.median / measure("bandwidth", probe);
  };
  const auto set_unit = [&](const std::string& unit, const std::function<double()>& probe) {
    standing.unit = unit;
    standing.product_limit = measure(unit, probe) / work->terms;
  };

#ifdef ANYMUL_CUDA
  if (const Device device = variant.device; device.kind == Device::Kind::cuda) {
    set_bandwidth([&] { return gpu::bandwidth_ceiling(device); });
    if (!work) return standing;
    const std::string type(to_string(work->dtype));
    if (variant.options.precision == Precision::ordered) {
      set_unit(type + " CUDA cores", [&] { return gpu::core_ceiling(device, work->dtype); });
      return standing;
    }
    set_unit((work->dtype == DType::f32 ? "TF32" : type) + " tensor cores",
             [&] { return gpu::tensor_ceiling(device, work->dtype); });
    constexpr int kSplitProducts = 3;
    if (work->dtype == DType::f32 && !work->allows_tf32) *standing.product_limit /= kSplitProducts;
    return standing;
  }
#endif

  set_bandwidth(cpu::bandwidth_ceiling);
  if (work) {
    const DType dtype =
        work->dtype == DType::f16 || work->dtype == DType::bf16 ? DType::f32 : work->dtype;
    set_unit(std::string(to_string(dtype)) + " SIMD",
             [&] { return cpu::arithmetic_ceiling(dtype); });
  }
  const Multiplier& multiplier = variant.options.multiplier;
  if (multiplier.format() != OperandFormat::native &&
      (size_of(variant.dtype) == 1 || variant.has_formats()) &&
      !multiplier.model().byte_table().empty()) {
    standing.gather_rate = measure(
        "gather loop, one core", [&] { return cpu::gather_loop_rate(multiplier, variant.codes); });
  }
  return standing;
}

}  // namespace anymul::cli
