#include "cpu/zero_points.hpp"

#include <algorithm>
#include <cstdlib>

#include "cpu/threads.hpp"

namespace anymul::cpu {
namespace {

/// Calls `body` with a function from an index to its code. The common types get one that compilers
/// can vectorise.
template <class Body>
void with_codes(const Source& source, const Body& body) {
  const void* data = source.data;
  const DType dtype = source.type.dtype;
  if (dtype == DType::u8 && !source.type.needs_masking()) {
    body([=](std::int64_t at) { return static_cast<const std::uint8_t*>(data)[at]; });
  } else if (dtype == DType::i8 && !source.type.needs_masking()) {
    body([=](std::int64_t at) { return static_cast<const std::int8_t*>(data)[at]; });
  } else if (dtype == DType::f32) {
    body([=, quantizer = source.quantizer](std::int64_t at) {
      return quantizer(static_cast<const float*>(data)[at]);
    });
  } else {
    body([&](std::int64_t at) { return source.code(at); });
  }
}

int workers_for(std::int64_t codes) { return codes < (1 << 16) ? 1 : num_threads(); }

std::int64_t planes(const Geometry& geometry) { return geometry.groups() * geometry.images; }

/// Sums one row of x over its channels, in the order that x lies in memory.
template <class Code>
void sum_channels(const Geometry& geometry, const Code& code, std::int64_t first,
                  std::int64_t* sums) {
  const std::int64_t columns = geometry.columns.input;
  const std::int64_t channels = geometry.channels;
  const ImageStrides strides = geometry.x;
  if (std::abs(strides.channel) <= std::abs(strides.column)) {
    for (std::int64_t column = 0; column < columns; ++column) {
      std::int64_t sum = 0;
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        sum += code(first + column * strides.column + channel * strides.channel);
      }
      sums[column] = sum;
    }
    return;
  }
  std::fill_n(sums, columns, 0);
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    for (std::int64_t column = 0; column < columns; ++column) {
      sums[column] += code(first + column * strides.column + channel * strides.channel);
    }
  }
}

}  // namespace

void filter_offsets(const Geometry& geometry, const Source& w, std::int64_t* offsets) {
  const FilterStrides& strides = geometry.w;
  const std::int64_t filters = geometry.groups() * geometry.filters;
  with_codes(w, [&](const auto& code) {
    parallel_for(filters, workers_for(filters * geometry.depth()), [&](std::int64_t index, int) {
      const std::int64_t first = strides.origin +
                                 geometry.offset(strides.group, index / geometry.filters) +
                                 index % geometry.filters * strides.filter;
      std::int64_t sum = 0;
      for (std::int64_t tap = 0; tap < geometry.taps(); ++tap) {
        const std::int64_t at = first + tap / geometry.columns.taps * strides.row +
                                tap % geometry.columns.taps * strides.column;
        for (std::int64_t channel = 0; channel < geometry.channels; ++channel) {
          sum += code(at + channel * strides.channel);
        }
      }
      offsets[index] = -sum;
    });
  });
}

std::size_t window_sums_scratch_bytes(const Geometry& geometry) {
  return planes(geometry) * geometry.rows.input * geometry.columns.input * sizeof(std::int64_t);
}

void window_sums(const Geometry& geometry, const Source& x, std::int64_t* sums,
                 std::byte* scratch) {
  const Axis& rows = geometry.rows;
  const Axis& columns = geometry.columns;
  auto* channel_sums = reinterpret_cast<std::int64_t*>(scratch);
  const std::int64_t lines = planes(geometry) * rows.input;
  const int workers = workers_for(lines * columns.input * geometry.channels);
  with_codes(x, [&](const auto& code) {
    parallel_for(lines, workers, [&](std::int64_t line, int) {
      const std::int64_t plane = line / rows.input;
      const Pixel start{plane / geometry.images, plane % geometry.images, line % rows.input, 0};
      sum_channels(geometry, code, offset_of(geometry, geometry.x, start),
                   channel_sums + line * columns.input);
    });
  });

  const std::int64_t padding = geometry.channels * x.type.padding;
  parallel_for(planes(geometry) * rows.output, workers, [&](std::int64_t line, int) {
    const std::int64_t* plane = channel_sums + line / rows.output * rows.input * columns.input;
    const std::int64_t out_row = line % rows.output;
    for (std::int64_t out_column = 0; out_column < columns.output; ++out_column) {
      std::int64_t sum = 0;
      for (std::int64_t r = 0; r < rows.taps; ++r) {
        const std::int64_t row = rows.source(out_row, r);
        for (std::int64_t s = 0; s < columns.taps; ++s) {
          const std::int64_t column = columns.source(out_column, s);
          const bool inside = rows.inside(row) && columns.inside(column);
          sum += inside ? plane[row * columns.input + column] : padding;
        }
      }
      sums[line * columns.output + out_column] = sum;
    }
  });
}

}  // namespace anymul::cpu
