// A multiplier as a short sum of ordinary products, in the forms that solvers run.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace anymul {

/// Byte tables are indexed by the low byte of a masked code. So are byte terms, but those of wider
/// codes have a higher power of two of entries, and take as many more bits.
inline constexpr int kByteCodes = 256;

struct ByteTerm {
  std::vector<std::int8_t> x;
  std::vector<std::uint8_t> w;  ///< two's complement if `w_is_signed`
  bool w_is_signed = true;
  int shift = 0;
  int largest_product = 0;  ///< of the two factors, in magnitude
};

/// T(x, w) = w_only[w] + the sum of term.x[x] * term.w[w] * 2^term.shift.
///
/// Terms are sorted by falling shift, then by `w_is_signed`, so one accumulator that wraps and is
/// shifted left between them can hold the sum. There may be none.
struct ByteTerms {
  std::vector<ByteTerm> terms;
  std::vector<std::int64_t> w_only;
};

/// More would be slower than a look-up or a product of its own.
inline constexpr int kMostByteTerms = 128;
/// A phase is a run of terms with one shift and one type of w.
inline constexpr int kMostPhases = 16;

/// Factors are indexed by the significand without its leading one. An operand ±1.m * 2^e lifts to
/// ±2^e * factor[m], and zero to zero.
struct FloatTerm {
  std::vector<float> x;
  std::vector<float> w;
  /// If not 0, x's factor is the operand with only these bits of its 24-bit significand kept.
  std::uint32_t x_mask = 0;
};

/// The terms of one product add up exactly in fp32, in any order, and cancel too little to harm
/// the error bound of a sum. The smallest come first. There is at least one.
struct FloatTerms {
  std::vector<FloatTerm> terms;
  int significant_bits = 0;  ///< of the widest factor: up to 8 suit bf16, up to 11 TF32
};

/// A circuit with float ports. Factors are values, indexed by [term][operand's byte]. At most one
/// term of a finite product is not zero.
struct PortTerms {
  std::vector<float> x;
  std::vector<float> w;

  [[nodiscard]] int count() const { return static_cast<int>(x.size() / kByteCodes); }
};

}  // namespace anymul
