// Every fitted number of the GPU solvers' estimates. Estimates only rank candidates: no result
// depends on them, beyond the order of a float sum.
//
// `build/PRESET/bin/fit_costs` times candidates on the GPU at hand, and prints the profile that
// predicts those times best.
#pragma once

#include "core/device_info.hpp"

namespace anymul {

/// The defaults are those of an H100. Cycles are one multiprocessor's, and instructions one lane's.
struct GpuCosts {
  // Any kernel.
  double launch_seconds = 2e-6;    ///< of the shortest
  double pass_seconds = 3e-6;      ///< of the shortest one before or after a main kernel
  double memory_efficiency = 0.9;  ///< the share of the bandwidth that it gets
  double busy_lanes = 96;          ///< of 128, that run an instruction in a cycle

  // Both tiers of tensor cores.
  double exposed_share = 0.1;  ///< of the shorter of arithmetic and traffic, that the longer leaves
  double idle_waves = 0.7;     ///< of tiles, during which memory starts up and drains
  double partial_sum_traffic = 1.5;  ///< they are written and read, partly within L2
  double pack_cycles_per_weight = 0.8;

  // `hopper`. A sum takes one chunk of products.
  double wgmma_sums_per_cycle = 27;
  double tma_bytes_per_cycle = 60;
  double busy_x_bytes_per_cycle = 31;  ///< L2's limit, once all multiprocessors copy
  double busy_w_bytes_per_cycle = 48;  ///< more, since neighbours ask for the same lines
  double least_l2_load = 0.25;         ///< the share of that limit's time that a single block pays
  double look_up_cycles_per_pixel = 3;
  double lifting_latency = 190;  ///< between the products of a warpgroup that waits for its own
  double look_up_latency = 470;
  double sliding_cycles = 160;
  double skew_cycles_per_pixel = 0.5;
  double skew_cycles_per_tile = 800;
  double skewed_traffic = 1.6;  ///< a skewed row straddles two lines of L2
  double wgmma_cycles_per_tile = 600;
  double stored_sums_per_cycle = 14;
  double cycles_per_cluster = 2000;
  double cluster_time = 0.98;  ///< copying less draws less power, which raises the clock
  double unhidden_start_cycles = 1000;
  double tile_latency = 1700;  ///< the least time from one tile to the next, however shallow
  double tile_latency_per_filter = 17;

  // `mma`.
  double mma_float_sums_per_cycle = 10;
  double mma_int8_sums_per_cycle = 17;
  double mma_f64_sums_per_cycle = 5.5;
  double mma_bytes_per_cycle = 28;
  double mma_look_up_cycles_per_pixel = 2.9;
  double mma_cycles_per_tile = 2500;
  double mma_least_waves = 1.25;  ///< a block that is alone cannot hide its own waits

  // `logarithmic` and `truncated`, whose tiles cost what those of `mma` do, and `float-lookup`.
  double added_mma_sums_per_cycle = 1.05;
  double added_fma_sums_per_cycle = 1.3;
  double truncated_sums_per_cycle = 0.45;
  double float_lookup_cycles_per_chunk = 100000;

  // Instructions for one product of decoded operands, without tensor cores.
  double float_product = 1.5;
  double f64_product = 2.5;
  double integer_product = 3;
  double table_product = 22;
  double large_table_product = 300;  ///< over 16 bits of operands, which miss the caches
  double whole_array_product = 12;
  double truncated_product = 40;
  double baugh_wooley_product = 100;
  double broken_or_mitchell_product = 36;
  double product_per_term = 25;
  double simple_core_product = 14;

  // `per-product`, in instructions.
  double tile_output = 150;
  double tile_fetch = 2.5;
  double tile_short_cut_product = 8.5;
  double tile_least_waves = 1.7;  ///< a block that is alone cannot keep its multiprocessor busy

  // `direct`, in instructions unless named.
  double cycles_per_wait = 400;       ///< for memory
  double cycles_per_instruction = 3;  ///< of a thread that nothing holds up
  double read_operand = 7;
  double read_and_quantize = 14;
  double dot_thread = 400;
  double dot_tap = 50;
  double dot_batch = 120;
  double strip_thread = 200;
  double strip_output = 20;
  double strip_plane_product = 10;
  double strip_short_cut_product = 7;
  double strip_short_cut_decode = 45;
  double sliding_reads = 3.6;  ///< of x, for an output at stride 1
  double reads_per_tap = 2.5;

  // `lookup`, in cycles for a step and then in instructions.
  double lookup_cycles_per_pixel = 1.1;
  double lookup_step_latency = 700;
  double lookup_cycles_per_tile = 8000;
  double expand_from_shared_cycles = 700;
  double expand_from_global_cycles = 850;
  double lookup_pack_code = 25;
  double lookup_add_sum = 20;
  double lookup_output = 170;
  double lookup_pack_traffic = 20;  ///< times the bytes of the packed weights

  // `gemv`.
  double gemv_products_per_cycle = 9;  ///< 32 random look-ups meet in a bank 3.5 times
  double gemv_unstaged_time = 4;       ///< times as long, with the table in global memory
  double gemv_strided_time = 12;       ///< times as long, with the codes loaded one by one
  double gemv_cycles_per_row = 150;    ///< of a warp
  double gemv_step_latency = 900;
  double gemv_staging_cycles = 3000;

  // `winograd`.
  double transform_efficiency = 0.8;  ///< the share of the bandwidth that a transform gets
};

namespace gpu {

/// The profile of the device's family.
const GpuCosts& costs_of(const DeviceInfo& device);

/// What moving `bytes` takes a kernel that does little else, without its start.
double moving_seconds(const DeviceInfo& device, double bytes);

}  // namespace gpu
}  // namespace anymul
