// What a datapath asks of a solver. A solver lists the features that it supports, and the planner
// refuses the rest on its behalf, so one that has never heard of a feature cannot get it wrong.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include "core/portable.hpp"

namespace anymul {

enum class Feature : std::uint8_t {
  // Products. A datapath has exactly one of these five.
  exact_floats,
  exact_integers,
  approximate_floats,
  approximate_integers,
  float_ports,
  // Operands and sums.
  float64,
  quantized_operands,
  wide_codes,  ///< that one byte does not tell apart
  wide_sums,   ///< of integers, which may not fit int32
  ordered_sums,
  coded_floats,  ///< operands of a float product that are stored as a format's codes
  group_scales,  ///< that change along a sum
  accumulator,   ///< other than the exact one, or a start
  netlist,       ///< a multiplier that is kept as gates
  // Steps of the epilogue.
  zero_points,
  alpha,
  scale,
  bias,
  beta,
  residual,
  relu,
  smooth_activation,
  quantized_output,
  format_scales,  ///< a format's scale or zero point for each row of x or filter of w
  /// Any option that none of the above stands for. No fast solver lists it.
  other_options,
};

class Features {
 public:
  constexpr Features() = default;
  ANYMUL_HD constexpr Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) add(feature);
  }
  /// Also those that do not exist yet. This is for the reference, where each new one lands first.
  static constexpr Features all() { return Features(~std::uint64_t{0}); }

  ANYMUL_HD constexpr void add(Feature feature, bool is_used = true) {
    if (is_used) bits_ |= std::uint64_t{1} << static_cast<int>(feature);
  }
  [[nodiscard]] ANYMUL_HD constexpr bool has(Feature feature) const {
    return (bits_ >> static_cast<int>(feature) & 1) != 0;
  }
  [[nodiscard]] ANYMUL_HD constexpr bool empty() const { return bits_ == 0; }
  [[nodiscard]] ANYMUL_HD constexpr bool within(Features others) const {
    return (*this - others).empty();
  }

  friend ANYMUL_HD constexpr Features operator|(Features a, Features b) {
    return Features(a.bits_ | b.bits_);
  }
  friend ANYMUL_HD constexpr Features operator&(Features a, Features b) {
    return Features(a.bits_ & b.bits_);
  }
  friend ANYMUL_HD constexpr Features operator-(Features a, Features b) {
    return Features(a.bits_ & ~b.bits_);
  }
  friend bool operator==(Features, Features) = default;

 private:
  ANYMUL_HD explicit constexpr Features(std::uint64_t bits) : bits_(bits) {}

  std::uint64_t bits_ = 0;
};

/// Those of numbers. A circuit with float ports multiplies bit patterns.
inline constexpr Features kEveryProduct{Feature::exact_floats, Feature::exact_integers,
                                        Feature::approximate_floats, Feature::approximate_integers};

/// What is over and done with once a sum is finished. Every other feature, a new one too, counts as
/// a step of the epilogue, and so turns off the shortcuts that skip those.
inline constexpr Features kSumFeatures =
    kEveryProduct | Features{Feature::float_ports,        Feature::float64,
                             Feature::quantized_operands, Feature::wide_codes,
                             Feature::wide_sums,          Feature::ordered_sums,
                             Feature::coded_floats,       Feature::group_scales,
                             Feature::accumulator,        Feature::netlist};

/// The steps of an epilogue without formats.
inline constexpr Features kFilterSteps{Feature::zero_points,
                                       Feature::alpha,
                                       Feature::scale,
                                       Feature::bias,
                                       Feature::beta,
                                       Feature::residual,
                                       Feature::relu,
                                       Feature::smooth_activation,
                                       Feature::quantized_output};

inline constexpr Features kEpilogueSteps = kFilterSteps | Features{Feature::format_scales};

/// Why a solver that has `supported` cannot run a datapath that has `used`. Empty if it can.
std::string refusal(Features supported, Features used);

}  // namespace anymul
