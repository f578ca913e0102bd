#include "cpu/tiled/driver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "cpu/simd/finish.hpp"
#include "cpu/threads.hpp"
#include "cpu/tiled/patch_reader.hpp"
#include "cpu/tiled/tiling.hpp"

namespace anymul::cpu {
namespace {

/// Where each lies in a `Config`.
enum Setting { kVariant = 0, kMostPixels = 1, kMostFilters = 2, kWorkers = 3 };

constexpr std::size_t kCandidates = 4;
/// What it costs to bring in the other threads.
constexpr double kWakingCycles = 20e3;

void find_windows(const Tile& tile, const Patch& patch, Index padded_pixels,
                  std::int32_t* windows) {
  std::int32_t* next = windows;
  for (Index image = 0; image < tile.images.count; ++image) {
    for (Index row = 0; row < tile.rows.count; ++row) {
      const Index line = image * patch.rows.size() + row * patch.rows.output_step;
      for (Index column = 0; column < tile.columns.count; ++column) {
        *next++ = static_cast<std::int32_t>(line * patch.columns.size() +
                                            column * patch.columns.output_step);
      }
    }
  }
  std::fill(next, windows + padded_pixels, next[-1]);
}

class TiledKernel final : public Kernel {
 public:
  TiledKernel(const Task& task, std::unique_ptr<Method> method, const Config& config)
      : task_(with_long_lines(task)),
        method_(std::move(method)),
        tiling_(task_, *method_, config[kMostPixels], config[kMostFilters]),
        reader_(task_, method_->recipe().element),
        finish_(tile_finisher()),
        workers_(config[kWorkers]) {
    method_->prepare();
  }

  [[nodiscard]] std::string weight_format() const override {
    const Recipe& recipe = method_->recipe();
    const Panels& panels = recipe.panels;
    return fmt::format("{} {} {}x{} chunk={} panel={}/{} across={}", recipe.weight_format,
                       to_string(recipe.element), panels.word_channels, to_string(panels.word),
                       panels.chunk_channels, panels.panel_filters, panels.lanes,
                       recipe.input_stride.has_value());
  }

  void pack_weights(const Source& w, std::byte* packed, Stream /*stream*/) const override {
    constexpr Index kBytesPerWorker = 1 << 16;
    const Panels& panels = method_->recipe().panels;
    const Index per_chunk = ceil_div(panels.filters, panels.panel_filters);
    const Index per_group = per_chunk * panels.chunks();
    const auto workers =
        static_cast<int>(std::min<Index>(ceil_div(panels.bytes(), kBytesPerWorker), num_threads()));
    parallel_for(panels.groups * per_group, workers, [&](Index index, int /*worker*/) {
      const Index filter = index % per_chunk * panels.panel_filters;
      const Panel panel{index / per_group,
                        panels.chunk(index % per_group / per_chunk),
                        {filter, std::min(panels.panel_filters, panels.filters - filter)}};
      method_->pack(task_, w, panel, packed, panels.place(panel.group, panel.channels, filter));
    });
  }

  void run(const Arguments& arguments) const override {
    Arguments call = arguments;
    call.epilogue = with_own_strides(arguments.epilogue);
    parallel_for(tiling_.tiles(), workers_, [&](Index index, int worker) {
      compute(tiling_.tile(index), call, call.workspace + worker * tiling_.workspace().bytes);
    });
  }

 private:
  /// This kernel may have merged or exchanged the axes that the caller counts in.
  [[nodiscard]] Epilogue with_own_strides(Epilogue epilogue) const {
    for_each_image_strides([](ImageStrides& to, const ImageStrides& own) { to = own; }, epilogue,
                           task_.epilogue);
    for_each_channel_input(
        [](ChannelInput& to, const ChannelInput& own) { to.strides = own.strides; }, epilogue,
        task_.epilogue);
    return epilogue;
  }

  void read_patch(const Source& x, const Tile& tile, const Patch& patch, std::byte* to) const {
    const Geometry& g = task_.geometry;
    const Recipe& recipe = method_->recipe();
    const Index first = g.offset(g.x.group, tile.group) + patch.channels.first * g.x.channel;
    if (recipe.input_stride) {
      const Index stride = *recipe.input_stride;
      reader_.read(x, tile, patch, first + tile.filters.first * stride, stride, tile.filters.count,
                   to);
    } else {
      reader_.read(x, tile, patch, first, g.x.channel, patch.channels.count, to);
    }
  }

  /// Points `step` at its weights, which it packs into `room` unless they are packed already.
  void find_weights(Step& step, Index chunk, std::byte* room) const {
    const Tile& tile = step.tile;
    if (!tiling_.step_panels()) {
      const Panels& panels = method_->recipe().panels;
      const Range next = panels.chunk((chunk + 1) % panels.chunks());
      step.place = panels.place(tile.group, step.patch.channels, tile.filters.first);
      step.next_words = panels.place(tile.group, next, tile.filters.first).words;
      return;
    }
    const Panels& panels = *tiling_.step_panels();
    const Range channels{0, step.patch.channels.count};
    for (Index filter = 0; filter < tile.filters.count; filter += panels.panel_filters) {
      const Range filters{tile.filters.first + filter,
                          std::min(panels.panel_filters, tile.filters.count - filter)};
      method_->pack(task_, step.w, {tile.group, step.patch.channels, filters}, room,
                    panels.place(0, channels, filter));
    }
    step.packed_w = room;
    step.place = panels.place(0, channels, 0);
  }

