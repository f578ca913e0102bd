// Stepwise kernels take each operand as one 32-bit word: an integer's masked code, or a float's
// bits. Where products come from a table, a float's word also has its code in the low byte.
#pragma once

#include <cstdint>

#include "accumulator/steps.hpp"
#include "arithmetic/operand.hpp"
#include "arithmetic/scaling.hpp"
#include "multiplier/product.hpp"

namespace anymul::stepwise {

using Word = std::uint32_t;

inline constexpr Word kLowByte = 0xff;

struct WordReader {
  bool is_integer = false;
  bool keeps_code = false;
  bool cuts_to_tf32 = false;
  BlockCoder coder;  ///< of a float product's codes

  [[nodiscard]] ANYMUL_HD Word padding(const Source& source) const {
    return is_integer ? static_cast<Word>(source.type.padding) : 0;
  }

  [[nodiscard]] ANYMUL_HD Word read(const Source& source, std::int64_t at,
                                    std::int32_t zero_point) const {
    if (is_integer) return static_cast<Word>(source.code(at));
    const bool is_coded = !is_float(source.type.dtype);
    const std::int32_t code =
        is_coded ? load_as<std::int32_t>(source.data, source.type.dtype, at) : 0;
    const float value = is_coded ? coder.element(code, zero_point) : source.value<float>(at);
    return bit_cast<Word>(cuts_to_tf32 ? cut_to_tf32(value) : value) |
           (keeps_code ? static_cast<Word>(code) & kLowByte : 0);
  }
};

/// The multiplier, from one word of x and a word of w in each lane.
struct WordProducts {
  enum class Kind : std::uint8_t { exact, table, core };

  Kind kind = Kind::exact;
  /// For a table, `data` has integers or the bits of floats, as [x's low byte][w's low byte].
  Core core;

  template <class Sum, int kLanes>
  ANYMUL_HD void operator()(Word x, const Word (&w)[kLanes], Sum (&products)[kLanes]) const {
    using Value = std::conditional_t<std::is_integral_v<Sum>, std::int32_t, float>;
    if (kind == Kind::exact) {
      for (int lane = 0; lane < kLanes; ++lane) {
        products[lane] = Sum{bit_cast<Value>(x)} * Sum{bit_cast<Value>(w[lane])};
      }
    } else if (kind == Kind::table) {
      const std::int32_t* row = core.data + ((x & kLowByte) << 8);
      for (int lane = 0; lane < kLanes; ++lane) {
        products[lane] = bit_cast<Value>(row[static_cast<int>(w[lane] & kLowByte)]);
      }
    } else {
      for (int lane = 0; lane < kLanes; ++lane) {
        products[lane] = of_core(bit_cast<Value>(x), bit_cast<Value>(w[lane]));
      }
    }
  }

 private:
  // Every kind of step calls these, and a copy of each core in each would be too much code.
  [[nodiscard]] ANYMUL_HD_CALLED std::int64_t of_core(std::int32_t x, std::int32_t w) const {
    return integer_product(core, AnyCore{core}, x, w);
  }
  [[nodiscard]] ANYMUL_HD_CALLED float of_core(float x, float w) const {
    return float_product(core, AnyCore{core}, x, w);
  }
};

/// The `Terms` of `RunningSums`, from `load(step, x, w)`, which gives words.
template <int kLanes, class Load, class Products>
struct WordTerms {
  const Load& load;
  const Products& multiply;

  template <class Sum>
  ANYMUL_HD void products(std::int64_t step, Sum (&to)[kLanes]) const {
    Word x = 0;
    Word w[kLanes];
    load(step, x, w);
    multiply(x, w, to);
  }
  /// Only their exponents are right.
  ANYMUL_HD void operands(std::int64_t step, float& x, float (&w)[kLanes]) const {
    Word x_word = 0;
    Word w_words[kLanes];
    load(step, x_word, w_words);
    x = bit_cast<float>(x_word & ~kLowByte);
    for (int lane = 0; lane < kLanes; ++lane) w[lane] = bit_cast<float>(w_words[lane] & ~kLowByte);
  }
};

}  // namespace anymul::stepwise
