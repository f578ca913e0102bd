// An integer multiplier too wide for a byte table, as one convolution for each pair of digits.
#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/methods/dot_method.hpp"
#include "cpu/methods/methods.hpp"

namespace anymul::cpu {
namespace {

template <class To, class Factor>
void look_up(const std::vector<Factor>& factors, const std::int32_t* codes, To* to, Index count,
             const auto& convert) {
  const Factor* const table = factors.data();
  const std::size_t mask = factors.size() - 1;
#pragma GCC unroll 8
  for (Index i = 0; i < count; ++i) to[i] = static_cast<To>(convert(table[codes[i] & mask]));
}

class LiftedDigits final : public DotMethod {
 public:
  LiftedDigits(const Task& task, const ByteTerms& terms, const DotKernels& kernels)
      : DotMethod(task, {}, kernels.signed_w, std::ssize(terms.terms)),
        terms_(terms),
        kernels_(kernels) {
    constexpr double kCyclesPerFactor = 1.5;
    recipe_.weight_format = "digits";
    recipe_.element = DType::i32;
    recipe_.sum = DType::i64;
    recipe_.lifts_weights = true;
    recipe_.per_input = kCyclesPerFactor * static_cast<double>(terms.terms.size());
    recipe_.per_packed_weight += 1 + recipe_.per_input;
    recipe_.per_sum += 2;
  }

  /// How many passes of one chunk fit int32 together.
  [[nodiscard]] Index passes_in_int32() const {
    constexpr Index kLargestProduct = Index{255} * 128;
    return std::numeric_limits<std::int32_t>::max() /
           (kLargestProduct * recipe_.panels.chunk_channels * recipe_.panels.taps);
  }

  [[nodiscard]] Index scratch_bytes(const Tile& tile, const Patch& patch) const override {
    return own_sums_at(patch) + own_sums_bytes(tile);
  }

  void prepare() override {
    w_only_.assign(terms_.w_only.begin(), terms_.w_only.end());
    for (const ByteTerm& term : terms_.terms) {
      for (std::size_t code = 0; code < w_only_.size(); ++code) {
        w_only_[code] -= static_cast<std::uint64_t>(x_offset(term) * w_value(term, term.w[code]))
                         << term.shift;
      }
    }
  }

  void accumulate(const Step& step) const override {
    auto* const sums = static_cast<std::uint64_t*>(step.sums.data);
    auto* const parts = reinterpret_cast<std::int32_t*>(step.scratch + own_sums_at(step.patch));
    const Index pitch = step.sums.strides.row;
    const Index count = step.tile.pixels() * pitch;
    const Index passes = recipe_.panels.passes;
    for (Index pass = 0, held = 0; pass < passes; ++pass) {
      const ByteTerm& term = terms_.terms[pass];
      lift(term.x, step.patch.data, step.scratch, step.patch.positions() * step.patch.pitch,
           [offset = x_offset(term)](std::int8_t factor) { return factor + offset; });
      DotProducts call = dot_products(step, pass, step.scratch);
      call.sums = parts;
      call.overwrite = held++ == 0;
      (term.w_is_signed ? kernels_.signed_w : kernels_.unsigned_w).run(call);
      const int shift = term.shift;
      if (pass + 1 < passes && terms_.terms[pass + 1].shift == shift && held < passes_in_int32()) {
        continue;
      }
      for (Index i = 0; i < count; ++i) sums[i] += static_cast<std::uint64_t>(parts[i]) << shift;
      held = 0;
    }
    for (Index first = 0; first < count; first += pitch) {
      for (Index filter = 0; filter < pitch; ++filter) sums[first + filter] += step.notes()[filter];
    }
  }

 private:
  [[nodiscard]] bool in_bytes() const { return recipe_.panels.word_channels == 4; }
  /// Byte dot products take one unsigned operand, so x moves up by 128 where w is signed.
  [[nodiscard]] int x_offset(const ByteTerm& term) const {
    return in_bytes() && term.w_is_signed ? 128 : 0;
  }
  static int w_value(const ByteTerm& term, std::uint8_t factor) {
    return term.w_is_signed ? static_cast<std::int8_t>(factor) : factor;
  }

  void lift(const auto& factors, const void* from, void* to, Index count,
            const auto& convert) const {
    const auto* codes = static_cast<const std::int32_t*>(from);
    if (in_bytes()) {
      look_up(factors, codes, static_cast<std::uint8_t*>(to), count, convert);
    } else {
      look_up(factors, codes, static_cast<std::int16_t*>(to), count, convert);
    }
  }

  void lift_weights(Index pass, const void* from, void* to, Index count) const override {
    const ByteTerm& term = terms_.terms[pass];
    lift(term.w, from, to, count, [&](std::uint8_t factor) { return w_value(term, factor); });
  }

  /// What a filter adds to its sums whatever x is.
  [[nodiscard]] std::uint64_t note(const void* weights, Index count) const override {
    std::uint64_t sum = 0;
    for (Index i = 0; i < count; ++i) {
      sum += w_only_[static_cast<const std::int32_t*>(weights)[i] & (w_only_.size() - 1)];
    }
    return sum;
  }

  const ByteTerms& terms_;
  DotKernels kernels_;
  std::vector<std::uint64_t> w_only_;
};

}  // namespace

std::unique_ptr<Method> make_lifted_digits(const Task& task) {
  const ByteTerms* terms = task.byte_terms();
  if (terms == nullptr) return nullptr;
  auto method = std::make_unique<LiftedDigits>(task, *terms, dot_kernels());
  if (method->passes_in_int32() == 0) return nullptr;
  return method;
}

}  // namespace anymul::cpu
