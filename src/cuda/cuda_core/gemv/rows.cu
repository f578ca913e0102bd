// One look-up for each product. With so few rows, lifting the weights would cost more than that.
#include "cuda/cuda_core/gemv/rows.hpp"

#include "core/divide.hpp"
#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"

namespace anymul::gpu::gemv {
namespace {

constexpr int kWords = kCodes / 4;
constexpr std::uint32_t kEachByte = 0x01010101;

struct Bytes {
  std::uint32_t words[kWords] = {};
};

/// One operand's codes.
struct Codes {
  const std::uint8_t* data;
  std::int64_t stride;  ///< along the sum
  // Together these turn four codes into what they stand for, plus `offset`, as unsigned bytes.
  std::uint32_t mask;
  std::int32_t offset;

  Codes(const Source& source, std::int64_t channel_stride)
      : data(static_cast<const std::uint8_t*>(source.data)), stride(channel_stride) {
    const OperandType& type = source.type;
    const bool is_masked = type.format == OperandFormat::unsigned_int;
    mask = kEachByte * (is_masked ? (1U << type.bits) - 1 : 0xff);
    offset = type.dtype == DType::i8 && !is_masked ? 128 : 0;
  }

  /// From `channel` on, of the sum that starts at `origin`. Zeros follow the last.
  __device__ __forceinline__ Bytes load(std::int64_t origin, int channel, int channels) const {
    const std::uint8_t* first = data + origin + channel * stride;
    if (stride == 1 && channel + kCodes <= channels &&
        reinterpret_cast<std::uintptr_t>(first) % kCodes == 0) {
      const uint4 vector = *reinterpret_cast<const uint4*>(first);
      return {{vector.x, vector.y, vector.z, vector.w}};
    }
    Bytes bytes;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
#pragma unroll 1
      for (int at = 4 * word; at < min(4 * word + 4, channels - channel); ++at) {
        bytes.words[word] |= std::uint32_t{first[at * stride]} << at % 4 * 8;
      }
    }
    return bytes;
  }

  __device__ __forceinline__ std::uint32_t add_up(std::uint32_t word, std::uint32_t sum) const {
    return __dp4a((word & mask) ^ offset * kEachByte, kEachByte, sum);
  }
};

struct Job {
  Geometry geometry;
  Codes x;
  Codes w;
  Table table;
  Epilogue epilogue;  ///< without the sums of codes
  int lanes;
  int teams;
  FastDivisor pixels;
  FastDivisor filter_sets;
};

/// A lane's share of one row's sums. Those of codes are for the zero points.
struct Sums {
  std::uint32_t products[kFilters] = {};
  std::uint32_t of_w[kFilters] = {};
  std::uint32_t of_x = 0;
};

struct Step {
  Bytes x;
  Bytes w[kFilters];
};

template <class LookUp>
__device__ __forceinline__ void add_step(const Job& job, const Step& step, const LookUp& look_up,
                                         Sums& sums) {
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    sums.of_x = job.x.add_up(step.x.words[word], sums.of_x);
#pragma unroll
    for (int filter = 0; filter < kFilters; ++filter) {
      sums.of_w[filter] = job.w.add_up(step.w[filter].words[word], sums.of_w[filter]);
    }
#pragma unroll
    for (int byte = 0; byte < 4; ++byte) {
      const std::uint32_t row = 2 * __byte_perm(step.x.words[word], 0, 0x4404 | byte << 4);
#pragma unroll
      for (int filter = 0; filter < kFilters; ++filter) {
        // One instruction picks w's byte, doubles it and adds the row.
        sums.products[filter] += look_up(__dp4a(step.w[filter].words[word], 2U << 8 * byte, row));
      }
    }
  }
}

__device__ __forceinline__ std::int64_t sum_of_lanes(std::uint32_t own, int lanes) {
  std::int64_t sum = own;
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  return sum;
}

