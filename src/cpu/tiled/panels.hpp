#pragma once

#include <algorithm>

#include "cpu/tiled/tile.hpp"

namespace anymul::cpu {

/// The layout of packed weights: [group][chunk][pass][panel][tap][word][filter of the panel].
///
/// A chunk is the channels that are summed in one go, a pass is one term of a lifted multiplier, a
/// panel is the filters that a kernel keeps in registers, and a word is the channels that one lane
/// multiplies at once. After the words comes one int64 note for each [group][chunk][filter].
struct Panels {
  Index groups = 1;
  Index channels = 1;
  Index filters = 1;
  Index taps = 1;

  DType word = DType::f32;
  Index word_channels = 1;
  Index chunk_channels = 1;
  Index passes = 1;
  Index lanes = 1;  ///< filters are padded to a multiple of this
  Index panel_filters = 1;

  explicit Panels(const Geometry& geometry)
      : groups(geometry.groups()),
        channels(geometry.channels),
        filters(geometry.filters),
        taps(geometry.taps()) {}

  [[nodiscard]] Index chunks() const { return ceil_div(channels, chunk_channels); }
  [[nodiscard]] Range chunk(Index index) const {
    const Index first = index * chunk_channels;
    return {first, std::min(chunk_channels, channels - first)};
  }
  [[nodiscard]] Index words(Index channel_count) const {
    return ceil_div(channel_count, word_channels);
  }
  [[nodiscard]] Index padded_filters() const { return round_up(filters, lanes); }

  /// Where a chunk's weights lie from one filter on, in bytes.
  struct Place {
    Index words = 0;
    Index pass_step = 0;
    Index notes = 0;
  };

  /// `filter` is the first of a panel.
  [[nodiscard]] Place place(Index group, Range chunk, Index filter) const {
    const Index earlier_words = (group * words(channels) + words(chunk.first)) * passes;
    const Index filter_bytes = words(chunk.count) * taps * bytes_of(word);
    const Index note =
        (group * chunks() + chunk.first / chunk_channels) * padded_filters() + filter;
    return {earlier_words * padded_filters() * taps * bytes_of(word) + filter * filter_bytes,
            padded_filters() * filter_bytes, word_bytes() + note * bytes_of(DType::i64)};
  }
  [[nodiscard]] Index bytes() const { return place(groups, {}, 0).notes; }

 private:
  [[nodiscard]] Index word_bytes() const {
    return round_up(groups * words(channels) * passes * padded_filters() * taps * bytes_of(word),
                    64);
  }
};

}  // namespace anymul::cpu
