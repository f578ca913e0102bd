#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "anymul/plan.hpp"
#include "plan/backends.hpp"
#include "plan/planner.hpp"
#include "plan/weights.hpp"

namespace anymul {

/// A plan's work, for callers that have already made its device current.
class Plan::State {
 public:
  State(Problem problem, Choice choice);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const std::string& algorithm() const { return algorithm_; }
  [[nodiscard]] const Choice& choice() const { return choice_; }

  void prepare(const DeviceScope& device, const PreparedWeights& weights, const Scalars& scalars,
               Stream stream) const;
  /// Throws unless the tensors are the problem's, the device can use them, and `out` is apart.
  void check(const DeviceScope& device, const Operands& operands, const TensorView& out,
             Stream stream) const;
  /// Takes checked tensors.
  void run(const DeviceScope& device, const Operands& operands, const TensorView& out,
           const Scalars& scalars, const RunOptions& options) const;

  // For callers that check for themselves, and keep the packed weights in memory of their own.
  void pack(const Source& w, std::byte* packed, Stream stream) const;
  void launch(const DeviceScope& device, Arguments& arguments) const;

 private:
  void check_layout(std::string_view name, const TensorSpec& given,
                    const TensorSpec& expected) const;
  [[nodiscard]] std::byte* aligned_workspace(const DeviceScope& device, const Operands& operands,
                                             const TensorView& out,
                                             const RunOptions& options) const;
  [[nodiscard]] const std::byte* prepared(const Operands& operands, const Scalars& scalars,
                                          const PreparedWeights* weights) const;

  Problem problem_;
  Choice choice_;
  std::string_view operation_;
  std::string algorithm_;
  std::string label_;                          ///< for profilers
  std::unique_ptr<Kernel> kernel_;             ///< null if the output is empty
  std::optional<WeightFormat> packed_format_;  ///< if the kernel reads packed weights
};

}  // namespace anymul
