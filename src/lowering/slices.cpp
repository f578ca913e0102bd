// Scales that change along the sum. Each slice of channels under one tap becomes a matrix product
// of its own, whose epilogue applies the slice's scales, and a last pass adds the results. Slices
// run in batches, as a further axis of groups.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "lowering/chain.hpp"
#include "passes/combine.hpp"
#include "passes/nest.hpp"

namespace anymul::lowering {
namespace {

/// Slices of one length, so far apart that each operand's scales step evenly.
struct Batch {
  std::int64_t first = 0;
  Task task;
};

struct Slicing {
  Task whole;
  std::int64_t channels = 0;  ///< of a slice
  std::int64_t step = 1;      ///< slices to the longer of the two groups
  int axis = 0;               ///< of groups, which the whole task does not use
  std::vector<Batch> batches;

  explicit Slicing(Task task) : whole(std::move(task)) {
    const Geometry& geometry = whole.geometry;
    channels = std::min({whole.x_groups.channels, whole.w_groups.channels, geometry.channels});
    for (const std::int64_t group : {whole.x_groups.channels, whole.w_groups.channels}) {
      if (group < geometry.channels) step = std::max(step, group / channels);
    }
    while (axis < kGroupAxes && geometry.group_sizes[axis] > 1) ++axis;
    if (axis == kGroupAxes) return;
    const std::int64_t full = geometry.channels / channels;
    for (std::int64_t first = 0; first < std::min(step, full); ++first) {
      batches.push_back({first, batch(ceil_div(full - first, step), channels)});
    }
    if (const std::int64_t rest = geometry.channels % channels; rest > 0) {
      batches.push_back({full, batch(1, rest)});
    }
  }

  [[nodiscard]] std::int64_t plane_size() const {
    return whole.geometry.groups() * whole.geometry.pixels() * whole.geometry.filters;
  }
  [[nodiscard]] std::int64_t planes() const {
    return ceil_div(whole.geometry.channels, channels) * whole.geometry.taps();
  }
  [[nodiscard]] std::size_t part_bytes() const {
    return block_bytes(planes() * plane_size() * sizeof(float));
  }

  /// Where the scales of the slice at `slice` begin.
  template <class Strides>
  [[nodiscard]] std::int64_t scale_offset(const GroupScales<Strides>& groups,
                                          std::int64_t slice) const {
    return slice * channels / groups.channels * groups.strides.channel;
  }

  [[nodiscard]] Source x_of(const Source& x, const Batch& batch, std::int64_t tap) const {
    const Geometry& geometry = whole.geometry;
    const auto under_tap = [&](const ImageStrides& strides) {
      return tap / geometry.columns.taps * geometry.rows.dilation * strides.row +
             tap % geometry.columns.taps * geometry.columns.dilation * strides.column;
    };
    return advanced(x, batch.first * channels * geometry.x.channel + under_tap(geometry.x),
                    scale_offset(whole.x_groups, batch.first) + under_tap(whole.x_groups.strides));
  }

  [[nodiscard]] Source w_of(const Source& w, const Batch& batch, std::int64_t tap) const {
    const Geometry& geometry = whole.geometry;
    const auto at_tap = [&](const FilterStrides& strides) {
      return strides.origin + tap / geometry.columns.taps * strides.row +
             tap % geometry.columns.taps * strides.column;
    };
    return advanced(w, batch.first * channels * geometry.w.channel + at_tap(geometry.w),
                    scale_offset(whole.w_groups, batch.first) + at_tap(whole.w_groups.strides));
  }