  void compute(const Tile& tile, const Arguments& call, std::byte* memory) const {
    const Recipe& recipe = method_->recipe();
    const Tiling::Workspace& layout = tiling_.workspace();
    const Index pixels = tiling_.padded_pixels(tile);
    const Index filters = tiling_.padded_filters(tile);
    const Index count = pixels * filters;
    const Strides strides = recipe.sums_by_filter ? Strides{1, pixels} : Strides{filters, 1};
    const Sums sums{memory + layout.sums, recipe.sum, strides};
    auto* wide_sums = reinterpret_cast<std::int64_t*>(memory + layout.wide_sums);
    auto* windows = reinterpret_cast<std::int32_t*>(memory + layout.windows);

    if (tiling_.widens()) std::fill_n(wide_sums, count, 0);
    for (Index chunk = 0; chunk < recipe.panels.chunks(); ++chunk) {
      Patch patch = tiling_.patch(tile, recipe.panels.chunk(chunk));
      patch.data = memory + layout.patch;
      patch.windows = windows;
      if (chunk == 0) find_windows(tile, patch, pixels, windows);
      if (chunk == 0 || tiling_.widens()) std::memset(sums.data, 0, count * size_of(sums.type));
      read_patch(call.x, tile, patch, memory + layout.patch);
      Step step{tile, patch, sums, call.w, call.packed_w};
      step.scratch = memory + layout.scratch;
      find_weights(step, chunk, memory + layout.weights);
      method_->accumulate(step);
      if (tiling_.widens()) {
        std::transform(wide_sums, wide_sums + count, static_cast<const std::int32_t*>(sums.data),
                       wide_sums, std::plus());
      }
    }
    finish_(call.epilogue, task_.geometry, tile,
            tiling_.widens() ? Sums{wide_sums, DType::i64, strides} : sums);
  }

  Task task_;
  std::unique_ptr<Method> method_;
  Tiling tiling_;
  PatchReader reader_;
  TileFinisher* finish_;
  int workers_;
};

}  // namespace

void add_candidates(Offer& offer, const Task& task, const DeviceInfo& device, const Method& method,
                    int variant) {
  const Task merged = with_long_lines(task);
  std::vector<Candidate> found;
  double least_cycles = std::numeric_limits<double>::infinity();
  for (const int pixels : {3072, 1536, 1024, 768, 512, 384, 256, 192, 96, 48, 12}) {
    for (const int filters : {512, 256, 128, 64, 16}) {
      const Tiling tiling(merged, method, pixels, filters);
      const auto bytes = static_cast<std::size_t>(tiling.workspace().bytes);
      const std::size_t packed_bytes = tiling.step_panels() ? 0 : method.recipe().panels.bytes();
      const std::size_t taken = task.prepared_weights ? 0 : block_bytes(packed_bytes);
      const std::size_t room =
          std::min(task.workspace_limit - std::min(task.workspace_limit, taken), kLargestShare);
      if (bytes > room) continue;
      double cycles = tiling.cycles(device.cache_bytes);
      least_cycles = std::min(least_cycles, cycles);

      const auto tiles = static_cast<double>(tiling.tiles());
      const auto workers =
          std::min({static_cast<Index>(room / bytes), Index{device.processors}, tiling.tiles(),
                    static_cast<Index>(cycles / kWakingCycles) + 1});
      if (workers > 1) {
        // Threads run at different speeds, so some wait for a part of the last tile.
        cycles = cycles / tiles * (std::ceil(tiles / static_cast<double>(workers)) + 0.3) +
                 kWakingCycles;
      }
      found.push_back({{variant, pixels, filters, static_cast<int>(workers)},
                       cycles,
                       bytes * workers,
                       packed_bytes});
    }
  }
  if (found.empty()) {
    if (offer.candidates.empty()) offer.declined = "its smallest tile exceeds the workspace limit";
    return;
  }
  std::ranges::stable_sort(found, {}, &Candidate::seconds);
  const auto same_tiles = [](const Candidate& a, const Candidate& b) {
    return a.seconds == b.seconds;
  };
  found.erase(std::unique(found.begin(), found.end(), same_tiles), found.end());
  found.resize(std::min(found.size(), kCandidates));

  // Solvers add in different orders, so the choice among them must not depend on the threads: each
  // gets its time on one thread, divided by the same speed-up.
  const double speedup = std::clamp(task.products() / 2e6, 1.0, 1.0 * device.processors);
  const double seconds = least_cycles / speedup / device.clock_hz;
  const double best = found.front().seconds;
  for (Candidate& candidate : found) {
    candidate.seconds = candidate.seconds / best * seconds;
    offer.candidates.push_back(candidate);
  }
  offer.declined.clear();
}

std::string describe_tiling(const Config& config) {
  return fmt::format("tile={}x{} threads={}", config[kMostPixels], config[kMostFilters],
                     config[kWorkers]);
}

std::unique_ptr<Kernel> make_kernel(const Task& task, std::unique_ptr<Method> method,
                                    const Config& config) {
  return std::make_unique<TiledKernel>(task, std::move(method), config);
}

}  // namespace anymul::cpu
