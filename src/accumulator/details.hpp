// An accumulator as its string gives it. `StepRule` is what it comes to for one problem.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "accumulator/rounding.hpp"
#include "anymul/accumulator.hpp"

namespace anymul {

enum class StepKind : std::uint8_t { exact, wrap, saturate, loa, adder, rounded, block };

/// A figure of each running sum, which then takes the output's place.
enum class Watch : std::uint8_t {
  nothing,
  bits,      ///< of the integer that would hold it at its widest, if nothing overflowed
  overflow,  ///< 1 if it ever left the accumulator's range, and else 0
};

inline constexpr int kMostAdderBits = 12;
inline constexpr std::string_view kSavedAccumulatorMagic = "anymul adder ";

struct BlockShape {
  /// Lower than the exponent of any product.
  static constexpr int kNoFloor = -400;

  int size = 0;
  int align = 0;
  int keep = kFloatFractionBits;
  int floor = kNoFloor;
};

struct Accumulator::Details {
  StepKind kind = StepKind::exact;
  std::int64_t chunk = 0;  ///< 0 for none

  int bits = 0;  ///< of the register, of the OR gates, or of the adder
  std::shared_ptr<const std::vector<std::uint16_t>> adder;

  ElementFormat format = ElementFormat::of(DType::f32);  ///< of a float sum
  Rounding rounding = Rounding::even;
  std::uint32_t seed = 0;
  std::optional<ElementFormat> product;
  bool saturates = false;
  bool flushes = false;

  BlockShape block;
  std::string device;  ///< whose block depends on the operands

  std::string stem;  ///< the name before the colon
  CircuitCosts costs;

  Watch watch = Watch::nothing;
  /// Attention's columns are keys, whose index changes with the padding.
  bool draws_by_column = true;

  // `Accumulator` works these out.
  std::string name;
  std::string fingerprint;

  [[nodiscard]] bool is_exact() const {
    return kind == StepKind::exact && chunk == 0 && watch == Watch::nothing;
  }
};

/// Nothing if `stem` is not a built-in's. `text` is what follows the colon.
std::optional<Accumulator::Details> parse_builtin_accumulator(std::string_view stem,
                                                              std::string_view text);
/// `chunk=`, which is all that a saved accumulator takes.
void apply_file_options(Accumulator::Details& details, std::string_view text);
/// Those that differ from their defaults, after a colon.
std::string options_of(const Accumulator::Details& details);
std::string builtin_accumulator_names();

ANYMUL_EXPORT Accumulator watching(const Accumulator& accumulator, Watch watch);

}  // namespace anymul
