// A multiplier's core as plain data that a kernel can take by value.
#pragma once

#include <cstdint>

#include "anymul/multiplier.hpp"
#include "core/portable.hpp"

namespace anymul {

/// Fingerprints hold these numbers.
enum class CoreKind : std::uint8_t {
  table = 0,
  trunc = 1,  ///< unsigned; parameters[0] is the cut
  baugh_wooley = 2,
  broken_array = 3,
  mitchell = 4,
  drum = 5,
  kulkarni = 6,
  lmul = 7,
  terms = 8,
  netlist = 9,  ///< parameters are the counts of gates and of outputs
};

struct Core {
  CoreKind kind = CoreKind::trunc;
  OperandFormat format = OperandFormat::native;
  int x_bits = 0;
  int w_bits = 0;
  int parameters[3] = {};
  /// `Model::core_data()`, in the memory of whoever evaluates the core.
  const std::int32_t* data = nullptr;
};

// A core maps two bit patterns to a product. A negative product is its two's complement.

struct TableCore {
  const std::int32_t* table;
  int w_bits;

  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    return static_cast<std::uint64_t>(std::int64_t{table[(x << w_bits) | w]});
  }
};

/// Drops the partial-product bits of the lowest `cut` columns.
struct TruncCore {
  int bits;
  int cut;

  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    std::uint64_t product = std::uint64_t{x} * w;
    for (int i = 0; i < cut && i < bits; ++i) {
      const std::uint64_t dropped = cut - i < 32 ? w & ((1U << (cut - i)) - 1) : w;
      product -= (x & (1U << i)) * dropped;
    }
    return product;
  }
};

/// A Baugh-Wooley array without its lowest `cut` columns. The bits that pair one sign bit with a
/// magnitude bit are inverted, and columns `bits` and `2 * bits - 1` each hold a constant one.
struct BaughWooleyCore {
  int bits;
  int cut;

  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    const int top = bits - 1;
    const std::uint32_t low = (1U << top) - 1;
    const std::uint64_t kept = ~std::uint64_t{0} << cut;
    const std::uint64_t x_row = low & ~((x >> top) * w);
    const std::uint64_t w_row = low & ~((w >> top) * x);
    const std::uint64_t signs = (x & w) >> top;
    return TruncCore{top, cut}(x & low, w & low) + ((x_row << top) & kept) +
           ((w_row << top) & kept) + ((signs << 2 * top) & kept) +
           ((std::uint64_t{1} << bits) & kept) - ((std::uint64_t{2} << 2 * top) & kept);
  }
};

/// A truncated array that also lacks the rows of some operand bits. With a cut of 0 it is a
/// perforated multiplier.
struct BrokenArrayCore {
  TruncCore array;
  std::uint32_t x_kept;
  std::uint32_t w_kept;

  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    return array(x & x_kept, w & w_kept);
  }
};

/// Adds logarithms that are linear between powers of two.
struct MitchellCore {
  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    if (x == 0 || w == 0) return 0;
    const int x_log = bit_width(x) - 1;
    const int w_log = bit_width(w) - 1;
    const std::uint64_t one = std::uint64_t{1} << (x_log + w_log);
    const std::uint64_t fractions =
        ((std::uint64_t{x} << w_log) - one) + ((std::uint64_t{w} << x_log) - one);
    return fractions < one ? one + fractions : 2 * fractions;
  }
};

/// Keeps `keep` bits of a longer operand, from its leading one down, and sets the last of them.
struct DrumCore {
  int keep;

  [[nodiscard]] ANYMUL_HD std::uint32_t shortened(std::uint32_t value) const {
    const int dropped = bit_width(value) - keep;
    return dropped > 0 ? ((value >> dropped) | 1) << dropped : value;
  }
  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    return std::uint64_t{shortened(x)} * shortened(w);
  }
};

