#pragma once

#include <cstddef>

#include "cpu/methods/product_function.hpp"
#include "cpu/tiled/method.hpp"
#include "cpu/tiled/reader.hpp"

namespace anymul::cpu {

/// Computes a chunk's share of the suspect sums of multiplier/screen.hpp product by product. A sum
/// still depends on nothing but its own window.
class Repair {
 public:
  Repair(const Task& task, InputStride input_stride);

  void prepare() { function_.prepare(); }
  [[nodiscard]] Index scratch_bytes(const Panels& panels) const;

  /// `marks` lie as the sums do, and are NaN for the suspect ones.
  void add(const Step& step, const float* marks, std::byte* scratch) const;

 private:
  void read_panel(const Step& step, Range filters, float* panel) const;

  Geometry geometry_;
  Reader w_reader_;
  bool input_per_filter_;
  ProductFunction function_;
  ProductKernel kernel_;
};

}  // namespace anymul::cpu
