// A byte multiplier as one exact integer convolution for each of its terms.
#include <array>
#include <vector>

#include "cpu/methods/dot_method.hpp"
#include "cpu/methods/methods.hpp"
#include "cpu/simd/lifting.hpp"

namespace anymul::cpu {
namespace {

class LiftedBytes final : public DotMethod {
 public:
  LiftedBytes(const Task& task, const ByteTerms& terms, const DotKernels& kernels)
      : DotMethod(task, {}, kernels.signed_w, std::ssize(terms.terms)),
        terms_(terms),
        kernels_(kernels),
        lifting_(lifting_kernels()) {
    recipe_.weight_format = "terms";
    recipe_.element = DType::u8;
    recipe_.lifts_weights = true;
    recipe_.per_input = static_cast<double>(terms.terms.size()) * lifting_.cycles_per_byte;
    recipe_.per_packed_weight += 1 + recipe_.per_input;
  }

  [[nodiscard]] Index scratch_bytes(const Tile& /*tile*/, const Patch& patch) const override {
    return lifted_bytes(patch);
  }

  void prepare() override {
    for (int code = 0; code < kByteCodes; ++code) {
      w_only_[code] = static_cast<std::uint32_t>(terms_.w_only[code]);
    }
    for (const ByteTerm& term : terms_.terms) {
      // Byte dot products take one unsigned operand, so x moves up by 128 where w is signed.
      const int x_offset = in_bytes() && term.w_is_signed ? 128 : 0;
      Factors& factors = factors_.emplace_back();
      for (int code = 0; code < kByteCodes; ++code) {
        const int w = term.w_is_signed ? static_cast<std::int8_t>(term.w[code]) : term.w[code];
        set(factors.x, code, term.x[code] + x_offset);
        set(factors.w, code, w);
        w_only_[code] -= static_cast<std::uint32_t>(std::int64_t{x_offset} * w << term.shift);
      }
    }
  }

  void accumulate(const Step& step) const override {
    const auto* codes = reinterpret_cast<const std::uint8_t*>(step.patch.data);
    for (Index pass = 0; pass < recipe_.panels.passes; ++pass) {
      const ByteTerm& term = terms_.terms[pass];
      if (term.shift >= 32) continue;  // It adds nothing to sums that wrap.
      lifting_.bytes(factors_[pass].x.data(), codes, step.scratch,
                     step.patch.positions() * step.patch.pitch);
      DotProducts call = dot_products(step, pass, step.scratch);
      call.shift = term.shift;
      (term.w_is_signed ? kernels_.signed_w : kernels_.unsigned_w).run(call);
    }

    const std::uint64_t* offsets = step.notes();
    const Index pitch = step.sums.strides.row;
    auto* sums = static_cast<std::uint32_t*>(step.sums.data);
    for (Index pixel = step.tile.pixels(); pixel > 0; --pixel, sums += pitch) {
      for (Index filter = 0; filter < pitch; ++filter)
        sums[filter] += static_cast<std::uint32_t>(offsets[filter]);
    }
  }

 private:
  using Table = std::array<std::int16_t, kByteCodes>;
  struct Factors {
    Table x;
    Table w;
  };

  [[nodiscard]] bool in_bytes() const { return recipe_.panels.word_channels == 4; }

  void set(Table& table, int code, int factor) const {
    if (in_bytes()) {
      reinterpret_cast<unsigned char*>(table.data())[code] = static_cast<unsigned char>(factor);
    } else {
      table[code] = static_cast<std::int16_t>(factor);
    }
  }

  void lift_weights(Index pass, const void* from, void* to, Index count) const override {
    lifting_.bytes(factors_[pass].w.data(), static_cast<const std::uint8_t*>(from), to, count);
  }

  /// What a filter adds to its sums whatever x is.
  [[nodiscard]] std::uint64_t note(const void* weights, Index count) const override {
    std::uint32_t sum = 0;
    for (Index i = 0; i < count; ++i) sum += w_only_[static_cast<const std::uint8_t*>(weights)[i]];
    return sum;
  }

  const ByteTerms& terms_;
  DotKernels kernels_;
  const LiftingKernels& lifting_;
  std::vector<Factors> factors_;
  std::array<std::uint32_t, kByteCodes> w_only_{};
};

}  // namespace

std::unique_ptr<Method> make_lifted_bytes(const Task& task) {
  return std::make_unique<LiftedBytes>(task, *task.byte_terms(), dot_kernels());
}

}  // namespace anymul::cpu
