#include "array_job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "anymul/error.hpp"
#include "anymul/npy.hpp"
#include "anymul/plan.hpp"
#include "table.hpp"
#include "verify.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

using AxisOrder = std::array<int, 4>;
constexpr AxisOrder kFromNhwc{0, 3, 1, 2};
constexpr AxisOrder kToNhwc{0, 2, 3, 1};

Tensor permuted(Tensor tensor, const AxisOrder& order) {
  const TensorSpec before = tensor.spec;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    tensor.spec.shape[axis] = before.shape[order[axis]];
    tensor.spec.strides[axis] = before.strides[order[axis]];
  }
  return tensor;
}

Tensor load_image(const std::string& path, Layout layout) {
  Tensor tensor = load_npy(path);
  if (layout == Layout::row_major || tensor.spec.shape.size() != kFromNhwc.size()) return tensor;
  return permuted(tensor, kFromNhwc);
}

/// It broadcasts to the output as that is saved.
Tensor load_start(const std::string& path, Layout layout) {
  Tensor tensor = load_npy(path);
  TensorSpec& spec = tensor.spec;
  if (layout == Layout::row_major || spec.shape.size() > kFromNhwc.size()) return tensor;
  const std::size_t missing = kFromNhwc.size() - spec.shape.size();
  spec.shape.insert(spec.shape.begin(), missing, 1);
  spec.strides.insert(spec.strides.begin(), missing, 0);
  return permuted(tensor, kFromNhwc);
}

void print_algorithms(const Problem& problem) {
  std::vector<Row> rows{{"algorithm", "estimated ms", "workspace bytes", "why not"}};
  for (const Algorithm& algorithm : algorithms(problem)) {
    const bool applies = algorithm.declined.empty();
    rows.push_back({algorithm.name,
                    applies ? fmt::format("{:.4f}", 1e3 * algorithm.estimated_seconds) : "",
                    applies ? std::to_string(algorithm.workspace_bytes) : "", algorithm.declined});
  }
  print_table(rows);
}

}  // namespace

std::vector<Option> ArrayJob::options() {
  std::vector<Option> all{{"x", &x_, "The activations, a .npy file", kRequired},
                          {"w", &w_, "The weights, a .npy file", kRequired},
                          {"-o,--output", &output_, "The .npy file to write"}};
  arithmetic_.add_options(all);
  all.insert(all.end(),
             {
                 {"--bias", &bias_, "A .npy file with one value per output channel"},
                 {"--scale", &scale_, "A .npy file with one factor per output channel"},
                 {"--residual", &residual_, "A .npy file of the output's shape, which is added"},
                 {"--initial", &initial_, "A .npy file with the output's earlier values"},
                 {"--start", &start_, kStartHelp},
                 {"-a,--algorithm", &algorithm_, "A solver in place of the planner's choice"},
                 {"--list-algorithms", &list_algorithms_,
                  "Show which solvers apply, and why the others do not"},
                 {"-d,--device", &device_, kDeviceHelp},
                 {"--threads", &threads_, kThreadsHelp},
                 {"--verify", &verify_, "Compare every output with the reference on the CPU"},
             });
  return all;
}

int ArrayJob::run(const Describe& describe, Layout layout) const {
  if (output_.empty() && !verify_ && !list_algorithms_) {
    throw InvalidArgument("nothing to do: give --output, --verify or --list-algorithms");
  }
  const Options options = arithmetic_.options();
  if (initial_.empty() != (options.beta == 0))
    throw InvalidArgument("--beta and --initial go together");
  const Device device = select_device(device_, threads_);

  Arrays host{{.x = load_image(x_, layout), .w = load_npy(w_)}};
  if (!bias_.empty()) host.operands.bias = load_npy(bias_);
  if (!scale_.empty()) host.operands.scale = load_npy(scale_);
  if (!residual_.empty()) host.operands.residual = load_image(residual_, layout);
  if (!start_.empty()) host.operands.start = load_start(start_, layout);
  if (!initial_.empty()) host.initial = load_image(initial_, layout);

  const Arrays arrays = host.to(device);
  const Problem problem = arrays.problem(describe, options);
  if (list_algorithms_) print_algorithms(problem);
  if (output_.empty() && !verify_) return 0;

  const Plan plan(problem, {.algorithm = algorithm_});
  const Tensor result = arrays.run(plan);
  const Tensor as_saved = layout == Layout::row_major ? result : permuted(result, kToNhwc);
  fmt::print("{} [{}] by {} on {}\n", to_string(result.spec.dtype),
             fmt::join(as_saved.spec.shape, ", "), plan.algorithm(), device_name(device));
  if (!output_.empty()) save_npy(output_, as_saved);
  if (verify_) report(verify(host, describe, options, plan.algorithm(), result, device));
  return 0;
}

}  // namespace anymul::cli
