// Byte tables that do not separate cheaply, read a row at a time.
#include <algorithm>
#include <span>
#include <vector>

#include "cpu/methods/methods.hpp"
#include "cpu/simd/lookups.hpp"
#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul::cpu {
namespace {

class TableRows : public Method {
 public:
  [[nodiscard]] Index scratch_bytes(const Tile& tile, const Patch& patch) const override {
    return lookup_scratch_bytes(patch.pitch * recipe_.panels.taps, tile.pixels());
  }

 protected:
  TableRows(const Task& task, InputStride input_stride)
      : Method(task, input_stride),
        kernels_(lookup_kernels()),
        table_(task.multiplier().model().byte_table()) {
    constexpr Index kChunkDepth = 256;
    Panels& panels = recipe_.panels;
    panels.word = DType::u8;
    panels.lanes = panels.panel_filters = kernels_.lanes;
    // Whole blocks of 16 channels are the quickest to unfold.
    const Index most = std::min<Index>(kChunkDepth / panels.taps, 128);
    limit_chunks(most >= 16 ? most / 16 * 16 : most);
    recipe_.weight_format = "codes";
    recipe_.element = DType::u8;
    recipe_.sum = DType::i32;
    recipe_.pixel_multiple = kLookupPixels;
    const Index run =
        input_stride ? 16 : std::min<Index>(panels.chunk_channels * task.geometry.columns.taps, 16);
    recipe_.per_input = 1.5 * static_cast<double>(panels.taps) / static_cast<double>(run);
  }

  [[nodiscard]] Lookups lookups(const Step& step, const void* table) const {
    return {.patch = &step.patch,
            .pixels = round_up(step.tile.pixels(), kLookupPixels),
            .w = reinterpret_cast<const std::uint8_t*>(step.panels()),
            .filters = step.tile.filters.count,
            .table = table,
            .sums = step.sums,
            .scratch = step.scratch,
            .input_per_filter = recipe_.input_stride.has_value()};
  }

  LookupKernels kernels_;
  std::span<const std::int32_t> table_;
};

class PermutedRows final : public TableRows {
 public:
  PermutedRows(const Task& task, InputStride input_stride, PermuteKernel kernel,
               std::int32_t lowest)
      : TableRows(task, input_stride), kernel_(kernel), lowest_(lowest) {
    recipe_.sums_by_filter = true;
    recipe_.per_product = kernel.cycles_per_product;
    recipe_.per_weight = 4;
    recipe_.per_sum = 0.2;
  }

  void prepare() override {
    rows_.resize(kByteCodes);
    for (int x = 0; x < kByteCodes; ++x) {
      for (int w = 0; w < kByteCodes; ++w) {
        const std::int32_t entry = table_[x * kByteCodes + w] - lowest_;
        rows_[w].low[x] = static_cast<std::uint8_t>(entry);
        rows_[w].high[x] = static_cast<std::uint8_t>(entry >> 8);
      }
    }
  }

  void accumulate(const Step& step) const override {
    Lookups call = lookups(step, rows_.data());
    call.bias = lowest_;
    kernel_.run(call);
  }

 private:
  struct alignas(64) Row {
    std::uint8_t low[kByteCodes];
    std::uint8_t high[kByteCodes];
  };

  PermuteKernel kernel_;
  std::int32_t lowest_;
  std::vector<Row> rows_;
};

class ExpandedRows final : public TableRows {
 public:
  explicit ExpandedRows(const Task& task) : TableRows(task, {}) {
    const auto lanes = static_cast<double>(kernels_.lanes);
    recipe_.per_product = 1.4 / lanes;
    recipe_.per_weight = 55;
    recipe_.per_sum = 4 / lanes;
  }

  void prepare() override { rows_ = transposed(table_, 8, 8); }

  void accumulate(const Step& step) const override { kernels_.expand(lookups(step, rows_.data())); }

 private:
  std::vector<std::int32_t> rows_;
};

}  // namespace

std::unique_ptr<Method> make_permuted_rows(const Task& task, InputStride input_stride,
                                           bool by_quarters) {
  const LookupKernels kernels = lookup_kernels();
  const PermuteKernel kernel = by_quarters ? kernels.permute_quarters : kernels.permute_halves;
  if (kernel.run == nullptr) return nullptr;
  const auto [lowest, highest] = std::ranges::minmax(task.multiplier().model().byte_table());
  if (std::int64_t{highest} - lowest > 0xffff) return nullptr;
  return std::make_unique<PermutedRows>(task, input_stride, kernel, lowest);
}

std::unique_ptr<Method> make_expanded_rows(const Task& task) {
  return std::make_unique<ExpandedRows>(task);
}

}  // namespace anymul::cpu
