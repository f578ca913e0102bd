// Evaluates a netlist on thousands of pairs at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "multiplier/circuits/schedule.hpp"

namespace anymul {

/// Its loops are inline, so that they are compiled for their caller's instruction set.
class Simulator {
 public:
  /// With `is_signed`, the last output is the sign. It has 63 outputs at most.
  Simulator(const Netlist& netlist, bool is_signed)
      : x_bits_(netlist.x_bits),
        w_bits_(netlist.w_bits),
        is_signed_(is_signed),
        schedule_(netlist),
        slots_(schedule_.slots()) {}

  /// Writes the products of `kSlotLanes` pairs of bit patterns.
  template <class Product>
  void pairs(const std::uint32_t* x, const std::uint32_t* w, Product* products) {
    slice(x, 0, x_bits_);
    slice(w, x_bits_, w_bits_);
    schedule_.run(slots_.data());
    gather(products);
  }

  /// Writes the product of `x` with each w, and at least `kSlotLanes` values.
  template <class Product>
  void row(std::uint32_t x, Product* products) {
    constexpr int kLaneBits = std::countr_zero(unsigned{kSlotLanes});
    std::uint32_t lanes[kSlotLanes];
    for (int lane = 0; lane < kSlotLanes; ++lane) lanes[lane] = lane;
    slice(lanes, x_bits_, w_bits_);
    for (int bit = 0; bit < x_bits_; ++bit) fill(bit, x >> bit);
    for (std::uint32_t first = 0; first >> w_bits_ == 0; first += kSlotLanes) {
      for (int bit = kLaneBits; bit < w_bits_; ++bit) fill(x_bits_ + bit, first >> bit);
      schedule_.run(slots_.data());
      gather(products + first);
    }
  }

 private:
  using Square = Plane[kPlaneLanes][kSlotWords];

  void fill(int slot, std::uint32_t low_bit) {
    std::fill_n(slots_[slot].words, kSlotWords, 0 - (low_bit & 1));
  }

  void slice(const std::uint32_t* patterns, int first_slot, int bits) {
    alignas(Slot) Square square;
    std::memcpy(square, patterns, sizeof square);
    transpose_bits(square);
    std::memcpy(&slots_[first_slot], square, bits * sizeof(Slot));
  }

  /// 32 bits of each product, from `first` up.
  void gather_bits(int first, Square& square) const {
    const int top = schedule_.outputs() - 1;
    for (int bit = 0; bit < kPlaneLanes; ++bit) {
      const Slot& from = slots_[schedule_.inputs() + std::min(first + bit, top)];
      const Plane kept = first + bit <= top || is_signed_ ? ~Plane{0} : 0;
      for (int word = 0; word < kSlotWords; ++word) square[bit][word] = from.words[word] & kept;
    }
    transpose_bits(square);
  }

  template <class Product>
  void gather(Product* products) const {
    alignas(Slot) Square low;
    alignas(Slot) Square high;
    gather_bits(0, low);
    const bool has_high = schedule_.outputs() > kPlaneLanes;
    if (has_high) gather_bits(kPlaneLanes, high);
    const auto each = [&](const auto& value) {
      for (int row = 0; row < kPlaneLanes; ++row) {
        for (int word = 0; word < kSlotWords; ++word) {
          products[row * kSlotWords + word] = static_cast<Product>(value(row, word));
        }
      }
    };
    if (has_high) {
      each([&](int row, int word) {
        return static_cast<std::int64_t>(std::uint64_t{high[row][word]} << 32 | low[row][word]);
      });
    } else if (is_signed_) {
      each([&](int row, int word) { return static_cast<std::int32_t>(low[row][word]); });
    } else {
      each([&](int row, int word) { return low[row][word]; });
    }
  }

  int x_bits_;
  int w_bits_;
  bool is_signed_;
  Schedule schedule_;
  std::vector<Slot> slots_;
};

}  // namespace anymul
