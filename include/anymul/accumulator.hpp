#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "anymul/export.hpp"
#include "anymul/multiplier.hpp"

namespace anymul {

/// How a product joins its sum. Immutable, cheap to copy, and safe to share between threads.
class Accumulator {
 public:
  /// "exact": integer sums lose nothing, and float sums follow `Precision`.
  ANYMUL_EXPORT Accumulator();
  /// Such as "saturate:bits=16", "fp16:round=zero,chunk=64", "h100", or the path of a saved adder.
  ANYMUL_EXPORT Accumulator(std::string_view text);    // NOLINT(google-explicit-constructor)
  ANYMUL_EXPORT Accumulator(const std::string& text);  // NOLINT(google-explicit-constructor)
  ANYMUL_EXPORT Accumulator(const char* text);         // NOLINT(google-explicit-constructor)

  /// An adder of up to 12 bits for the low bits of the sum s and the product p. Its result,
  /// `table[s << bits | p]`, has one bit more: the carry into an exact upper part.
  ANYMUL_EXPORT static Accumulator from_table(std::span<const std::int64_t> table, int bits,
                                              std::string name = "adder",
                                              const CircuitCosts& costs = {});

  /// Writes a versioned file, by convention NAME.adder, whose path then names this accumulator.
  ANYMUL_EXPORT void save(const std::string& path) const;
  /// What `save` writes, and its inverse.
  [[nodiscard]] ANYMUL_EXPORT std::string to_bytes() const;
  ANYMUL_EXPORT static Accumulator from_bytes(std::string_view bytes);

  /// A built-in's string, or an adder's name and options. A label: `to_bytes` is what reloads.
  [[nodiscard]] ANYMUL_EXPORT const std::string& name() const;
  [[nodiscard]] ANYMUL_EXPORT const CircuitCosts& costs() const;
  /// Tells the arithmetic apart, the same in every process and release, whatever the name.
  [[nodiscard]] ANYMUL_EXPORT const std::string& fingerprint() const;
  friend bool operator==(const Accumulator& a, const Accumulator& b) {
    return a.details_ == b.details_ || a.fingerprint() == b.fingerprint();
  }

  /// The library's own view. Not part of the interface.
  struct Details;
  explicit Accumulator(Details details);
  [[nodiscard]] const Details& details() const { return *details_; }

 private:
  std::shared_ptr<const Details> details_;
};

}  // namespace anymul
