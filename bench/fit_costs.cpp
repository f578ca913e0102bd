// Times the GPU solvers' candidates, and prints the `GpuCosts` that predict those times best.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "anymul/anymul.hpp"
#include "api/random_operands.hpp"
#include "cuda/costs.hpp"
#include "cuda/solvers.hpp"
#include "plan/backends.hpp"

namespace anymul {
namespace {

struct Constant {
  const char* name;
  double GpuCosts::*value;
};

#define COST(name) \
  Constant { #name, &GpuCosts::name }
constexpr Constant kConstants[]{COST(launch_seconds),
                                COST(pass_seconds),
                                COST(memory_efficiency),
                                COST(busy_lanes),
                                COST(exposed_share),
                                COST(idle_waves),
                                COST(partial_sum_traffic),
                                COST(pack_cycles_per_weight),
                                COST(wgmma_sums_per_cycle),
                                COST(tma_bytes_per_cycle),
                                COST(busy_x_bytes_per_cycle),
                                COST(busy_w_bytes_per_cycle),
                                COST(least_l2_load),
                                COST(look_up_cycles_per_pixel),
                                COST(lifting_latency),
                                COST(look_up_latency),
                                COST(sliding_cycles),
                                COST(skew_cycles_per_pixel),
                                COST(skew_cycles_per_tile),
                                COST(skewed_traffic),
                                COST(wgmma_cycles_per_tile),
                                COST(stored_sums_per_cycle),
                                COST(cycles_per_cluster),
                                COST(cluster_time),
                                COST(unhidden_start_cycles),
                                COST(tile_latency),
                                COST(tile_latency_per_filter),
                                COST(mma_float_sums_per_cycle),
                                COST(mma_int8_sums_per_cycle),
                                COST(mma_f64_sums_per_cycle),
                                COST(mma_bytes_per_cycle),
                                COST(mma_look_up_cycles_per_pixel),
                                COST(mma_cycles_per_tile),
                                COST(mma_least_waves),
                                COST(added_mma_sums_per_cycle),
                                COST(added_fma_sums_per_cycle),
                                COST(truncated_sums_per_cycle),
                                COST(float_lookup_cycles_per_chunk),
                                COST(float_product),
                                COST(f64_product),
                                COST(integer_product),
                                COST(table_product),
                                COST(large_table_product),
                                COST(whole_array_product),
                                COST(truncated_product),
                                COST(baugh_wooley_product),
                                COST(broken_or_mitchell_product),
                                COST(product_per_term),
                                COST(simple_core_product),
                                COST(tile_output),
                                COST(tile_fetch),
                                COST(tile_short_cut_product),
                                COST(tile_least_waves),
                                COST(cycles_per_wait),
                                COST(cycles_per_instruction),
                                COST(read_operand),
                                COST(read_and_quantize),
                                COST(dot_thread),
                                COST(dot_tap),
                                COST(dot_batch),
                                COST(strip_thread),
                                COST(strip_output),
                                COST(strip_plane_product),
                                COST(strip_short_cut_product),
                                COST(strip_short_cut_decode),
                                COST(sliding_reads),
                                COST(reads_per_tap),
                                COST(lookup_cycles_per_pixel),
                                COST(lookup_step_latency),
                                COST(lookup_cycles_per_tile),
                                COST(expand_from_shared_cycles),
                                COST(expand_from_global_cycles),
                                COST(lookup_pack_code),
                                COST(lookup_add_sum),
                                COST(lookup_output),
                                COST(lookup_pack_traffic),
                                COST(gemv_products_per_cycle),
                                COST(gemv_unstaged_time),
                                COST(gemv_strided_time),
                                COST(gemv_cycles_per_row),
                                COST(gemv_step_latency),
                                COST(gemv_staging_cycles),
                                COST(transform_efficiency)};
static_assert(std::size(kConstants) * sizeof(double) == sizeof(GpuCosts));

/// Layers that are deep, shallow, thin and tiny, under each kind of arithmetic.
std::vector<Problem> problems(Device gpu) {
  struct Layer {
    std::int64_t batch, channels, side, filters, taps, groups = 1;
  };
  struct Arithmetic {
    DType dtype;
    const char* multiplier;
    int alignment = 16;
  };
  using enum DType;
  std::vector<Problem> all;
  for (const auto& [dtype, multiplier, alignment] : {Arithmetic{f16, "exact"},
                                                     {f16, "exact", 4},
                                                     {f32, "exact"},
                                                     {f64, "exact"},
                                                     {i8, "exact"},
                                                     {f32, "trunc:frac=8,cut=4"},
                                                     {f32, "trunc:frac=24,cut=12"},
                                                     {u8, "trunc:bits=8,cut=6"},
                                                     {u8, "mitchell:bits=8"},
                                                     {u16, "drum:bits=16,keep=6"}}) {
    for (const auto& [batch, channels, side, filters, taps, groups] : {Layer{32, 128, 28, 128, 3},
                                                                       {32, 512, 7, 512, 3},
                                                                       {32, 256, 56, 64, 1},
                                                                       {8, 3, 224, 64, 7},
                                                                       {32, 144, 56, 144, 3, 144},
                                                                       {1, 64, 14, 64, 3},
                                                                       {1, 2048, 1, 1000, 1}}) {
      TensorSpec x =
          TensorSpec::dense(dtype, {batch, channels, side, side}, gpu, Layout::channels_last);
      x.alignment = alignment;
      const TensorSpec w = TensorSpec::dense(dtype, {filters, channels / groups, taps, taps}, gpu,
                                             Layout::channels_last);
      all.push_back(Problem::conv2d({x, w}, {.padding = Padding::all(taps / 2), .groups = groups},
                                    {multiplier}));
    }
  }
  return all;
}

struct Timed {
  const Solver* solver;
  Config config;
  double seconds;
};

struct Sample {
  Problem problem;
  std::vector<Timed> candidates;  ///< the planner's choice first
};

Sample measure_candidates(const Problem& problem) {
  constexpr double kHopeless = 20;  // times the best estimate
  Sample sample{problem};
  const RandomOperands operands(problem);
  const std::vector<Choice> choices = survey(problem).choices;
  for (const Choice& choice : choices) {
    if (choice.candidate.seconds > kHopeless * choices.front().candidate.seconds) continue;
    sample.candidates.push_back(
        {choice.solver, choice.candidate.config, operands.time(choice, {3, 1e-4, 0.01})});
  }
  return sample;
}

/// How well a profile predicts the times, as factors.
struct Fit {
  double error = 0;   ///< of an estimate: the root mean square of its logarithm
  double regret = 0;  ///< of the planner's choice against the quickest: a geometric mean
};

Fit fit_of(const GpuCosts& costs, DeviceInfo device, const std::vector<Sample>& samples) {
  device.costs = &costs;
  Fit sums;
  double count = 0;
  for (const auto& [problem, candidates] : samples) {
    const double quickest = std::ranges::min(candidates, {}, &Timed::seconds).seconds;
    bool is_chosen = true;
    for (const Choice& choice : survey(problem, {}, device, gpu::solvers()).choices) {
      const auto timed = std::ranges::find_if(candidates, [&](const Timed& one) {
        return one.solver == choice.solver && one.config == choice.candidate.config;
      });
      if (timed == candidates.end()) continue;
      if (std::exchange(is_chosen, false)) sums.regret += std::log(timed->seconds / quickest);
      sums.error += std::pow(std::log(choice.candidate.seconds / timed->seconds), 2);
      ++count;
    }
  }
  return {std::exp(std::sqrt(sums.error / count)),
          std::exp(sums.regret / static_cast<double>(samples.size()))};
}

/// Moves one constant at a time, in ever smaller steps, while that helps.
GpuCosts fitted(GpuCosts costs, const DeviceInfo& device, const std::vector<Sample>& samples) {
  constexpr double kLeastGain = 0.998;
  const auto loss = [&](const GpuCosts& tried) {
    const Fit fit = fit_of(tried, device, samples);
    // Choosing well matters more than estimating well.
    return fit.error * std::pow(fit.regret, 4);
  };
  double least = loss(costs);
  for (const double step : {1.5, 1.2, 1.05}) {
    for (const Constant& constant : kConstants) {
      for (const double factor : {step, 1 / step}) {
        GpuCosts tried = costs;
        tried.*constant.value *= factor;
        if (const double found = loss(tried); found < kLeastGain * least) {
          least = found;
          costs = tried;
          break;
        }
      }
    }
  }
  return costs;
}

void run() {
  const DeviceInfo device = describe(Device::cuda());
  std::vector<Sample> samples;
  for (const Problem& problem : problems(device.device))
    samples.push_back(measure_candidates(problem));
  const GpuCosts& present = gpu::costs_of(device);
  const GpuCosts best = fitted(present, device, samples);
  for (const auto& [name, costs] : {std::pair("present", &present), std::pair("fitted", &best)}) {
    const Fit fit = fit_of(*costs, device, samples);
    fmt::print(
        "// The {} profile: estimates are off by a factor of {:.2f}, and its choices take {:.3f} "
        "times the best.\n",
        name, fit.error, fit.regret);
  }
  fmt::print("constexpr GpuCosts kFitted{{  // {}\n", device.name);
  for (const auto& [name, value] : kConstants) {
    if (best.*value != GpuCosts{}.*value) fmt::print("    .{} = {:.3g},\n", name, best.*value);
  }
  fmt::print("}};\n");
}

}  // namespace
}  // namespace anymul

int main() try { anymul::run(); } catch (const std::exception& error) {
  fmt::print(stderr, "fit_costs: {}\n", error.what());
  return 1;
}
