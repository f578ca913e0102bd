#pragma once

#include "cpu/simd/dot_products.hpp"
#include "cpu/tiled/method.hpp"

namespace anymul::cpu {

/// A method that takes the dot products of windows and filters, once for each pass.
class DotMethod : public Method {
 protected:
  DotMethod(const Task& task, InputStride input_stride, const DotKernel& kernel, Index passes)
      : Method(task, input_stride) {
    // A panel of a chunk stays in the second cache, and a float sum is short enough to be accurate.
    constexpr Index kChunkWords = 576;
    constexpr Index kWidestChunkWords = 256;
    Panels& panels = recipe_.panels;
    panels.word = kernel.word;
    panels.word_channels = kernel.word_channels;
    panels.passes = passes;
    panels.lanes = kernel.lanes;
    panels.panel_filters = kernel.panel_filters;
    limit_chunks(std::min(kChunkWords / panels.taps, kWidestChunkWords) * kernel.word_channels);

    const auto count = static_cast<double>(passes);
    // Narrow panels leave the processor waiting for loads.
    const double slowdown = panels.filters <= panels.lanes ? 1.4 : 1;
    recipe_.sum = kernel.word;
    recipe_.pixel_multiple = kDotPixels;
    recipe_.per_product = count * kernel.cycles_per_product * slowdown;
    recipe_.per_weight = count * 0.2 / static_cast<double>(kernel.word_channels);
    recipe_.per_packed_weight = 0.5 + count * 0.6 / static_cast<double>(kernel.word_channels);
    recipe_.per_sum = count * 2.5 / static_cast<double>(kernel.lanes);
  }

  /// The call for one pass, on `words` that lie as the patch's elements do.
  [[nodiscard]] DotProducts dot_products(const Step& step, Index pass, const void* words) const {
    const Panels& panels = recipe_.panels;
    const Index pitch = step.patch.pitch / panels.word_channels;
    return {.x = words,
            .windows = step.patch.windows,
            .pitch = pitch,
            .pixels = step.tile.pixels(),
            .runs = recipe_.input_stride ? step.patch.taps(pitch) : step.patch.runs(pitch),
            .w = step.panels(pass),
            .filters = step.tile.filters.count,
            .sums = step.sums.data,
            .sums_pitch = step.sums.strides.row,
            .next_w =
                pass + 1 < panels.passes ? step.panels(pass + 1) : step.packed_w + step.next_words};
  }

  /// The size of one pass's factors of x.
  [[nodiscard]] Index lifted_bytes(const Patch& patch) const {
    return patch.positions() * recipe_.panels.words(patch.pitch) * bytes_of(recipe_.panels.word);
  }

  // A method may keep a chunk's sums apart, in its scratch memory after the factors.
  [[nodiscard]] Index own_sums_at(const Patch& patch) const {
    return round_up(lifted_bytes(patch), 64);
  }
  [[nodiscard]] Index own_sums_bytes(const Tile& tile) const {
    const Panels& panels = recipe_.panels;
    return round_up(round_up(tile.pixels(), kDotPixels) *
                        round_up(tile.filters.count, panels.lanes) * bytes_of(panels.word),
                    64);
  }
};

}  // namespace anymul::cpu
