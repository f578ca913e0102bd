#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "anymul/export.hpp"

namespace anymul {

/// Fingerprints hold these numbers.
enum class OperandFormat : std::uint8_t {
  native = 0,          ///< `exact`: whatever the tensors hold
  unsigned_int = 1,    ///< codes, masked to the core's width
  signed_int = 2,      ///< two's complement codes
  sign_magnitude = 3,  ///< an unsigned core on the magnitudes, with an exact sign
  floating = 4,        ///< an unsigned core on the significands, with exact sign and exponent
  float_ports = 5,  ///< the bit patterns of small floats go in, and that of their product comes out
};

/// "native", "unsigned", "signed", "signmag", "float" or "float_ports".
ANYMUL_EXPORT std::string_view to_string(OperandFormat format);

/// `scale * x[a] * w[b]` for the operands' bit patterns a and b.
struct Term {
  std::int64_t scale = 1;
  std::vector<std::int32_t> x;
  std::vector<std::int32_t> w;
};

/// The element formats of a circuit's ports, such as "e4m3". The operands have 8 bits at most.
struct FloatPorts {
  std::string x;
  std::string w;
  std::string product;

  friend bool operator==(const FloatPorts&, const FloatPorts&) = default;
};

/// What the circuit costs, where that is known.
struct CircuitCosts {
  std::optional<double> power_mw;
  std::optional<double> area_um2;
  std::optional<double> delay_ns;
  /// The cell library that the figures are for. Those of two libraries do not compare.
  std::string library{};

  friend bool operator==(const CircuitCosts&, const CircuitCosts&) = default;
};

/// Statistics of T(x, w) - x * w over equally likely operands. In the float format those are the
/// significands as integers, each with its leading one. With float ports they are the formats'
/// finite values, and a product that is not finite counts only in `ep`.
struct ErrorMetrics {
  double mae = 0;   ///< mean absolute error
  double wce = 0;   ///< worst-case absolute error
  double ep = 0;    ///< the share of wrong products, from 0 to 1
  double mre = 0;   ///< mean of |error| / |x * w|, where x * w is not 0
  double mse = 0;   ///< mean squared error
  double bias = 0;  ///< mean error
  bool commutative = true;
  bool exhaustive = true;  ///< false where a fixed sample stands in for too many pairs
};

/// An integer core T(x, w) and an operand format. x is the activation and w the weight.
/// Immutable, cheap to copy, and safe to share between threads.
class Multiplier {
 public:
  /// The processor's own multiplier.
  ANYMUL_EXPORT Multiplier();
  /// "exact", a built-in such as "trunc:frac=8,cut=4", or a file such as "table.bin:signed".
  ANYMUL_EXPORT Multiplier(std::string_view text);    // NOLINT(google-explicit-constructor)
  ANYMUL_EXPORT Multiplier(const std::string& text);  // NOLINT(google-explicit-constructor)
  ANYMUL_EXPORT Multiplier(const char* text);         // NOLINT(google-explicit-constructor)

  /// `table[x << w_bits | w]`, indexed by two's complement when signed. Up to 12 bits.
  ANYMUL_EXPORT static Multiplier from_table(std::span<const std::int64_t> table, int x_bits,
                                             int w_bits,
                                             OperandFormat format = OperandFormat::unsigned_int);
  /// Tabulates `core(x, w)`, whose operands are negative too when signed. Up to 12 bits.
  ANYMUL_EXPORT static Multiplier from_function(
      const std::function<std::int64_t(std::int64_t, std::int64_t)>& core, int x_bits, int w_bits,
      OperandFormat format = OperandFormat::unsigned_int);
  /// The sum of `terms`, whose factors hold 2^x_bits and 2^w_bits values. Up to 16 bits, or 24 in
  /// the float format.
  ANYMUL_EXPORT static Multiplier from_terms(std::span<const Term> terms, int x_bits, int w_bits,
                                             OperandFormat format = OperandFormat::unsigned_int);

  /// `table[x << w_bits | w]` is the bit pattern of the product.
  ANYMUL_EXPORT static Multiplier from_float_table(std::span<const std::int64_t> table,
                                                   const FloatPorts& ports);

  /// Writes a versioned file, by convention NAME.anymul, whose path then names this multiplier.
  ANYMUL_EXPORT void save(const std::string& path) const;
  /// What `save` writes, and its inverse.
  [[nodiscard]] ANYMUL_EXPORT std::string to_bytes() const;
  ANYMUL_EXPORT static Multiplier from_bytes(std::string_view bytes);

  /// The multiplier T(w, x).
  [[nodiscard]] ANYMUL_EXPORT Multiplier swapped() const;
  [[nodiscard]] ANYMUL_EXPORT Multiplier with_name(std::string name) const;
  [[nodiscard]] ANYMUL_EXPORT Multiplier with_costs(const CircuitCosts& costs) const;

  /// A built-in's string, or a file's stem and options. A label: `to_bytes` is what reloads.
  [[nodiscard]] ANYMUL_EXPORT const std::string& name() const;
  [[nodiscard]] ANYMUL_EXPORT const CircuitCosts& costs() const;
  /// How a table file was read and why, in words. Empty for other multipliers.
  [[nodiscard]] ANYMUL_EXPORT const std::string& reading() const;
  [[nodiscard]] ANYMUL_EXPORT OperandFormat format() const;
  /// Nothing unless the format is `float_ports`.
  [[nodiscard]] ANYMUL_EXPORT std::optional<FloatPorts> ports() const;
  /// The core's widths: `frac` in the float format, without the sign in sign-magnitude.
  [[nodiscard]] ANYMUL_EXPORT int x_bits() const;
  [[nodiscard]] ANYMUL_EXPORT int w_bits() const;

  /// The core's table, as `from_table` takes it. Up to 12 bits.
  [[nodiscard]] ANYMUL_EXPORT std::vector<std::int64_t> table() const;
  /// How many ordinary products make up one of this multiplier's, if it separates.
  [[nodiscard]] ANYMUL_EXPORT std::optional<int> terms() const;
  [[nodiscard]] ANYMUL_EXPORT ErrorMetrics metrics() const;
  /// A digest of the arithmetic, the same in every process and release, whatever the name.
  [[nodiscard]] ANYMUL_EXPORT const std::string& fingerprint() const;
  /// The same arithmetic, whatever the names and costs.
  friend bool operator==(const Multiplier& a, const Multiplier& b) {
    return a.model_ == b.model_ || a.fingerprint() == b.fingerprint();
  }

  /// The library's own view. Not part of the interface.
  class Model;
  struct Label;
  Multiplier(std::shared_ptr<const Model> model, Label label);
  [[nodiscard]] const Model& model() const { return *model_; }
  [[nodiscard]] const Label& label() const { return *label_; }

 private:
  std::shared_ptr<const Model> model_;
  std::shared_ptr<const Label> label_;
};

/// The sorted paths of a folder's tables and saved multipliers. Notes, and lists such as an
/// index.csv, are left out.
ANYMUL_EXPORT std::vector<std::string> multiplier_files(const std::string& folder);

}  // namespace anymul
