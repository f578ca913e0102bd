// Runs a task on a tier: piece by piece, packs x if it must, multiplies, and adds any splits.

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "cuda/runtime.hpp"
#include "cuda/tensor_core/shared/epilogue_passes.hpp"
#include "cuda/tensor_core/shared/passes.hpp"
#include "cuda/tensor_core/shared/route.hpp"
#include "cuda/tensor_core/shared/tables.hpp"

namespace anymul::gpu {
namespace {

/// The part of `whole` that one plane's launch runs.
Schedule schedule_of(const Plane& plane, Schedule whole) {
  std::shift_left(whole.phases, whole.phases + whole.phase_count, plane.first_phase);
  whole.phase_count = plane.phases;
  whole.phases[plane.phases - 1].shift = 0;
  return whole;
}

/// `Epilogue::window_sum` for dense sums that cover only the box at `origin`.
ImageInput window_sums_at(const std::int64_t* sums, const Geometry& geometry, const Pixel& origin,
                          const Box& box) {
  const std::int64_t group = box.pixels();
  const std::int64_t* sizes = geometry.group_sizes;
  const ImageStrides strides{{{group, group * sizes[0], group * sizes[0] * sizes[1]}},
                             box.rows * box.columns,
                             0,
                             box.columns,
                             1};
  return {true, DType::i64, strides, sums - offset_of(geometry, strides, origin)};
}

class TensorKernel final : public Kernel {
 public:
  TensorKernel(const Tier& tier, const Task& task, DeviceInfo device, const Choice& choice)
      : tier_(tier),
        task_(task),

        device_(std::move(device)),
        choice_(choice),
        scheme_(scheme_for(task, choice.way)),
        route_(route_for(tier, task, scheme_, choice.reach).value()) {
    const FactorTables tables = factor_tables(task, scheme_);
    scheme_.x.factors = keep(tables.x);
    scheme_.w.factors = keep(tables.w);
    w_only_ = keep(tables.w_only);

    work_.w = route_.w_in_place.value_or(packed_weights(task.geometry, route_.format));
    work_.filters = static_cast<int>(task.geometry.filters);
    work_.look_up_tables = reinterpret_cast<const std::uint32_t*>(keep(tables.look_ups));

    work_.geometry = task.geometry;
    work_.schedule = route_.format.schedule;
    work_.originals.dtype = task.datapath.x.dtype;
    RepairCore& core = work_.originals.core = scheme_.core;
    core.x_factors = static_cast<const float*>(scheme_.x.factors);
    core.w_factors = static_cast<const float*>(scheme_.w.factors);
    core.table = keep(tables.significand_products);
  }

  [[nodiscard]] std::string weight_format() const override {
    const RowFormat& format = route_.format;
    return fmt::format("tensor rows {} {} {} {} {} {} {}", static_cast<int>(scheme_.math),
                       route_.w_in_place.has_value(), format.spans_window, format.term_elements,
                       format.position_bytes, scheme_.has_filter_constants,
                       scheme_.has_wide_sums());
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    if (!route_.w_in_place) pack_w(packing(w, packed, stream));
    if (scheme_.has_filter_constants) {
      sum_filter_constants(packing(w, packed + route_.packed_w_bytes, stream), w_only_);
    }
  }

  void run(const Arguments& arguments) const override {
    Work work = work_;
    work.w.data =
        route_.w_in_place ? static_cast<const std::byte*>(arguments.w.data) : arguments.packed_w;
    if (!scheme_.has_wide_sums()) {
      work.filter_constants = filter_constants<std::int32_t>(arguments);
    }
    if (choice_.splits > 1 || !scheme_.planes.empty()) {
      work.partial_sums = arguments.workspace + route_.packed_x_bytes + route_.code_sum_bytes;
    }
    work.epilogue = arguments.epilogue;
    work.passes = passes_for(task_, scheme_, work.epilogue, choice_.splits);
    work.originals.x = arguments.x.data;
    work.originals.w = arguments.w.data;

    const Box whole = Box::whole(work.geometry);
    const Box& box = route_.box;
    for (Pixel at; at.group < whole.groups; at.group += box.groups) {
      for (at.image = 0; at.image < whole.images; at.image += box.images) {
        for (at.row = 0; at.row < whole.rows; at.row += box.rows) {
          for (at.column = 0; at.column < whole.columns; at.column += box.columns) {
            run_piece(work, arguments, at,
                      {std::min(box.groups, whole.groups - at.group),
                       std::min(box.images, whole.images - at.image),
                       std::min(box.rows, whole.rows - at.row),
                       std::min(box.columns, whole.columns - at.column)});
          }
        }
      }
    }
  }

