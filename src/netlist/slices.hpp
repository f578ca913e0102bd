// Sums of a netlist's products, for host and device. The operands of 32 adjacent steps of a sum, a
// run, are sliced into planes. Gates on whole words then give the planes of 32 products.
#pragma once

#include <bit>
#include <cstdint>

#include "multiplier/circuits/planes.hpp"
#include "multiplier/product.hpp"
#include "stepwise/words.hpp"

namespace anymul::netlist {

/// x or w. A line is a pixel or a filter.
struct Sliced {
  std::int64_t groups = 0;
  std::int64_t lines = 0;  ///< in a group
  int depth = 0;
  int bits = 0;
  OperandFormat format = OperandFormat::unsigned_int;
  const stepwise::Word* words = nullptr;  ///< [group][step][line]
  /// [run][plane][group][line]. After the planes of the pattern comes that of an exact sign.
  Plane* planes = nullptr;

  [[nodiscard]] ANYMUL_HD std::int64_t all_lines() const { return groups * lines; }
  [[nodiscard]] ANYMUL_HD int runs() const { return ceil_div(depth, kPlaneLanes); }
  [[nodiscard]] ANYMUL_HD std::int64_t plane_count() const {
    return all_lines() * runs() * (bits + 1);
  }
  /// The line's first plane. The others follow `all_lines()` apart.
  [[nodiscard]] ANYMUL_HD Plane* planes_of(std::int64_t line, int run) const {
    return planes + all_lines() * run * (bits + 1) + line;
  }
  /// The line's first word. The others follow `lines` apart.
  [[nodiscard]] ANYMUL_HD const stepwise::Word* words_of(std::int64_t line) const {
    return words + line / lines * depth * lines + line % lines;
  }

  /// Writes the planes of one line's run. `index` is below `all_lines() * runs()`.
  ANYMUL_HD void slice(std::int64_t index) const {
    const std::int64_t line = index % all_lines();
    const auto run = static_cast<int>(index / all_lines());
    const stepwise::Word* from = words_of(line);
    Plane square[kPlaneLanes][1];
    for (int lane = 0; lane < kPlaneLanes; ++lane) {
      const int step = run * kPlaneLanes + lane;
      square[lane][0] = step < depth ? pattern_of(from[step * lines]) : 0;
    }
    transpose_bits(square);
    Plane* to = planes_of(line, run);
    for (int bit = 0; bit < kPlaneLanes; ++bit) {
      if (bit <= bits) to[bit * all_lines()] = square[bit][0];
    }
  }

 private:
  [[nodiscard]] ANYMUL_HD Plane pattern_of(stepwise::Word word) const {
    if (format == OperandFormat::floating) return significand(bit_cast<float>(word), bits);
    const bool is_negative = format == OperandFormat::sign_magnitude && (word >> 31) != 0;
    return is_negative ? (0 - word) | Plane{1} << bits : word & ((Plane{1} << bits) - 1);
  }
};

/// Sums are counted as [group][pixel][filter], and written so.
struct SlicedCall {
  Sliced x;
  Sliced w;
  int outputs = 0;  ///< of the netlist
  bool is_ordered = false;
  void* sums = nullptr;

  [[nodiscard]] ANYMUL_HD std::int64_t sum_count() const { return x.all_lines() * w.lines; }
  [[nodiscard]] ANYMUL_HD std::int64_t x_line(std::int64_t sum) const { return sum / w.lines; }
  [[nodiscard]] ANYMUL_HD std::int64_t w_line(std::int64_t sum) const {
    return x_line(sum) / x.lines * w.lines + sum % w.lines;
  }
  /// How many of the run's lanes are steps of the sum.
  [[nodiscard]] ANYMUL_HD int lanes_of(int run) const {
    const int left = x.depth - run * kPlaneLanes;
    return left < kPlaneLanes ? left : kPlaneLanes;
  }
};

ANYMUL_HD int count_ones(Plane plane) {
#ifdef __CUDA_ARCH__
  return __popc(plane);
#else
  return std::popcount(plane);
#endif
}

// In `add`, the planes of one run's products lie `stride` apart.

/// Counts the ones of each plane, so it never forms a product.
class IntegerSum {
 public:
  IntegerSum() = default;
  ANYMUL_HD IntegerSum(const SlicedCall& call, std::int64_t index)
      : x_line_(call.x_line(index)), w_line_(call.w_line(index)) {}