/// Built from 2x2 blocks in which 3 * 3 is 7.
struct KulkarniCore {
  /// A one in each two-bit digit that is 3.
  static ANYMUL_HD std::uint32_t threes(std::uint32_t value) {
    return value & (value >> 1) & 0x55555555U;
  }
  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    return std::uint64_t{x} * w - 2 * std::uint64_t{threes(x)} * threes(w);
  }
};

/// L-Mul: (1 + a)(1 + b) becomes 1 + a + b + offset. With `carry`, the sum overflows into the
/// exponent, as it does when one integer adder adds the two floats.
struct LMulCore {
  int fraction_bits;
  std::uint32_t offset;
  bool carry;

  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    const std::uint32_t one = 1U << fraction_bits;
    const std::uint32_t sum = (x & (one - 1)) + (w & (one - 1)) + offset;
    if (!carry) return std::uint64_t{one + sum} << fraction_bits;
    return std::uint64_t{one | (sum & (one - 1))} << (fraction_bits + (sum >> fraction_bits));
  }
};

/// A user's terms. `data` holds the scales as low and high words, then the factors as
/// `[x][term]` and `[w][term]`.
struct TermsCore {
  const std::int32_t* data;
  int count;
  int x_bits;

  [[nodiscard]] ANYMUL_HD std::int64_t scale(std::int64_t term) const {
    return (std::int64_t{data[2 * term + 1]} << 32) | static_cast<std::uint32_t>(data[2 * term]);
  }
  [[nodiscard]] ANYMUL_HD const std::int32_t* x_factors(std::uint32_t x) const {
    return data + (2 + std::int64_t{x}) * count;
  }
  [[nodiscard]] ANYMUL_HD const std::int32_t* w_factors(std::uint32_t w) const {
    return x_factors((1U << x_bits) + w);
  }
  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    std::int64_t sum = 0;
    for (int term = 0; term < count; ++term) {
      sum += std::int64_t{x_factors(x)[term]} * w_factors(w)[term] * scale(term);
    }
    return static_cast<std::uint64_t>(sum);
  }
};

/// Gates, as multiplier/circuits/netlist.hpp describes them. No kernel on a device runs this: the
/// planner keeps such a core to the solvers that list `Feature::netlist`.
struct NetlistCore {
  Core core;

  std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const;
};

/// Calls `visitor` with the function object of `core`. Not for `exact`.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visitor>
ANYMUL_HD decltype(auto) visit_core(const Core& core, Visitor&& visitor) {
  const int first = core.parameters[0];
  const auto second = static_cast<std::uint32_t>(core.parameters[1]);
  const auto third = static_cast<std::uint32_t>(core.parameters[2]);
  switch (core.kind) {
    case CoreKind::table:
      return visitor(TableCore{core.data, core.w_bits});
    case CoreKind::trunc:
      break;
    case CoreKind::baugh_wooley:
      return visitor(BaughWooleyCore{core.x_bits, first});
    case CoreKind::broken_array:
      return visitor(BrokenArrayCore{{core.x_bits, first}, second, third});
    case CoreKind::mitchell:
      return visitor(MitchellCore{});
    case CoreKind::drum:
      return visitor(DrumCore{first});
    case CoreKind::kulkarni:
      return visitor(KulkarniCore{});
    case CoreKind::lmul:
      return visitor(LMulCore{core.x_bits - 1, second, first != 0});
    case CoreKind::terms:
      return visitor(TermsCore{core.data, first, core.x_bits});
    case CoreKind::netlist:
#ifndef __CUDA_ARCH__
      return visitor(NetlistCore{core});
#else
      break;
#endif
  }
  return visitor(TruncCore{core.x_bits, first});
}

/// Chooses the core at every product: one instantiation, for loops that need not be fast.
struct AnyCore {
  Core core;

  ANYMUL_HD std::uint64_t operator()(std::uint32_t x, std::uint32_t w) const {
    return visit_core(core, [x, w](const auto& function) { return function(x, w); });
  }
};

}  // namespace anymul
