// Which problems `bench` and `tune` work on: each workload in each variant.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anymul/plan.hpp"
#include "arrays.hpp"
#include "command.hpp"
#include "measure/random.hpp"
#include "workloads/workload.hpp"

namespace anymul::cli {

enum class Floats : std::uint8_t { normal, softmax, huge };

/// Everything about a problem but its sizes.
struct Variant {
  Options options;
  DType dtype = DType::f32;
  Layout layout = Layout::channels_last;
  bool bias = false;
  bool transpose_x = false;
  bool transpose_w = false;
  Floats floats = Floats::normal;
  int offset_bytes = 0;
  measure::Codes codes = measure::Codes::relu_like;
  Device device;
  PlanOptions plan;

  [[nodiscard]] bool has_formats() const { return options.x_format || options.w_format; }
  [[nodiscard]] bool has_accumulator() const { return options.accumulator != Accumulator(); }
  /// Such as "float32 strict nhwc", or "bfloat16 strict mxfp8*mxfp4 into fp16".
  [[nodiscard]] std::string settings(const Workload& workload) const;
  /// Of the random values. The problem has the codes of w instead, if w has a format.
  [[nodiscard]] OperandSpecs specs(const Workload& workload) const;
  /// A transform's problem is its convolution. A projection has none.
  [[nodiscard]] Problem problem(const Workload& workload) const;
};

/// Makes the workload's convolution or matrix product, of any operands.
Describe describer_of(const Workload& workload);

/// Only images have a layout, so other workloads take just the first that was asked for.
inline bool is_duplicate(const Workload& workload, const Variant& variant,
                         const std::vector<Variant>& all) {
  return workload.x.size() != 4 && variant.layout != all.front().layout;
}

struct Selection {
  std::vector<std::string> workload_words;
  std::vector<std::string> multipliers{"exact"};
  std::vector<std::string> dtypes{"auto"};
  std::vector<std::string> precisions{"strict"};
  std::vector<std::string> layouts{"nhwc"};
  std::string accumulator = "exact";
  std::string x_format;
  std::string w_format;
  std::string out_dtype;
  std::string activation = "none";
  std::string transpose = "none";
  std::string codes = "relu";
  std::string floats = "normal";
  std::string weights = "auto";
  std::string device = "auto";
  std::int64_t batch = 0;
  std::int64_t offset = 0;
  std::int64_t workspace_mb = -1;
  std::int64_t threads = 0;
  bool bias = false;

  std::vector<Option> options();
  /// Also sets the number of threads.
  [[nodiscard]] std::vector<Variant> variants() const;
};

}  // namespace anymul::cli