 private:
  template <class T>
  const T* keep(const std::vector<T>& table) {
    return static_cast<const T*>(
        tables_.emplace_back(upload(std::as_bytes(std::span(table)))).get());
  }

  template <class Sum>
  [[nodiscard]] const Sum* filter_constants(const Arguments& arguments) const {
    if (!scheme_.has_filter_constants) return nullptr;
    return reinterpret_cast<const Sum*>(arguments.packed_w + route_.packed_w_bytes);
  }

  [[nodiscard]] Packing packing(const Source& from, std::byte* to, Stream stream) const {
    return {work_.geometry, scheme_, route_.format, from, to, stream};
  }

  void run_piece(Work work, const Arguments& arguments, const Pixel& origin, const Box& box) const {
    work.piece = {origin,
                  static_cast<int>(box.groups),
                  static_cast<int>(box.images),
                  FastDivisor(box.rows),
                  FastDivisor(box.columns),
                  static_cast<int>(box.pixels())};
    work.tiling = tiling_for(box, work.filters, choice_);
    work.w.data += origin.group * work.w.group;
    if (route_.x_in_place) {
      work.x = route_.x;
      work.x.data = static_cast<const std::byte*>(arguments.x.data);
    } else {
      pack_piece(work, arguments, box);
    }
    if (scheme_.has_wide_sums()) return run_planes(work, arguments, box);
    tier_.run(scheme_.math, work, device_, arguments.stream);
    if (work.partial_sums != nullptr) finish_partial_sums(scheme_.math, work, arguments.stream);
  }

  void pack_piece(Work& work, const Arguments& arguments, const Box& box) const {
    const Geometry& geometry = work.geometry;
    const PackedImages images = packed_images(geometry, route_.format, box);
    auto* sums = route_.code_sum_bytes == 0
                     ? nullptr
                     : reinterpret_cast<std::int64_t*>(arguments.workspace + route_.packed_x_bytes);
    pack_x(packing(arguments.x, arguments.workspace, arguments.stream), work.piece, images, sums);
    work.x = images.view;
    work.x.slides = route_.x.slides;
    work.x.data = arguments.workspace;
    if (sums == nullptr) return;
    if (geometry.taps() > 1) {
      sum_windows(geometry, work.piece, images, sums, sums + images.positions, arguments.stream);
      sums += images.positions;
    }
    work.epilogue.window_sum = window_sums_at(sums, geometry, work.piece.origin, box);
  }

  void run_planes(const Work& work, const Arguments& arguments, const Box& box) const {
    const std::size_t plane_bytes =
        partial_sum_bytes(box, work.filters, scheme_, choice_.splits) / scheme_.planes.size();
    WideSums sums{.filter_constants = filter_constants<std::int64_t>(arguments)};
    Work own = work;
    for (const Plane& plane : scheme_.planes) {
      own.schedule = schedule_of(plane, work.schedule);
      own.partial_sums = static_cast<std::byte*>(work.partial_sums) + sums.planes * plane_bytes;
      tier_.run(scheme_.math, own, device_, arguments.stream);
      sums.shifts[sums.planes++] = static_cast<std::uint8_t>(plane.shift);
    }
    finish_wide_sums(work, sums, arguments.stream);
  }

  const Tier& tier_;
  Task task_;

  DeviceInfo device_;
  Choice choice_;
  Scheme scheme_;
  Route route_;
  std::vector<std::shared_ptr<const void>> tables_;
  const std::int64_t* w_only_ = nullptr;
  Work work_;
};

}  // namespace

std::unique_ptr<Kernel> build_tier(const Tier& tier, const Task& task, const DeviceInfo& device,
                                   const Config& config) {
  return std::make_unique<TensorKernel>(tier, task, device, Choice::from(config));
}

}  // namespace anymul::gpu
