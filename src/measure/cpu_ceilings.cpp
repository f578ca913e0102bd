#include "measure/cpu_ceilings.hpp"

#include <vector>

#include "anymul/error.hpp"
#include "cpu/simd/dot_products.hpp"
#include "cpu/simd/probes.hpp"
#include "cpu/threads.hpp"
#include "measure/timer.hpp"
#include "multiplier/model.hpp"

namespace anymul::cpu {
namespace {

template <class Call>
double best_seconds(const Call& call) {
  return measure::time_call(Device::cpu(), [&](Stream /*stream*/) { call(); },
                            {.budget_seconds = 0.02})
      .best;
}

struct alignas(64) CacheLine {
  std::uint32_t words[16];
};

std::vector<std::int32_t> random_bytes(const Multiplier& multiplier, measure::Role role,
                                       measure::Codes codes, Index count) {
  const DType type = multiplier.format() == OperandFormat::unsigned_int ? DType::u8 : DType::i8;
  const Tensor tensor = measure::random_tensor(
      TensorSpec::dense(type, {count}), measure::distribution_for(multiplier, type, role, codes),
      role == measure::Role::x ? 1 : 2);
  const auto* bytes = static_cast<const std::uint8_t*>(tensor.data);
  return {bytes, bytes + count};
}

}  // namespace

double bandwidth_ceiling() {
  constexpr Index kPieces = 128;
  constexpr Index kPieceLines = (1 << 20) / sizeof(CacheLine);
  const std::vector<CacheLine> memory(kPieces * kPieceLines);
  std::vector<std::uint32_t> sums(kPieces);
  const double seconds = best_seconds([&] {
    parallel_for(kPieces, num_threads(), [&](Index piece, int /*worker*/) {
      sums[piece] =
          probe_kernels().sum(&memory[piece * kPieceLines], kPieceLines * sizeof(CacheLine));
    });
  });
  return static_cast<double>(memory.size() * sizeof(CacheLine)) / seconds;
}

double arithmetic_ceiling(DType type) {
  const DotKernels kernels = dot_kernels();
  DotKernel kernel = is_float(type) ? kernels.products.f32 : kernels.signed_w;
  if (type == DType::f64) kernel = kernels.f64;
  if (type == DType::bf16 && kernels.products.bf16.run != nullptr) kernel = kernels.products.bf16;

  constexpr Index kDepth = 96;
  constexpr Index kPixels = 200 * kDotPixels;
  constexpr Index kCalls = 8;
  const Index tasks = 4 * Index{num_threads()};
  const std::vector<CacheLine> zeros(kDepth * 4);
  const std::vector<std::int32_t> windows(kPixels);
  const double seconds = best_seconds([&] {
    parallel_for(tasks, num_threads(), [&](Index /*task*/, int /*worker*/) {
      CacheLine sums[4] = {};
      for (Index call = 0; call < kCalls; ++call) {
        kernel.run({.x = zeros.data(),
                    .windows = windows.data(),
                    .pixels = kPixels,
                    .runs = {.length = kDepth},
                    .w = zeros.data(),
                    .filters = kernel.panel_filters,
                    .sums = sums,
                    .overwrite = true,
                    .next_w = zeros.data()});
      }
    });
  });
  return static_cast<double>(tasks * kCalls * kPixels * kDepth * kernel.panel_filters *
                             kernel.word_channels) /
         seconds;
}

double gather_loop_rate(const Multiplier& multiplier, measure::Codes codes) {
  if (multiplier.format() == OperandFormat::native || multiplier.model().byte_table().empty()) {
    throw InvalidArgument("gather loop: got " + multiplier.name() +
                          ", expected an integer multiplier of at most 8 bits");
  }
  constexpr Index kRows = 32;
  constexpr Index kDepth = 576;
  const auto x = random_bytes(multiplier, measure::Role::x, codes, kRows * kDepth);
  const auto w = random_bytes(multiplier, measure::Role::w, codes, kDepth * kGatherColumns);
  std::vector<std::int32_t> out(kRows * kGatherColumns);
  const std::int32_t* table = multiplier.model().byte_table().data();
  const double seconds = best_seconds(
      [&] { probe_kernels().gather_loop(table, x.data(), w.data(), out.data(), kRows, kDepth); });
  return static_cast<double>(kRows * kDepth * kGatherColumns) / seconds;
}

}  // namespace anymul::cpu
