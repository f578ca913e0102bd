// Random operands on a device, and what the definition makes of them at sampled outputs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "workloads/factors.hpp"
#include "workloads/selection.hpp"

namespace anymul::cli {

/// A dense tensor that starts `offset_bytes` into its allocation.
class PlacedTensor : public TensorView {
 public:
  PlacedTensor(const TensorSpec& description, int offset_bytes);

 private:
  Tensor memory_;
};

class RandomOperand : public PlacedTensor {
 public:
  RandomOperand(const TensorSpec& description, const Variant& variant, measure::Role role);

  /// The element at `index`, without asking the device. 0 outside the tensor.
  [[nodiscard]] double at(std::initializer_list<std::int64_t> index) const;
  [[nodiscard]] Tensor on_host() const;
  [[nodiscard]] bool suits(const TensorSpec& description, const Variant& variant) const;

 private:
  measure::Role role_;
  measure::Distribution distribution_;
  std::vector<double> pattern_;
};

/// The values whose products add up to the output element at `offset`.
struct Summands {
  std::int64_t offset = 0;
  std::vector<Factor> x;
  std::vector<Factor> w;
  double bias = 0;
};

/// Of the corners of `out`, and of `count` random elements.
std::vector<std::int64_t> sample_offsets(const TensorSpec& out, int count);

/// The operands of one workload, which many multipliers can share.
class Inputs {
 public:
  Inputs(const Workload& workload, const Variant& variant);

  [[nodiscard]] bool suit(const Variant& variant) const;
  [[nodiscard]] const RandomOperand& x() const { return x_; }
  [[nodiscard]] const RandomOperand& w() const { return w_; }
  /// If w has a format.
  [[nodiscard]] const std::optional<Quantized>& w_codes() const { return w_codes_; }
  [[nodiscard]] const std::optional<RandomOperand>& bias() const { return bias_; }
  /// Copies of the values, before any format.
  [[nodiscard]] OperandSet<Tensor> on_host() const;

  /// For the elements at `sample_offsets`. The first call's answer is kept.
  const std::vector<Summands>& samples(const TensorSpec& out, int count);

 private:
  /// Of the operands that have a format. A convolution's x has its padding, and an axis of groups.
  struct Formatted {
    std::optional<Factors> x;
    std::optional<Factors> w;
  };

  [[nodiscard]] Formatted formatted() const;
  [[nodiscard]] Summands summands_at(const Formatted& factors, const TensorSpec& out,
                                     const Shape& index) const;

  const Workload* workload_;
  std::optional<Format> x_format_;
  std::optional<Format> w_format_;
  RandomOperand x_;
  RandomOperand w_;
  std::optional<Quantized> w_codes_;
  std::optional<RandomOperand> bias_;
  std::vector<Summands> samples_;
};

}  // namespace anymul::cli
