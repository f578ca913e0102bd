#include "measure/cuda/probes.hpp"

#include <algorithm>

#include "anymul/tensor.hpp"
#include "core/fail.hpp"
#include "cuda/tensor_core/mma/shape.hpp"
#include "cuda/tensor_core/shared/route.hpp"
#include "measure/random.hpp"
#include "measure/timer.hpp"
#include "plan/backends.hpp"

namespace anymul::gpu {
namespace {

MathKind math_for(DType type, const DeviceInfo& device) {
  if (device.compute_capability < 80) fail("{} lacks the tensor cores of sm_80", device.name);
  switch (type) {
    case DType::f16:
      return MathKind::f16;
    case DType::bf16:
      return MathKind::bf16;
    case DType::f32:
      return MathKind::tf32;
    case DType::f64:
      return MathKind::f64;
    default:
      return MathKind::int8;
  }
}

}  // namespace

double tensor_ceiling(Device device, DType type) {
  const DeviceInfo info = describe(device);
  const MathKind math = math_for(type, info);
  const auto repeat = kHopperTier.obstacle(math, info).empty() ? hopper::repeat_instruction
                                                               : mma_tier::repeat_instruction;
  const Tensor sink(TensorSpec::dense(DType::f64, {1}, device));
  synchronize(device);
  double sums = 0;
  const measure::Timing timing = measure::time_call(
      device, [&](Stream stream) { sums = repeat(math, info.processors, sink.data, stream); });
  return sums * kChunkBytes / element_bytes(math) / timing.best;
}

std::vector<WarpCycles> measure_cycles(Device device, DType type, std::int64_t rows,
                                       std::int64_t columns, std::int64_t depth) {
  constexpr std::int64_t kLargest = 1 << 16;
  if (std::min({rows, columns, depth}) < 1 || std::max({rows, columns, depth}) > kLargest) {
    fail("cycles: sizes must be 1 to {}, not {}x{}x{}", kLargest, rows, columns, depth);
  }
  const MathKind math = math_for(type, describe(device));
  const DeviceScope scope(device);
  if (math == MathKind::int8) type = DType::i8;
  const std::int64_t pitch = round_up(depth, kChunkBytes);
  const auto operand = [&](std::int64_t count, measure::Role role) {
    return measure::random_tensor(TensorSpec::dense(type, {count, pitch}, device),
                                  measure::distribution_for({}, type, role), 1);
  };
  const Tensor x = operand(rows, measure::Role::x);
  const Tensor w = operand(columns, measure::Role::w);
  const DType sum_type = math == MathKind::int8 ? DType::i32 : type;
  const Tensor out(TensorSpec::dense(sum_type, {rows, columns}, device));

  const auto bytes = static_cast<int>(depth) * element_bytes(math);
  const Box box{.columns = rows};
  Work work{.x = {.data = static_cast<const std::byte*>(x.data),
                  .column = pitch * element_bytes(math),
                  .bytes = bytes,
                  .flat = true},
            .w = {.data = static_cast<const std::byte*>(w.data),
                  .filter = pitch * element_bytes(math),
                  .bytes = bytes},
            .piece = {.columns = FastDivisor(rows), .pixels = static_cast<int>(rows)},
            .tiling = tiling_for(box, columns, {{mma_tier::kTilePixels, mma_tier::kWarpFilters}}),
            .filters = static_cast<int>(columns),
            .epilogue = {.out_dtype = sum_type,
                         .out_strides = {.channel = 1, .column = columns},
                         .out = out.data}};
  work.schedule.phases[0].chunks = FastDivisor(ceil_div(bytes, kChunkBytes));

  std::vector<WarpCycles> records(static_cast<std::size_t>(work.tiling.count) * mma_tier::kThreads /
                                  32);
  const std::size_t record_bytes = records.size() * sizeof(WarpCycles);
  const auto on_device = scope.allocate(record_bytes);
  // The first run warms the caches.
  for (int run = 0; run < 2; ++run) {
    mma_tier::run_instrumented(math, work, reinterpret_cast<WarpCycles*>(on_device.get()));
  }
  scope->copy_bytes(on_device.get(), records.data(), record_bytes, {});
  scope->synchronize({});
  return records;
}

}  // namespace anymul::gpu
