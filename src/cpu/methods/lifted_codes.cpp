// An integer multiplier too wide for bytes, as one convolution for each term of its closed form.
// They run in fp64, where one chunk's sums are exact. So does Mitchell's, on the codes themselves.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "cpu/methods/dot_method.hpp"
#include "cpu/methods/methods.hpp"
#include "multiplier/factorize/closed_form.hpp"
#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul::cpu {
namespace {

class LiftedCodes final : public DotMethod {
 public:
  LiftedCodes(const Task& task, std::vector<ClosedFormTerm> terms, const DotKernel& kernel)
      : DotMethod(task, {}, kernel, std::ssize(terms)),
        terms_(std::move(terms)),
        core_(task.multiplier().model().core()),
        kernel_(kernel) {
    constexpr double kCyclesPerFactor = 7;
    const bool copies = terms_.size() == 1 && !terms_[0].x;
    recipe_.weight_format = "closed form";
    recipe_.element = DType::i32;
    recipe_.sum = DType::i64;
    recipe_.lifts_weights = true;
    recipe_.per_input = copies ? 1 : kCyclesPerFactor * static_cast<double>(terms_.size());
    recipe_.per_packed_weight += recipe_.per_input;
  }

  [[nodiscard]] bool is_exact() const {
    // No built-in has a term beyond twice the exact product's range.
    constexpr int kWidestExactProduct = 32;
    const int bits =
        core_.format == OperandFormat::native ? kWidestExactProduct : core_.x_bits + core_.w_bits;
    const long double largest = core_.kind == CoreKind::terms
                                    ? bound_of_sum(unpack_terms(core_))
                                    : std::ldexp(static_cast<double>(terms_.size()), bits + 1);
    return largest * recipe_.panels.chunk_channels * recipe_.panels.taps < 0x1p53;
  }

  [[nodiscard]] Index scratch_bytes(const Tile& tile, const Patch& patch) const override {
    return own_sums_at(patch) + own_sums_bytes(tile);
  }

  void accumulate(const Step& step) const override {
    if (terms_.empty()) return;
    auto* totals = reinterpret_cast<double*>(step.scratch + own_sums_at(step.patch));
    for (Index pass = 0; pass < std::ssize(terms_); ++pass) {
      lift(terms_[pass].x, core_.x_bits, step.patch.data, step.scratch,
           step.patch.positions() * step.patch.pitch);
      DotProducts call = dot_products(step, pass, step.scratch);
      call.sums = totals;
      call.overwrite = pass == 0;
      kernel_.run(call);
    }
    auto* sums = static_cast<std::int64_t*>(step.sums.data);
    const Index count = step.tile.pixels() * step.sums.strides.row;
    for (Index i = 0; i < count; ++i) sums[i] += static_cast<std::int64_t>(totals[i]);
  }

 private:
  void lift(const Factor& factor, int bits, const void* from, void* to, Index count) const {
    if (!factor) {
      std::copy_n(static_cast<const std::int32_t*>(from), count, static_cast<double*>(to));
      return;
    }
    const bool sign_magnitude = core_.format == OperandFormat::sign_magnitude;
    for (Index i = 0; i < count; ++i) {
      const std::int32_t code = static_cast<const std::int32_t*>(from)[i];
      const std::int32_t sign = sign_magnitude ? code >> 31 | 1 : 1;
      static_cast<double*>(to)[i] =
          static_cast<double>(sign * factor(sign * code & ((1 << bits) - 1)));
    }
  }

  void lift_weights(Index pass, const void* from, void* to, Index count) const override {
    lift(terms_[pass].w, core_.w_bits, from, to, count);
  }

  std::vector<ClosedFormTerm> terms_;
  const Core& core_;
  DotKernel kernel_;
};

std::unique_ptr<Method> make_if_exact(const Task& task, std::vector<ClosedFormTerm> terms,
                                      const DotKernel& kernel) {
  auto method = std::make_unique<LiftedCodes>(task, std::move(terms), kernel);
  if (!method->is_exact()) return nullptr;
  return method;
}

}  // namespace

std::unique_ptr<Method> make_lifted_codes(const Task& task) {
  // The exact product is one term, whose factors are the codes.
  auto terms = task.is_exact() ? std::vector<ClosedFormTerm>(1)
                               : closed_form_terms(task.multiplier().model().core());
  return terms ? make_if_exact(task, std::move(*terms), dot_kernels().f64) : nullptr;
}

std::unique_ptr<Method> make_code_logarithms(const Task& task) {
  if (task.multiplier().model().core().kind != CoreKind::mitchell) return nullptr;
  return make_if_exact(task, std::vector<ClosedFormTerm>(1), dot_kernels().f64_logarithms);
}

}  // namespace anymul::cpu
