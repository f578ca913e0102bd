#include "workloads/cycles.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "anymul/error.hpp"
#include "measure/cuda/probes.hpp"
#include "table.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

using Warps = std::vector<gpu::WarpCycles>;

Warps measure([[maybe_unused]] Device device, [[maybe_unused]] DType dtype, const Workload& gemm) {
  if (gemm.operation != Operation::gemm) {
    throw InvalidArgument(fmt::format("--cycles takes a gemm:MxNxK, not {}", gemm.name));
  }
#ifdef ANYMUL_CUDA
  return gpu::measure_cycles(device, dtype, gemm.x[0], gemm.w[1], gemm.x[1]);
#else
  throw InvalidArgument("--cycles needs a build with CUDA");
#endif
}

/// One row for each block, and one column for each of its warps.
void print_warps(const Warps& warps) {
  std::vector<Row> rows{{"block", "multiprocessor", "instructions"}};
  std::vector<double> cycles;
  for (const gpu::WarpCycles& warp : warps) {
    if (warp.warp == 0) {
      rows.push_back({std::to_string(warp.block), std::to_string(warp.processor),
                      std::to_string(warp.instructions)});
    }
    if (warp.block == 0) rows.front().push_back(fmt::format("warp {}", warp.warp));
    rows.back().push_back(fmt::format("{:.1f}", warp.cycles_per_instruction));
    cycles.push_back(warp.cycles_per_instruction);
  }
  print_table(rows);
  std::sort(cycles.begin(), cycles.end());
  fmt::print(
      "median {:.1f}, from {:.1f} to {:.1f}; {:.1f} cycles were taken off each reading of the "
      "clock\n",
      cycles[cycles.size() / 2], cycles.front(), cycles.back(), warps.front().clock_cycles);
}

nlohmann::ordered_json to_json(const Warps& warps) {
  auto list = nlohmann::ordered_json::array();
  for (const gpu::WarpCycles& warp : warps) {
    auto& entry = list.emplace_back();
    entry["block"] = warp.block;
    entry["warp"] = warp.warp;
    entry["multiprocessor"] = warp.processor;
    entry["instructions"] = warp.instructions;
    entry["cycles_per_instruction"] = warp.cycles_per_instruction;
    entry["clock_cycles"] = warp.clock_cycles;
  }
  return list;
}

}  // namespace

void print_cycles(const Selection& selection, bool as_json) {
  const Device device = select_device(selection.device, 0);
  if (device.kind != Device::Kind::cuda) throw InvalidArgument("--cycles needs a GPU");
  if (!selection.x_format.empty() || !selection.w_format.empty()) {
    throw InvalidArgument("--cycles takes no formats");
  }
  if (selection.accumulator != "exact") throw InvalidArgument("--cycles takes no accumulator");
  std::vector<std::string> words = selection.workload_words;
  if (words.empty()) words = {"gemm:512x512x4096"};

  nlohmann::ordered_json report;
  report["version"] = 1;
  report["device"] = device_name(device);
  for (const Workload& workload : parse_workloads(words, 0)) {
    for (const std::string& name : selection.dtypes) {
      const DType dtype = name == "auto" ? DType::f16 : parse_dtype(name);
      const Warps warps = measure(device, dtype, workload);
      if (as_json) {
        auto& result = report["results"].emplace_back();
        result["workload"] = workload.name;
        result["dtype"] = to_string(dtype);
        result["warps"] = to_json(warps);
      } else {
        fmt::print("Cycles per matrix instruction: {} in {} on {}\n", workload.name,
                   to_string(dtype), device_name(device));
        print_warps(warps);
      }
    }
  }
  if (as_json) fmt::print("{}\n", report.dump(1));
}

}  // namespace anymul::cli
