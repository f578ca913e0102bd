#include "cuda/tensor_core/shared/rows.hpp"

#include <algorithm>
#include <array>

namespace anymul::gpu {
namespace {

/// Pixels are counted in an int, and a tile may run past the last.
constexpr std::int64_t kMaxPixels = std::int64_t{1} << 30;

/// Turns strides into bytes, and remembers whether all of them suit a main loop.
class StrideCheck {
 public:
  StrideCheck(int element_bytes, int alignment)
      : element_bytes_(element_bytes), passed_(alignment >= kVectorBytes) {}

  /// An axis of size one may have any stride, so it is given one that suits.
  std::int64_t bytes(std::int64_t size, std::int64_t stride) {
    if (size == 1) return kVectorBytes;
    const std::int64_t bytes = stride * element_bytes_;
    passed_ = passed_ && bytes > 0 && bytes % kVectorBytes == 0;
    return bytes;
  }

  std::int64_t bytes(const Geometry& geometry, const GroupStrides& strides) {
    for (int axis = 1; axis < kGroupAxes; ++axis) {
      const std::int64_t inner =
          geometry.group_sizes[0] * (axis == 2 ? geometry.group_sizes[1] : 1);
      require(geometry.group_sizes[axis] == 1 || strides.along[axis] == inner * strides.along[0]);
    }
    return bytes(geometry.groups(), strides.along[0]);
  }

  void require(bool condition) { passed_ = passed_ && condition; }
  [[nodiscard]] bool passed() const { return passed_; }