template <class LookUp>
__device__ __forceinline__ void multiply_row(const Job& job, int team, bool exists,
                                             const LookUp& look_up) {
  const Geometry& geometry = job.geometry;
  const auto [rest, position] = job.pixels.divide(team);
  const auto [group, filter_set] = job.filter_sets.divide(rest);
  const Pixel pixel = pixel_at(geometry, group, position);
  const std::int64_t first_filter = std::int64_t{filter_set} * kFilters;
  const std::int64_t x_origin = offset_of(geometry, geometry.x,
                                          {group, pixel.image, geometry.rows.source(pixel.row, 0),
                                           geometry.columns.source(pixel.column, 0)});
  const std::int64_t w_origin =
      geometry.offset(geometry.w.group, group) + first_filter * geometry.w.filter;
  const auto last_filter =
      static_cast<int>(min(geometry.filters - first_filter, std::int64_t{kFilters})) - 1;
  const auto channels = static_cast<int>(geometry.channels);
  const auto load = [&](int channel) {
    Step step{job.x.load(x_origin, channel, channels)};
#pragma unroll
    for (int filter = 0; filter < kFilters; ++filter) {
      step.w[filter] =
          job.w.load(w_origin + min(filter, last_filter) * geometry.w.filter, channel, channels);
    }
    return step;
  };

  const int lane = static_cast<int>(threadIdx.x) & (job.lanes - 1);
  const int stride = job.lanes * kCodes;
  Sums sums;
  Step next = load(lane * kCodes);
#pragma unroll 1
  for (int channel = lane * kCodes; channel < channels; channel += stride) {
    const Step step = next;
    if (channel + stride < channels) next = load(channel + stride);
    add_step(job, step, look_up, sums);
  }

  std::int64_t products = 0;
  std::int64_t of_w = 0;
#pragma unroll
  for (int filter = 0; filter < kFilters; ++filter) {
    const std::int64_t totals[]{sum_of_lanes(sums.products[filter], job.lanes),
                                sum_of_lanes(sums.of_w[filter], job.lanes)};
    if (lane == filter) products = totals[0], of_w = totals[1];
  }
  const std::int64_t loaded = round_up(channels, kCodes);
  const std::int64_t of_x = sum_of_lanes(sums.of_x, job.lanes) - loaded * job.x.offset;
  if (!exists || lane > last_filter) return;

  const Epilogue& epilogue = job.epilogue;
  const SingleOutput<float> at{epilogue, geometry, pixel, first_filter + lane};
  const std::int64_t x_zero = read(epilogue.x_zero_point, at, epilogue.common_x_zero_point);
  const std::int64_t w_zero = read(epilogue.w_zero_point, at, epilogue.common_w_zero_point);
  products += std::int64_t{channels} * job.table.lowest - (loaded - channels) * job.table.of_zeros;
  of_w -= loaded * job.w.offset;
  finish(epilogue, geometry, pixel, at.filter,
         without_zero_points(products, x_zero * (channels * w_zero - of_w), w_zero, of_x));
}

template <bool kStagesTable>
__global__ void __launch_bounds__(kThreads, 1) multiply_rows(const __grid_constant__ Job job) {
  extern __shared__ uint4 staged[];
  if constexpr (kStagesTable) {
    // The table is constant, so its copy overlaps the kernel before.
    for (unsigned at = threadIdx.x; at < kTableBytes / sizeof(uint4); at += kThreads) {
      copy_async(shared_address(staged + at),
                 reinterpret_cast<const uint4*>(job.table.entries) + at);
    }
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();  // Any thread may read any entry.
  }
  take_turn_in_stream();
  const auto look_up = [&](std::uint32_t byte) {
    const auto* table = kStagesTable ? reinterpret_cast<const std::byte*>(staged)
                                     : reinterpret_cast<const std::byte*>(job.table.entries);
    const auto* entry = reinterpret_cast<const std::uint16_t*>(table + byte);
    return kStagesTable ? *entry : __ldg(entry);
  };

  // Consecutive warps' worth of teams go to different blocks, which keeps those evenly loaded.
  const int per_warp = kWarp / job.lanes;
  const int warps = static_cast<int>(gridDim.x) * (kThreads / kWarp);
#pragma unroll 1
  for (int warp = warp_index() * gridDim.x + blockIdx.x; warp * per_warp < job.teams;
       warp += warps) {
    const int team = warp * per_warp + lane_index() / job.lanes;
    multiply_row(job, min(team, job.teams - 1), team < job.teams, look_up);
  }
}

}  // namespace

void run_rows(const Task& task, const Table& table, const Settings& settings, int blocks,
              const Arguments& arguments) {
  const Geometry& geometry = task.geometry;
  Job job{geometry,
          {arguments.x, geometry.x.channel},
          {arguments.w, geometry.w.channel},
          table,
          arguments.epilogue,
          settings.lanes,
          static_cast<int>(team_count(geometry)),
          FastDivisor(geometry.pixels()),
          FastDivisor(ceil_div<std::int64_t>(geometry.filters, kFilters))};
  job.epilogue.filter_offset.present = job.epilogue.window_sum.present = false;
  const std::size_t bytes = settings.stages_table ? kTableBytes : 0;
  launch(settings.stages_table ? multiply_rows<true> : multiply_rows<false>,
         {"gemv", arguments.stream, blocks, kThreads, bytes, bytes}, job);
}

}  // namespace anymul::gpu::gemv
