#include "cuda/cuda_core/lookup/solver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cuda/cuda_core/lookup/kernels.hpp"
#include "cuda/cuda_core/shared/cost.hpp"

namespace anymul::gpu {
namespace lookup {
namespace {

struct Settings {
  int tile_pixels;
  int splits;
  bool plane_in_shared_memory;

  static Settings of(const Config& config) { return {config[0], config[1], config[2] != 0}; }
  [[nodiscard]] Config config() const {
    return {tile_pixels, splits, plane_in_shared_memory ? 1 : 0};
  }
};

class LookupKernel final : public Kernel {
 public:
  LookupKernel(Task task, const DeviceInfo& device, const Settings& settings)
      : task_(std::move(task)),
        settings_(settings),
        processors_(device.processors),
        planes_(task_.multiplier()),
        layout_(Layout::of(task_, TablePlanes::count_for(task_.multiplier()), settings.splits)
                    .value()) {}

  [[nodiscard]] std::string weight_format() const override {
    return layout_.packing.folded ? "lookup, folded" : "lookup";
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    lookup::pack_weights(task_.geometry, w, packed, stream);
  }

  void run(const Arguments& arguments) const override {
    const Geometry& geometry = task_.geometry;
    const Piece& most = layout_.piece;
    Pixel at;
    for (at.group = 0; at.group < geometry.groups(); at.group += most.groups) {
      for (at.image = 0; at.image < geometry.images; at.image += most.images) {
        for (at.row = 0; at.row < geometry.rows.output; at.row += most.rows) {
          for (at.column = 0; at.column < geometry.columns.output; at.column += most.columns) {
            run_piece(arguments, {at, std::min(most.groups, geometry.groups() - at.group),
                                  std::min(most.images, geometry.images - at.image),
                                  std::min(most.rows, geometry.rows.output - at.row),
                                  std::min(most.columns, geometry.columns.output - at.column)});
          }
        }
      }
    }
  }

 private:
  void run_piece(const Arguments& arguments, const Piece& piece) const {
    const Call call = Call::of(task_, arguments);
    pack_codes(call, layout_.packing, piece, arguments.workspace, arguments.stream);

    const std::int64_t addend = call.geometry.depth() * planes_.lowest();
    const Sums sums = layout_.writes_output
                          ? output_sums(call, piece, addend)
                          : workspace_sums(call, piece,
                                           reinterpret_cast<std::uint32_t*>(arguments.workspace +
                                                                            layout_.code_bytes));
    Sweep sweep{.codes = arguments.workspace,
                .weights = arguments.packed_w,
                .sums = sums,
                .tile_pixels = settings_.tile_pixels,
                .processors = processors_,
                .plane_in_shared_memory = settings_.plane_in_shared_memory};
    for (int plane = 0; plane < layout_.planes; ++plane) {
      sweep.plane = planes_.plane(plane);
      sweep.sums.data = sums.data + sums.split_stride * layout_.splits * plane;
      run_tiles(layout_, piece, call.geometry.filters, sweep, arguments.stream);
    }
    if (!layout_.writes_output) finish_sums(call, layout_, piece, sums, addend, arguments.stream);
  }

  static Sums output_sums(const Call& call, const Piece& piece, std::int64_t addend) {
    const ImageStrides& strides = call.epilogue.out_strides;
    return {.data = static_cast<std::uint32_t*>(call.epilogue.out) +
                    offset_of(call.geometry, strides, piece.first),
            .strides = strides,
            .addend = static_cast<std::uint32_t>(addend)};
  }