  ANYMUL_HD void add(const SlicedCall& call, int run, const Plane* products, std::int64_t stride) {
    const Plane present = ~Plane{0} >> (kPlaneLanes - call.lanes_of(run));
    if (call.x.format != OperandFormat::sign_magnitude) {
      sum_ += sum_of(call, products, stride, present);
      return;
    }
    const auto signs = [&](const Sliced& side, std::int64_t line) {
      return side.planes_of(line, run)[side.bits * side.all_lines()];
    };
    const Plane negative = signs(call.x, x_line_) ^ signs(call.w, w_line_);
    sum_ += sum_of(call, products, stride, present & ~negative) -
            sum_of(call, products, stride, present & negative);
  }

  ANYMUL_HD void store(const SlicedCall& call, std::int64_t index) const {
    static_cast<std::int64_t*>(call.sums)[index] = sum_;
  }

 private:
  ANYMUL_HD static std::int64_t sum_of(const SlicedCall& call, const Plane* products,
                                       std::int64_t stride, Plane lanes) {
    const int top = call.outputs - 1;
    std::int64_t sum = count_ones(products[top * stride] & lanes);
    if (call.x.format == OperandFormat::signed_int) sum = -sum;
    for (int bit = top - 1; bit >= 0; --bit) {
      sum = 2 * sum + count_ones(products[bit * stride] & lanes);
    }
    return sum;
  }

  std::int64_t x_line_ = 0;
  std::int64_t w_line_ = 0;
  std::int64_t sum_ = 0;
};

class FloatSum {
 public:
  FloatSum() = default;
  ANYMUL_HD FloatSum(const SlicedCall& call, std::int64_t index)
      : x_(call.x.words_of(call.x_line(index))), w_(call.w.words_of(call.w_line(index))) {}

  ANYMUL_HD void add(const SlicedCall& call, int run, const Plane* products, std::int64_t stride) {
    // Starting afresh now and then keeps the error of a long sum small.
    constexpr int kRunsPerPart = 8;
    Plane halves[kPlaneLanes][2];
    for (int bit = 0; bit < 2 * kPlaneLanes; ++bit) {
      halves[bit % kPlaneLanes][bit / kPlaneLanes] =
          bit < call.outputs ? products[bit * stride] : 0;
    }
    transpose_bits(halves);
    const Core shape{.x_bits = call.x.bits, .w_bits = call.w.bits};
    const int lanes = call.lanes_of(run);
    for (int lane = 0; lane < kPlaneLanes; ++lane) {
      if (lane >= lanes) continue;
      const std::uint64_t product = std::uint64_t{halves[lane][1]} << 32 | halves[lane][0];
      part_ += float_product(shape, Known{product}, bit_cast<float>(*x_), bit_cast<float>(*w_));
      x_ += call.x.lines;
      w_ += call.w.lines;
    }
    if (!call.is_ordered && (run + 1) % kRunsPerPart == 0) {
      total_ += part_;
      part_ = 0;
    }
  }

  ANYMUL_HD void store(const SlicedCall& call, std::int64_t index) const {
    static_cast<float*>(call.sums)[index] = total_ + part_;
  }

 private:
  /// The core, once its result is there.
  struct Known {
    std::uint64_t product;

    ANYMUL_HD std::uint64_t operator()(std::uint32_t /*x*/, std::uint32_t /*w*/) const {
      return product;
    }
  };

  const stepwise::Word* x_ = nullptr;
  const stepwise::Word* w_ = nullptr;
  float part_ = 0;
  float total_ = 0;
};

}  // namespace anymul::netlist
