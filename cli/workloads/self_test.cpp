#include "workloads/self_test.hpp"

#include <fmt/format.h>

#include <limits>
#include <map>

#include "table.hpp"
#include "workloads/runner.hpp"

namespace anymul::cli {
namespace {

const std::vector<std::string> kWorkloads = {
    "conv:n=2,c=64,h=7,w=11,k=136,r=3,pad=1",
    "conv:n=2,c=21,h=9,w=14,k=19,r=3,s=2,stride_h=2,dil_w=2,pad_h=2",
    "conv:n=2,c=128,h=8,k=64,r=1",
    "conv:n=2,c=3,h=23,k=16,r=7,stride=2,pad=3",
    "conv:n=2,c=32,h=10,k=32,r=3,pad=1,groups=32",
    "conv:n=1,c=32,h=7,k=48,r=3,groups=2",
    "gemm:136x136x320",
    "gemm:5x7x2051",
    "project:10007",
};

std::vector<Variant> every_arithmetic(const Selection& base) {
  std::vector<Variant> variants;
  Selection selection = base;
  selection.layouts = {"nhwc", "nchw"};
  selection.codes = "uniform";
  selection.bias = true;
  selection.x_format = selection.w_format = "";
  selection.accumulator = "exact";
  const auto add = [&](std::vector<std::string> multipliers, std::vector<std::string> dtypes,
                       std::vector<std::string> precisions) {
    selection.multipliers = std::move(multipliers);
    selection.dtypes = std::move(dtypes);
    selection.precisions = std::move(precisions);

    for (const Variant& variant : selection.variants()) variants.push_back(variant);
  };
  add({"exact"}, {"float64", "float16", "bfloat16", "int8", "uint8"}, {"strict"});
  add({"exact"}, {"float32"}, {"strict", "ordered", "tf32"});
  add({"trunc:frac=8,cut=4", "trunc:frac=11,cut=3", "trunc:frac=24,cut=12", "mitchell:frac=8",
       "trunc:bits=8,cut=6", "trunc:bits=8,cut=3,signed", "random", "drum:bits=16,keep=6"},
      {"auto"}, {"strict"});

  selection.layouts = {"nhwc"};
  const auto add_formats = [&](const char* x, const char* w, const char* multiplier) {
    selection.x_format = x;
    selection.w_format = w;
    add({multiplier}, {"auto"}, {"strict"});
  };
  add_formats("uint8", "uint8", "trunc:bits=8,cut=6");
  add_formats("int8", "int4:group=32", "exact");
  add_formats("mxfp8", "mxfp4", "lmul:frac=4,carry");
  add_formats("nvfp4", "nvfp4", "trunc:frac=2,cut=1");

  const auto add_steps = [&](const char* accumulator, const char* x, const char* w,
                             const char* multiplier) {
    selection.accumulator = accumulator;
    add_formats(x, w, multiplier);
  };
  add_steps("saturate:bits=16", "int8", "int8", "exact");
  add_steps("saturate:bits=18,chunk=48", "uint8", "uint8", "random");
  add_steps("wrap:bits=14", "", "", "trunc:bits=8,cut=3,signed");
  add_steps("loa:low=5", "", "", "trunc:bits=8,cut=6");
  add_steps("e6m9", "e4m3", "e4m3", "exact");
  add_steps("fp16", "fp16", "e2m1:group=32", "mitchell:frac=11");
  add_steps("bf16:round=stochastic", "", "", "exact");
  add_steps("block:size=32,align=12,keep=12", "e4m3", "e4m3", "exact");
  add_steps("h100", "e4m3", "e4m3", "exact");
  add_steps("h100", "bf16", "bf16", "exact");
  return variants;
}

struct Tally {
  int runs = 0;
  int wrong = 0;
  double largest_error = 0;
};

}  // namespace

bool self_test(const Selection& selection) {
  const bool built_in = selection.workload_words.empty();
  const auto workloads =
      parse_workloads(built_in ? kWorkloads : selection.workload_words, selection.batch);
  const auto variants = built_in ? every_arithmetic(selection) : selection.variants();
  fmt::print("Checking every solver on {}\n\n", device_name(variants.front().device));
  std::fflush(stdout);

  std::map<std::string, Tally> tallies;
  const RunSettings settings{.sweep = Sweep::candidates,
                             .slowest = std::numeric_limits<double>::infinity(),
                             .samples = 300};
  for (const Workload& workload : workloads) {
    run_workload(workload, variants, settings, [&](const Result& result) {
      if (!result.skipped.empty()) return;
      Tally& tally = tallies[result.algorithm];
      ++tally.runs;
      tally.largest_error = std::max(tally.largest_error, result.agreement.relative_error());
      if (!result.is_wrong()) return;
      ++tally.wrong;
      fmt::print("WRONG: {} {} on {}, {}, {}\n", result.algorithm, result.launch_settings,
                 workload.name, result.variant->options.multiplier.name(), result.settings());
      std::fflush(stdout);
    });
  }

  Tally total;
  std::vector<Row> rows{{"solver", "runs", "wrong", "largest relative error"}};
  for (const auto& [name, tally] : tallies) {
    rows.push_back({name, std::to_string(tally.runs), std::to_string(tally.wrong),
                    fmt::format("{:.1e}", tally.largest_error)});
    total.runs += tally.runs;
    total.wrong += tally.wrong;
  }
  print_table(rows);
  fmt::print("\n{} passed, {} failed\n", total.runs - total.wrong, total.wrong);
  return total.runs > 0 && total.wrong == 0;
}

}  // namespace anymul::cli