 private:
  [[nodiscard]] Task batch(std::int64_t count, std::int64_t length) const {
    const Geometry& outer = whole.geometry;
    Task task = whole;
    task.x_groups = {};
    task.w_groups = {};
    for (const std::int64_t offset :
         {channels * outer.x.channel, outer.rows.taps > 1 ? outer.rows.dilation * outer.x.row : 0,
          outer.columns.taps > 1 ? outer.columns.dilation * outer.x.column : 0}) {
      task.x_alignment = alignment_after(task.x_alignment, offset, task.datapath.x);
    }
    for (const std::int64_t offset :
         {channels * outer.w.channel, outer.rows.taps > 1 ? outer.w.row : 0,
          outer.columns.taps > 1 ? outer.w.column : 0}) {
      task.w_alignment = alignment_after(task.w_alignment, offset, task.datapath.w);
    }

    Geometry& geometry = task.geometry;
    geometry.channels = length;
    geometry.group_sizes[axis] = count;
    geometry.x.group.along[axis] = step * channels * outer.x.channel;
    geometry.w.group.along[axis] = step * channels * outer.w.channel;
    geometry.w.origin = geometry.w.row = geometry.w.column = 0;
    for (Axis* along : {&geometry.rows, &geometry.columns}) {
      *along = {(along->output - 1) * along->stride + 1, along->output, 1, along->stride};
    }
    task.epilogue = scaling_epilogue();
    task.lay_out_code_sums();
    return task;
  }

  [[nodiscard]] Epilogue scaling_epilogue() const {
    const Geometry& outer = whole.geometry;
    const std::int64_t line = outer.columns.output * outer.filters;
    const std::int64_t group = outer.pixels() * outer.filters;
    const std::int64_t* sizes = outer.group_sizes;
    Epilogue epilogue{.steps = {Feature::format_scales},
                      .out_strides = {{{group, group * sizes[0], group * sizes[0] * sizes[1]}},
                                      outer.rows.output * line,
                                      1,
                                      line,
                                      outer.filters}};
    epilogue.out_strides.group.along[axis] = step * outer.taps() * plane_size();

    ImageStrides by_pixel = whole.x_groups.strides;
    by_pixel.group.along[axis] = scale_offset(whole.x_groups, step);
    by_pixel.channel = 0;
    by_pixel.row *= outer.rows.stride;
    by_pixel.column *= outer.columns.stride;
    ChannelStrides by_filter{whole.w_groups.strides.group, whole.w_groups.strides.filter};
    by_filter.group.along[axis] = scale_offset(whole.w_groups, step);
    if (whole.x_groups.has_scales) epilogue.x_scale = {true, DType::f32, by_pixel};
    if (whole.w_groups.has_scales) epilogue.w_scale = {true, DType::f32, by_filter};
    if (whole.x_groups.has_zero_points) epilogue.x_zero_point = {true, DType::i32, by_pixel};
    if (whole.w_groups.has_zero_points) epilogue.w_zero_point = {true, DType::i32, by_filter};
    epilogue.steps.add(Feature::zero_points,
                       epilogue.x_zero_point.present || epilogue.w_zero_point.present);
    return epilogue;
  }
};

/// The workspace holds the parts of the sums, and then a product's own. The packed weights hold
/// each batch under each tap.
class Slices final : public Kernel {
 public:
  Slices(std::shared_ptr<const Slicing> slicing, const std::vector<Route>& routes,
         const Backend& backend)
      : slicing_(std::move(slicing)), backend_(backend) {
    for (const Route& route : routes) {
      products_.push_back({route.build(), block_bytes(route.candidate.packed_weight_bytes)});
    }
    const Geometry& geometry = slicing_->whole.geometry;
    const std::int64_t runs = ceil_div<std::int64_t>(geometry.filters, kRun);
    combine_ = {.teams = {checked_count(geometry.groups() * geometry.pixels() * runs), 1,
                          slicing_->planes() * kRun},
                .filter_runs = FastDivisor(runs),
                .pixels = FastDivisor(geometry.pixels()),
                .planes = slicing_->planes(),
                .geometry = geometry};
  }

