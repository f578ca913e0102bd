// Passes are the memory-bound steps around a product. Each is written once, for host and device, as
//
//     struct SomePass {
//       Teams teams;
//       template <class Team> ANYMUL_HD void operator()(const Team& team, int index) const;
//     };
//
// A backend calls it for each index, with the threads that share that piece of work.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <variant>

#include "anymul/device.hpp"
#include "core/portable.hpp"

namespace anymul {

struct Teams {
  /// A larger block would leave a thread too few registers for the softmax.
  static constexpr int kLargest = 512;

  int count = 0;
  int size = 1;           ///< a power of two; 1 on the CPU
  std::int64_t work = 1;  ///< of one team, in elements

  /// The size that gives each thread about `each` of `items`.
  static int size_for(Device device, std::int64_t items, int each, int most = kLargest) {
    if (device == Device::cpu()) return 1;
    return static_cast<int>(
        std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(items / each, 1, most))));
  }
};

/// A team of one thread.
struct Alone {
  static constexpr int lane = 0;  // NOLINT(readability-identifier-naming): as in a larger team
  static constexpr int size = 1;  // NOLINT(readability-identifier-naming)

  /// Gives every thread `combine` of all the threads' values, and makes their writes visible.
  template <class T, class Combine>
  ANYMUL_HD T reduce(T value, const Combine& /*combine*/) const {
    return value;
  }
};

struct BorderPass;
struct CombinePass;
struct ExpandPass;
struct FinishSumsPass;
struct LineUpPass;
struct MixPass;
struct PlainSoftmaxPass;
struct PrefixPass;
struct QuantizePass;
struct SeenSumsPass;
struct SoftmaxPass;

using AnyPass =
    std::variant<const BorderPass*, const CombinePass*, const ExpandPass*, const FinishSumsPass*,
                 const LineUpPass*, const MixPass*, const PlainSoftmaxPass*, const PrefixPass*,
                 const QuantizePass*, const SeenSumsPass*, const SoftmaxPass*>;

}  // namespace anymul