  Task task_;
  Settings settings_;
  int processors_;
  TablePlanes planes_;
  Layout layout_;
};

/// Tiles for each of the piece's tiles of pixels.
std::int64_t tiles_across(const Task& task, const Layout& layout) {
  return layout.piece.groups * layout.splits * ceil_div(task.geometry.filters, kTileFilters);
}

/// Shared memory moves 128 bytes a clock, and that sets the pace of a step.
double tile_seconds(const Task& task, const DeviceInfo& device, const Layout& layout,
                    const Settings& settings) {
  const GpuCosts& costs = costs_of(device);
  const double expanding = settings.plane_in_shared_memory ? costs.expand_from_shared_cycles
                                                           : costs.expand_from_global_cycles;
  const double busy = expanding + costs.lookup_cycles_per_pixel * settings.tile_pixels;
  const auto steps = static_cast<double>(ceil_div(layout.packing.steps(), layout.splits));
  const double alone = costs.lookup_cycles_per_tile + steps * (busy + costs.lookup_step_latency);
  const double paired = costs.lookup_cycles_per_tile + steps * kTeams * busy;
  const std::int64_t tiles =
      ceil_div(tiles_across(task, layout) * ceil_div(layout.piece.pixels(), settings.tile_pixels),
               device.processors);
  const std::int64_t pairs = tiles / kTeams;
  return layout.planes *
         (static_cast<double>(pairs) * paired + static_cast<double>(tiles % kTeams) * alone) /
         device.clock_hz;
}

Candidate estimate(const Task& task, const DeviceInfo& device, const Layout& layout,
                   const Settings& settings) {
  const Geometry& geometry = task.geometry;
  const Piece& piece = layout.piece;
  const auto pieces = static_cast<double>(ceil_div(geometry.groups(), piece.groups) *
                                          ceil_div(geometry.images, piece.images) *
                                          ceil_div(geometry.rows.output, piece.rows) *
                                          ceil_div(geometry.columns.output, piece.columns));
  const std::size_t workspace = layout.code_bytes + layout.sum_bytes;
  const std::size_t weights = packed_weight_bytes(geometry);
  const GpuCosts& costs = costs_of(device);
  const auto outputs = static_cast<double>(piece.groups * piece.pixels() * geometry.filters);
  const double instructions =
      costs.lookup_pack_code * static_cast<double>(layout.code_bytes) +
      (layout.writes_output ? 0
                            : outputs * (costs.lookup_output +
                                         costs.lookup_add_sum * layout.planes * layout.splits));
  const double per_piece = costs.launch_seconds * (layout.writes_output ? 2 : 3) +
                           tile_seconds(task, device, layout, settings) +
                           instructions / (device.processors * instruction_rate(device));
  const double packing = task.prepared_weights
                             ? 0
                             : costs.launch_seconds + costs.lookup_pack_traffic *
                                                          static_cast<double>(weights) /
                                                          device.bytes_per_second;
  return {settings.config(), pieces * per_piece + memory_seconds(task, device) + packing, workspace,
          weights};
}

/// The largest tiles, and smaller ones that fill the device evenly.
std::vector<int> tile_sizes(const Task& task, const DeviceInfo& device, const Layout& layout) {
  const std::int64_t pixels = layout.piece.pixels();
  const std::int64_t across = tiles_across(task, layout);
  const std::int64_t teams = std::int64_t{kTeams} * device.processors;
  const std::int64_t fewest = ceil_div(pixels, kTilePixels);
  const std::int64_t filling = round_up(fewest * across, teams) / across;
  const auto size = [&](std::int64_t tiles) {
    return static_cast<int>(round_up(ceil_div(pixels, tiles), 32));
  };
  if (size(filling) == size(fewest)) return {size(fewest)};
  return {size(fewest), size(filling)};
}

Offer offer(const Task& task, const DeviceInfo& device) {
  if (device.shared_bytes < kRowBytes) return decline("needs 64 KB of shared memory");

  const int planes = TablePlanes::count_for(task.multiplier());
  const std::int64_t steps = Packing::of(task.geometry).steps();
  const bool has_room = device.shared_bytes >= kRowBytes + kPlaneBytes;
  std::vector<Candidate> candidates;
  std::int64_t previous = 0;
  for (const std::int64_t wanted : {1, 2, 3, 4, 6, 8, 12, 16, 32, 64}) {
    const std::int64_t splits =
        ceil_div(steps, std::min<std::int64_t>(ceil_div(steps, wanted), kMostSteps));
    if (std::exchange(previous, splits) == splits) continue;
    const auto layout = Layout::of(task, planes, static_cast<int>(splits));
    if (!layout) break;
    for (const int tile_pixels : tile_sizes(task, device, *layout)) {
      candidates.push_back(estimate(task, device, *layout, {tile_pixels, layout->splits, false}));
      if (has_room) {
        candidates.push_back(estimate(task, device, *layout, {tile_pixels, layout->splits, true}));
      }
    }
  }
  if (candidates.empty()) return decline("the workspace limit leaves no room for one output");
  return {cheapest(std::move(candidates))};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device, const Config& config) {
  return std::make_unique<LookupKernel>(task, device, Settings::of(config));
}

std::string describe(const Config& config) {
  const Settings settings = Settings::of(config);
  return fmt::format("tile_pixels={} splits={} table={}", settings.tile_pixels, settings.splits,
                     settings.plane_in_shared_memory ? "shared" : "global");
}

}  // namespace
}  // namespace lookup

Solver lookup_solver() {
  return {"lookup", kCallFeatures | Features{Feature::approximate_integers, Feature::float_ports},
          lookup::offer, lookup::build, lookup::describe};
}

}  // namespace anymul::gpu
