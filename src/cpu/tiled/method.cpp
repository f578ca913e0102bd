#include "cpu/tiled/method.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "cpu/tiled/reader.hpp"
#include "multiplier/model.hpp"

namespace anymul::cpu {
namespace {

constexpr Index kPieceChannels = 64;
constexpr Index kWidestPanel = 64;
constexpr Index kPieceBytes = kPieceChannels * kWidestPanel * sizeof(float);

}  // namespace

void Method::limit_chunks(Index most) {
  Panels& panels = recipe_.panels;
  const Index pieces =
      ceil_div(panels.channels, std::max(recipe_.input_stride ? 1 : most, panels.word_channels));
  const Index even = ceil_div(panels.channels, pieces);
  panels.chunk_channels = round_up(even, pieces > 1 && even > 8 ? 16 : panels.word_channels);
}

void Method::lift_piece(const std::byte* elements, Extent extent, std::byte* packed,
                        Panels::Place place) const {
  const Panels& panels = recipe_.panels;
  const Index words = panels.words(extent.columns);
  const Index pitch = words * panels.word_channels;
  auto* notes = reinterpret_cast<std::uint64_t*>(packed + place.notes);
  for (Index filter = 0; filter < extent.rows; ++filter) {
    notes[filter] += note(element_at(elements, recipe_.element, filter * pitch), extent.columns);
  }

  alignas(64) std::byte lifted[kPieceBytes];
  const Index part_bytes = bytes_of(panels.word) / panels.word_channels;
  for (Index pass = 0; pass < panels.passes; ++pass) {
    lift_weights(pass, elements, lifted, extent.rows * pitch);
    // The spare part of a last word must add nothing, whatever x holds there.
    for (Index filter = 0; pitch != extent.columns && filter < extent.rows; ++filter) {
      std::memset(lifted + (filter * pitch + extent.columns) * part_bytes, 0,
                  (pitch - extent.columns) * part_bytes);
    }
    block_kernels().copy(panels.word, lifted, {words, 1},
                         packed + place.words + pass * place.pass_step,
                         {1, round_up(extent.rows, panels.lanes)}, {extent.rows, words});
  }
}

void Method::pack(const Task& task, const Source& w, const Panel& panel, std::byte* packed,
                  Panels::Place place) const {
  const Geometry& g = task.geometry;
  const Panels& panels = recipe_.panels;
  const Reader reader(task.datapath.w, recipe_.element);
  const Index filters = panel.filters.count;
  const Index width = round_up(filters, panels.lanes);
  const Index words = panels.words(panel.channels.count);
  for (Index pass = 0; width != filters && pass < panels.passes; ++pass) {
    std::memset(packed + place.words + pass * place.pass_step, 0,
                g.taps() * words * width * size_of(panels.word));
  }
  std::memset(packed + place.notes, 0, width * sizeof(std::uint64_t));

  alignas(64) std::byte elements[kPieceBytes];
  for (Index channel = 0; channel < panel.channels.count; channel += kPieceChannels) {
    const Index channels = std::min(kPieceChannels, panel.channels.count - channel);
    const Index pitch = round_up(channels, panels.word_channels);
    if (pitch != channels) std::memset(elements, 0, filters * pitch * size_of(recipe_.element));
    for (Index tap = 0; tap < g.taps(); ++tap) {
      const Index first = g.w.origin + g.offset(g.w.group, panel.group) +
                          panel.filters.first * g.w.filter +
                          (panel.channels.first + channel) * g.w.channel +
                          tap / g.columns.taps * g.w.row + tap % g.columns.taps * g.w.column;
      Panels::Place piece = place;
      piece.words += (tap * words + panels.words(channel)) * width * bytes_of(panels.word);
      if (recipe_.lifts_weights) {
        reader.read(w, first, {g.w.filter, g.w.channel}, {filters, channels}, elements, pitch);
        lift_piece(elements, {filters, channels}, packed, piece);
      } else {
        reader.read(w, first, {g.w.channel, g.w.filter}, {channels, filters}, packed + piece.words,
                    width);
      }
    }
  }
}

bool chunk_fits_int32(const Task& task, const Panels& panels) {
  if (task.sums_fit_int32()) return true;
  if (task.is_exact() && !task.byte_codes) return false;
  const double largest = task.is_exact()
                             ? 255.0 * 255.0
                             : static_cast<double>(task.multiplier().model().largest_product());
  return largest * static_cast<double>(panels.chunk_channels * panels.taps) <=
         std::numeric_limits<std::int32_t>::max();
}

}  // namespace anymul::cpu
