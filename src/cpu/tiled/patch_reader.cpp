#include "cpu/tiled/patch_reader.hpp"

#include <algorithm>
#include <cstring>

namespace anymul::cpu {
namespace {

/// The part of a run that lies inside the image, when the run starts at input `start`.
Range inside(const Axis& axis, const PatchAxis& patch, Index start) {
  const auto count_below = [&](Index input) {
    return std::min(ceil_div(std::max<Index>(input - start, 0), patch.input_step),
                    patch.run_length);
  };
  return {count_below(0), count_below(axis.input) - count_below(0)};
}

}  // namespace

PatchReader::PatchReader(const Task& task, DType element)
    : geometry_(task.geometry),
      reader_(task.datapath.x, element),
      element_(element),
      pad_code_(task.datapath.x.padding) {}

void PatchReader::pad(std::byte* to, Index elements) const {
  if (elements == 0) return;
  if (element_ == DType::i32) {
    std::fill_n(reinterpret_cast<std::int32_t*>(to), elements, pad_code_);
  } else {
    std::memset(to, pad_code_ & 0xff, elements * size_of(element_));
  }
}

void PatchReader::read(const Source& x, const Tile& tile, const Patch& patch, Index first,
                       Index stride, Index count, std::byte* to) const {
  const Geometry& g = geometry_;
  const Index pitch = patch.pitch;
  const Index length = patch.columns.run_length;
  const Strides strides{g.x.column * patch.columns.input_step, stride};
  if (pitch != count) pad(to, patch.positions() * pitch);

  for (Index run = 0; run < patch.columns.runs; ++run) {
    const Index left = g.columns.source(tile.columns.first, run);
    const Range valid = inside(g.columns, patch.columns, left);
    const Index column = left + valid.first * patch.columns.input_step;
    std::byte* line = element_at(to, element_, run * length * pitch);
    for (Index image = tile.images.first; image < tile.images.end(); ++image) {
      for (Index row_run = 0; row_run < patch.rows.runs; ++row_run) {
        for (Index i = 0; i < patch.rows.run_length; ++i) {
          const Index row = g.rows.source(tile.rows.first, row_run) + i * patch.rows.input_step;
          if (g.rows.inside(row) && valid.count > 0) {
            pad(line, valid.first * pitch);
            reader_.read(x, first + image * g.x.image + row * g.x.row + column * g.x.column,
                         strides, {valid.count, count},
                         element_at(line, element_, valid.first * pitch), pitch);
            pad(element_at(line, element_, valid.end() * pitch), (length - valid.end()) * pitch);
          } else {
            pad(line, length * pitch);
          }
          line = element_at(line, element_, patch.columns.size() * pitch);
        }
      }
    }
  }
}

}  // namespace anymul::cpu