  [[nodiscard]] std::string weight_format() const override {
    std::string format = fmt::format("slices of {} by {}", slicing_->channels, slicing_->step);
    for (const Product& product : products_) format += ", " + product.kernel->weight_format();
    return format;
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    for_each_launch([&](const Batch& batch, const Product& product, std::int64_t tap) {
      if (product.weight_bytes == 0) return;
      product.kernel->pack_weights(slicing_->w_of(w, batch, tap), packed, stream);
      packed += product.weight_bytes;
    });
  }

  void run(const Arguments& arguments) const override {
    auto* parts = reinterpret_cast<float*>(arguments.workspace);
    Arguments call = arguments;
    call.workspace += slicing_->part_bytes();
    for_each_launch([&](const Batch& batch, const Product& product, std::int64_t tap) {
      call.x = slicing_->x_of(arguments.x, batch, tap);
      call.w = slicing_->w_of(arguments.w, batch, tap);
      Epilogue& epilogue = call.epilogue = batch.task.epilogue;
      epilogue.out =
          parts + (batch.first * slicing_->whole.geometry.taps() + tap) * slicing_->plane_size();
      epilogue.x_scale.data = call.x.scales.scales;
      epilogue.w_scale.data = call.w.scales.scales;
      epilogue.x_zero_point.data = call.x.scales.zero_points;
      epilogue.w_zero_point.data = call.w.scales.zero_points;
      product.kernel->run(call);
      call.packed_w = advanced(call.packed_w, 1, product.weight_bytes);
    });
    CombinePass combine = combine_;
    combine.epilogue = arguments.epilogue;
    combine.parts = parts;
    backend_.run(&combine, arguments.stream);
  }

 private:
  struct Product {
    std::unique_ptr<Kernel> kernel;
    std::size_t weight_bytes;
  };

  template <class Visit>
  void for_each_launch(const Visit& visit) const {
    for (std::size_t index = 0; index < products_.size(); ++index) {
      for (std::int64_t tap = 0; tap < slicing_->whole.geometry.taps(); ++tap) {
        visit(slicing_->batches[index], products_[index], tap);
      }
    }
  }

  std::shared_ptr<const Slicing> slicing_;
  const Backend& backend_;
  std::vector<Product> products_;
  CombinePass combine_;
};

}  // namespace

Answer in_slices(const Target& target, const Task& task) {
  const auto slicing = std::make_shared<const Slicing>(task);
  if (slicing->batches.empty()) {
    return {.declined = "groups of scales leave room for two batch axes; make them contiguous"};
  }
  const auto ask_about = [&](const Batch& batch) {
    return ask_whole(target, leaving(batch.task, slicing->part_bytes()));
  };
  // The settings are those of the first batch. The others take their quickest.
  Answer answer = ask_about(slicing->batches.front());
  std::vector<Route> routes(1);
  for (std::size_t index = 1; index < slicing->batches.size() && !answer.routes.empty(); ++index) {
    Answer other = ask_about(slicing->batches[index]);
    if (other.routes.empty()) return other;
    routes.push_back(
        std::ranges::min(other.routes, {}, [](const Route& one) { return one.candidate.seconds; }));
  }

  const std::int64_t taps = task.geometry.taps();
  for (Route& route : answer.routes) {
    routes.front() = route;
    Candidate total{
        route.candidate.config,
        target.backend.pass_seconds(target.device, static_cast<double>(slicing->part_bytes()))};
    for (const auto& [one, build] : routes) {
      total.seconds += one.seconds * static_cast<double>(taps);
      total.workspace_bytes = std::max(total.workspace_bytes, one.workspace_bytes);
      total.packed_weight_bytes += block_bytes(one.packed_weight_bytes) * taps;
    }
    total.workspace_bytes += slicing->part_bytes();
    route = {total, [slicing, routes, &backend = target.backend] {
               return std::make_unique<Slices>(slicing, routes, backend);
             }};
  }
  return answer;
}

}  // namespace anymul::lowering
