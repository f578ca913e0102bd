// Runs a task on a tier: piece by piece, packs x if it must, multiplies, and adds any splits.

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "cuda/runtime.hpp"
#include "cuda/tensor_core/shared/passes.hpp"
#include "cuda/tensor_core/shared/route.hpp"
#include "multiplier/model.hpp"

namespace anymul::gpu {
namespace {

Passes passes_for(const Epilogue& epilogue, const Geometry& geometry, bool integer_sums) {
  // The first pass runs for every step that is not known to belong to a later one.
  constexpr Features kAddends{Feature::beta, Feature::residual};
  const bool adds = !(epilogue.steps & kAddends).empty();
  Features alterations = kAddends | Features{Feature::smooth_activation};
  alterations.add(Feature::relu, adds);
  const auto size = static_cast<std::int64_t>(size_of(epilogue.out_dtype));
  const std::int64_t run = std::min<std::int64_t>(4 * size, kVectorBytes);
  return {.scales = !epilogue.steps.within(alterations | Features{Feature::quantized_output}) ||
                    (integer_sums && !epilogue.stays_integer()),
          .rectifies = epilogue.has(Feature::relu) && !adds,
          .alters = !(epilogue.steps & alterations).empty(),
          .stores_vectors = geometry.filters % 4 == 0 &&
                            has_aligned_channels(geometry, Box::whole(geometry),
                                                 epilogue.out_strides, epilogue.out, size, run)};
}

class TensorKernel final : public Kernel {
 public:
  TensorKernel(const Tier& tier, const Task& task, DeviceInfo device, const Choice& choice)
      : tier_(tier),
        device_(std::move(device)),
        choice_(choice),
        scheme_(scheme_for(task, choice.looks_up)),
        route_(route_for(tier, task, scheme_, choice.reach).value()) {
    const FactorTables tables = factor_tables(task, scheme_);
    scheme_.x.factors = keep(tables.x);
    scheme_.w.factors = keep(tables.w);
    w_only_ = static_cast<const std::int32_t*>(keep(std::as_bytes(std::span(tables.w_only))));

    work_.w = route_.w_in_place.value_or(packed_weights(task.geometry, route_.format));
    work_.filters = static_cast<int>(task.geometry.filters);
    work_.look_up_tables = static_cast<const std::uint32_t*>(keep(tables.look_ups));
    work_.geometry = task.geometry;
    // Without zero points, a product is its error plus that of two differences of bytes.
    constexpr double kLargestExact = 256 * 256;
    work_.passes.has_narrow_terms =
        static_cast<double>(task.geometry.depth()) *
            (std::max(task.largest_product, kLargestExact) + kLargestExact +
             (task.datapath.x.is_signed() ? kLargestExact / 4 : 0)) <
        0x1p31;
    work_.schedule = route_.format.schedule;
    work_.originals.dtype = task.datapath.x.dtype;
    if (task.has(Feature::approximate_floats)) {
      const Multiplier::Model& model = task.multiplier().model();
      work_.originals.core = model.core();
      work_.originals.core.data =
          static_cast<const std::int32_t*>(keep(std::as_bytes(model.core_data())));
    }
  }

  [[nodiscard]] std::string weight_format() const override {
    const RowFormat& format = route_.format;
    return fmt::format("tensor rows {} {} {} {} {} {}", static_cast<int>(scheme_.math),
                       route_.w_in_place.has_value(), format.spans_window, format.term_elements,
                       format.position_bytes, scheme_.has_filter_constants);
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
    if (scheme_.has_filter_constants) {
      work.filter_constants =
          reinterpret_cast<const std::int32_t*>(arguments.packed_w + route_.packed_w_bytes);
    }
    if (choice_.splits > 1) work.partial_sums = arguments.workspace + route_.packed_x_bytes;
    work.epilogue = arguments.epilogue;
    work.passes = passes_for(work.epilogue, work.geometry, is_integer(scheme_.math));
    work.passes.has_narrow_terms = work_.passes.has_narrow_terms;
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
  const void* keep(std::span<const std::byte> bytes) {
    return tables_.emplace_back(upload(bytes)).get();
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
      const PackedImages images = packed_images(work.geometry, route_.format, box);
      pack_x(packing(arguments.x, arguments.workspace, arguments.stream), work.piece, images);
      work.x = images.view;
      work.x.slides = route_.x.slides;
      work.x.data = arguments.workspace;
    }
    tier_.run(scheme_.math, work, device_, arguments.stream);
    if (choice_.splits > 1) finish_partial_sums(scheme_.math, work, arguments.stream);
  }

  const Tier& tier_;
  DeviceInfo device_;
  Choice choice_;
  Scheme scheme_;
  Route route_;
  std::vector<std::shared_ptr<const void>> tables_;
  const std::int32_t* w_only_ = nullptr;
  Work work_;
};

}  // namespace

std::unique_ptr<Kernel> build_tier(const Tier& tier, const Task& task, const DeviceInfo& device,
                                   const Config& config) {
  return std::make_unique<TensorKernel>(tier, task, device, Choice::from(config));
}

}  // namespace anymul::gpu
