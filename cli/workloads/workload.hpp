// The shapes that `bench` and `tune` work on, and the words that name them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "anymul/options.hpp"
#include "anymul/quantize.hpp"

namespace anymul::cli {

enum class Operation : std::uint8_t { conv, gemm, project, transform };

/// A projection is 2x + 3y.
inline constexpr double kProjectA = 2;
inline constexpr double kProjectB = 3;

struct Workload {
  std::string name;
  Operation operation = Operation::conv;
  Shape x;
  Shape w;  ///< a projection's y
  Window window;

  /// It takes a multiplier and a plan.
  [[nodiscard]] bool multiplies() const {
    return operation == Operation::conv || operation == Operation::gemm;
  }
  [[nodiscard]] Axes w_summed() const {
    return operation == Operation::gemm ? Axes{0} : Axes{1, 2, 3};
  }
};

inline constexpr const char* kWorkloadHelp =
    "Layers (wide r56 r28 r14 r7 v56 stem point small; resnet is r56 to r7, layers is all nine), "
    "conv:n=1,c=8,h=14,k=8,r=3[,w=,s=,pad=,stride=,dil=,groups=], a .csv file of such shapes, "
    "gemm:MxNxK, gemm:N, project:LENGTH, or transform:LAYER (Winograd's input transform)";

/// A `batch` other than 0 replaces that of each layer.
std::vector<Workload> parse_workloads(const std::vector<std::string>& words, std::int64_t batch);

}  // namespace anymul::cli
