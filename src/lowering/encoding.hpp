// How an operand with a format gets from the caller to the solvers: floats are quantised, and
// images get their padding where that is more than a constant code.
#pragma once

#include <cstddef>
#include <optional>

#include "lowering/quantizing.hpp"

namespace anymul::lowering {

class Encoding {
 public:
  /// `given` holds floats, or else codes with their scales. Padding goes around the last two axes.
  Encoding(const QuantizedSpecs& given, const std::optional<Format>& format, const Axes& summed,
           const Padding& padding = {});

  /// What solvers see.
  [[nodiscard]] const QuantizedSpecs& specs() const { return specs_; }
  [[nodiscard]] const ElementFormat& element() const { return recipe_.element; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// About what `run` reads and writes.
  [[nodiscard]] double traffic() const;

  /// Fills `memory`.
  void run(const Backend& backend, const Source& given, std::byte* memory, Stream stream) const;
  /// The operand as solvers see it, once `memory` is filled.
  [[nodiscard]] Source locate(Source given, const std::byte* memory) const;

 private:
  /// One of the tensors in `memory`.
  struct Place {
    std::size_t offset = 0;
    std::int64_t interior = 0;  ///< in elements, from the corner of the padding
    bool is_padded = false;
  };

  Place place(TensorSpec& spec, bool pads);
  void copy_given(const Backend& backend, const Source& given, const Quantizing::Addresses& to,
                  Stream stream) const;
  void fill_border(const Backend& backend, const TensorSpec& spec, std::int32_t bits,
                   const std::int32_t* zero_points, std::byte* images, Stream stream) const;

  QuantizedSpecs given_;
  Recipe recipe_;
  Padding padding_;
  int channel_axis_;
  QuantizedSpecs specs_;
  QuantizedSpecs interiors_;  ///< without the padding
  std::optional<Place> codes_;
  ScaleSet<Place> scales_;
  std::optional<Quantizing> quantizing_;
  std::size_t scratch_ = 0;
  std::size_t bytes_ = 0;
};

struct Encodings {
  Encoding x;
  Encoding w;
};

}  // namespace anymul::lowering