 private:
  int element_bytes_;
  bool passed_;
};

Walk walk_of(const Axis& axis, std::int64_t extent, std::int64_t pad) {
  return {static_cast<int>(extent), static_cast<int>(axis.taps), static_cast<int>(axis.stride),
          static_cast<int>(axis.dilation), static_cast<int>(pad)};
}

/// One tap and no padding: a stride is then only a longer step in memory.
Walk plain_walk(std::int64_t outputs) { return {.extent = static_cast<int>(outputs)}; }

/// Makes `view` a matrix if its pixels read one row each, evenly spaced.
void flatten(ActivationRows& view, const Box& box) {
  if (view.taps() != 1 || view.rows.pad != 0 || view.columns.pad != 0 || view.rows.stride != 1 ||
      view.columns.stride != 1 || view.rows.extent != box.rows ||
      view.columns.extent != box.columns) {
    return;
  }
  const std::int64_t step = box.columns > 1 ? view.column : box.rows > 1 ? view.row : view.image;
  view.flat = (box.rows == 1 || view.row == step * box.columns) &&
              (box.images == 1 || view.image == step * box.columns * box.rows);
  if (view.flat) view.column = step;
}

PackedAxis packed_axis(Axis axis, std::int64_t outputs) {
  axis.output = outputs;
  return axis.taps == 1 ? PackedAxis{outputs, axis.stride} : PackedAxis{axis.span(), 1};
}

}  // namespace

RowFormat row_format(const Geometry& geometry, const Scheme& scheme, bool spans_window) {
  const auto channels = static_cast<int>(geometry.channels);
  const int vector = kVectorBytes / scheme.element_bytes;
  RowFormat format{.spans_window = spans_window};
  format.term_elements = spans_window && channels < vector ? channels : round_up(channels, vector);
  const int term_bytes = format.term_elements * scheme.element_bytes;
  const bool halves_will_do = spans_window && geometry.columns.stride % 2 == 0;
  format.position_bytes =
      round_up(term_bytes * scheme.x.terms, halves_will_do ? kVectorBytes / 2 : kVectorBytes);
  format.x_bytes =
      format.position_bytes * static_cast<int>(spans_window ? geometry.columns.taps : 1);
  format.taps = static_cast<int>(spans_window ? geometry.rows.taps : geometry.taps());

  Schedule& schedule = format.schedule;
  schedule.phase_count = static_cast<int>(scheme.phases.size());
  schedule.taps = format.taps;
  schedule.w_chunks = scheme.w_chunks;
  if (scheme.looks_up()) {
    schedule.w_chunks = format.x_bytes <= kCodesPerChunk ? 1 : 2;
    schedule.x_chunk_bytes = schedule.w_chunks * kCodesPerChunk;
  }
  schedule.taps_per_row = FastDivisor(format.taps / geometry.rows.taps);
  std::ranges::copy(scheme.masks, schedule.masks);
  for (int index = 0; index < schedule.phase_count; ++index) {
    // A phase may read past its own terms of x. It meets zeros in w there.
    const TermRange& terms = scheme.phases[index];
    const bool whole_row = spans_window || scheme.looks_up();
    const int chunks =
        ceil_div(whole_row ? format.x_bytes : terms.count * term_bytes, schedule.x_chunk_bytes);
    schedule.phases[index] = {whole_row ? 0 : terms.first * term_bytes, format.w_bytes,
                              FastDivisor(chunks), static_cast<std::uint8_t>(terms.shift),
                              terms.w_is_unsigned};
    format.w_bytes += chunks * schedule.w_chunks * kChunkBytes;
  }
  return format;
}

PackedImages packed_images(const Geometry& geometry, const RowFormat& format, const Box& box) {
  PackedImages packed{packed_axis(geometry.rows, box.rows),
                      packed_axis(geometry.columns, box.columns)};
  if (format.position_bytes % kVectorBytes != 0) packed.columns.size += packed.columns.size % 2;

  const auto walk = [](const Axis& axis, const PackedAxis& along) {
    return axis.taps == 1 ? plain_walk(along.size) : walk_of(axis, along.size, 0);
  };
  ActivationRows& view = packed.view;
  view.bytes = format.x_bytes;
  view.rows = walk(geometry.rows, packed.rows);
  view.columns =
      format.spans_window ? plain_walk(box.columns) : walk(geometry.columns, packed.columns);
  view.column = format.position_bytes * (format.spans_window ? geometry.columns.stride : 1);
  view.row = packed.columns.size * format.position_bytes;
  view.image = packed.rows.size * view.row;
  view.group = box.images * view.image;
  packed.bytes = box.groups * view.group;
  packed.positions = packed.bytes / format.position_bytes;
  flatten(view, box);
  return packed;
}

Box largest_box(const Geometry& geometry, const std::function<bool(const Box&)>& fits) {
  Box box = Box::whole(geometry);
  for (std::int64_t* size : {&box.groups, &box.images, &box.rows, &box.columns}) {
    if (fits(box)) break;
    const std::int64_t whole = *size;
    std::int64_t fitting = 1;
    for (std::int64_t too_large = whole; too_large - fitting > 1;) {
      *size = (fitting + too_large) / 2;
      (fits(box) ? fitting : too_large) = *size;
    }
    *size = ceil_div(whole, ceil_div(whole, fitting));
  }
  return box;
}

bool packs_w_like_x(const Geometry& geometry, const Scheme& scheme, const RowFormat& format) {
  const std::int64_t term_bytes = geometry.channels * scheme.element_bytes;
  const std::int64_t vectors =
      geometry.groups() * geometry.filters * geometry.taps() * term_bytes / kVectorBytes;
  return scheme.math == MathKind::int8 && !format.spans_window && term_bytes % kVectorBytes == 0 &&
         format.w_bytes == scheme.w.terms * term_bytes && vectors < kMaxPixels;
}

bool has_code_vectors(const Geometry& geometry, const Scheme& scheme, int alignment) {
  const FilterStrides& w = geometry.w;
  const bool has_aligned_rows = std::ranges::all_of(
      std::array{w.group.along[0], w.group.along[1], w.group.along[2], w.filter},
      [](std::int64_t stride) { return stride % kVectorBytes == 0; });
  return scheme.looks_up() && !scheme.w.needs_decoding() && geometry.taps() == 1 &&
         w.channel == 1 && has_aligned_rows && alignment >= kVectorBytes;
}

WeightRows packed_weights(const Geometry& geometry, const RowFormat& format) {
  const std::int64_t filter = std::int64_t{format.taps} * format.w_bytes;
  return {.group = geometry.filters * filter,
          .filter = filter,
          .tap = format.w_bytes,
          .bytes = format.w_bytes};
}

bool has_aligned_channels(const Geometry& geometry, const Box& box, const ImageStrides& strides,
                          const void* data, std::int64_t element_bytes, std::int64_t alignment) {
  const auto aligned = [&](std::int64_t size, std::int64_t stride) {
    return size == 1 || stride * element_bytes % alignment == 0;
  };
  for (int axis = 0; axis < kGroupAxes; ++axis) {
    if (!aligned(geometry.group_sizes[axis], strides.group.along[axis])) return false;
  }
  return strides.channel == 1 && reinterpret_cast<std::uintptr_t>(data) % alignment == 0 &&
         aligned(box.images, strides.image) && aligned(box.rows, strides.row) &&
         aligned(box.columns, strides.column);
}

std::optional<ActivationRows> x_in_place(const Task& task, const Scheme& scheme, bool skewed) {
  const Geometry& geometry = task.geometry;
  const Box box = Box::whole(geometry);
  if (!scheme.x_is_ready || box.pixels() > kMaxPixels) return {};
  StrideCheck check(scheme.element_bytes, skewed ? kVectorBytes : task.x_alignment);
  check.require(geometry.x.channel == 1 || geometry.channels == 1);

  ActivationRows view{.bytes = static_cast<int>(geometry.channels) * scheme.element_bytes,
                      .skewed = skewed};
  const auto along = [&](const Axis& axis, std::int64_t stride, Walk& walk) {
    const bool plain = axis.taps == 1 && !axis.reads_padding();
    check.require(axis.input <= kMaxPixels && axis.span() <= kMaxPixels && axis.pad <= kMaxPixels);
    walk = plain ? plain_walk(axis.output) : walk_of(axis, axis.input, axis.pad);
    return check.bytes(walk.extent, plain ? stride * axis.stride : stride);
  };
  view.row = along(geometry.rows, geometry.x.row, view.rows);
  view.column = along(geometry.columns, geometry.x.column, view.columns);
  view.image = check.bytes(geometry.images, geometry.x.image);
  view.group = check.bytes(geometry, geometry.x.group);
  if (!check.passed()) return {};
  flatten(view, box);
  return view;
}

std::optional<WeightRows> w_in_place(const Task& task, const Scheme& scheme) {
  if (!scheme.w_is_ready) return {};
  const Geometry& geometry = task.geometry;
  const FilterStrides& strides = geometry.w;
  StrideCheck check(scheme.element_bytes, task.w_alignment);
  const std::int64_t tap = geometry.columns.taps > 1 ? strides.column : strides.row;
  check.require(strides.origin == 0 &&
                (geometry.rows.taps == 1 || strides.row == tap * geometry.columns.taps));

  WeightRows view{.group = check.bytes(geometry, strides.group),
                  .tap = check.bytes(geometry.taps(), tap),
                  .bytes = static_cast<int>(geometry.channels) * scheme.element_bytes};
  if (strides.channel == 1 || geometry.channels == 1) {
    view.filter = check.bytes(geometry.filters, strides.filter);
  } else {
    check.require(strides.filter == 1);
    view.channel = check.bytes(geometry.channels, strides.channel);
  }
  if (!check.passed()) return {};
  return view;
}

}  // namespace anymul::gpu
