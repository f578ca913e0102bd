#include "cpu/simd/finish.hpp"

#include <algorithm>
#include <type_traits>

#include "cpu/tiled/reader.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/finish.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

// Sums are finished in blocks that stay in the first cache, one plain loop after another, so that
// the compiler can vectorise each.

constexpr Index kBlockFilters = 64;
constexpr Index kBlockSize = 2048;

/// Rows are worked on in whole pieces of this many, and so a little past their end.
constexpr Index kPiece = 16;

/// to[i] = value_at(i), for `count` elements and the rest of their last piece.
template <class T, class Function>
HWY_INLINE void fill_row(T* to, Index count, const Function& value_at) {
  for (Index first = 0; first < count; first += kPiece) {
#pragma GCC ivdep
#pragma GCC unroll 1
    for (Index i = 0; i < kPiece; ++i) to[first + i] = value_at(first + i);
  }
}

/// Finishes the sums of up to `kBlockFilters` filters.
template <class Sum>
class Finisher {
  static constexpr bool kIntegers = std::is_integral_v<Sum>;
  using Real = RealOf<Sum>;
  static constexpr DType kReal = kDTypeOf<Real>;

 public:
  Finisher(const Epilogue& epilogue, const Geometry& geometry, Index group, Range filters)
      : epilogue_(epilogue), geometry_(geometry), blocks_(block_kernels()), filters_(filters) {
    if (epilogue.is_plain()) {
      std::ranges::fill(factors_, Real{1});
      std::ranges::fill(biases_, -Real{0});
      return;
    }
    for (Index i = 0; i < filters.count; ++i) {
      const FilterTerms<Sum> terms(epilogue, geometry, [&](const ChannelStrides& strides) {
        return offset_of(geometry, strides, group, filters.first + i);
      });
      factors_[i] = terms.factor;
      biases_[i] = terms.bias;
      offsets_[i] = terms.offset;
      zero_points_[i] = terms.zero_point;
      per_x_zero_point_[i] = terms.per_x_zero_point;
      has_offsets_ = has_offsets_ || terms.offset != 0;
    }
  }

  /// For `pixels` pixels from `first` on, each a column's stride after the other.
  void finish(const Pixel& first, Index pixels, const Sum* sums, Strides strides, DType sum_type) {
    const Extent extent{pixels, filters_.count};
    if (epilogue_.is_plain() && sum_type == epilogue_.out_dtype)
      return store(first, sums, strides, extent);
    if (strides.column != 1) {
      blocks_.copy(sum_type, sums, strides, transposed_, {extent.columns, 1}, extent);
      sums = transposed_;
      strides.row = extent.columns;
    }
    if constexpr (kIntegers) {
      if (epilogue_.stays_integer()) {
        const bool rectifies = epilogue_.has(Feature::relu);
        transform(first, sums, strides.row, extent, integers_,
                  [=](Index sum, Index /*filter*/) { return rectifies ? rectified(sum) : sum; });
        return convert_and_store(first, integers_, DType::i64, extent);
      }
    }
    scale(first, sums, strides.row, extent);
    add_and_activate<Real>(epilogue_, epilogue_.activation, Values{*this, first, extent});
    if (epilogue_.has(Feature::quantized_output)) return quantize_and_store(first, extent);
    convert_and_store(first, values_, kReal, extent);
  }

 private:
  [[nodiscard]] Index start(const ImageStrides& strides, const Pixel& first) const {
    return offset_of(geometry_, strides, first) + filters_.first * strides.channel;
  }

  /// Writes `function(sum, filter)` for each sum, once the zero points are out of it.
  template <class T, class Function>
  void transform(Pixel pixel, const Sum* sums, Index pitch, Extent extent, T* to,
                 const Function& function) {
    const ImageInput& input = epilogue_.window_sum;
    const Index count = extent.columns;
    for (Index row = 0; row < extent.rows; ++row, ++pixel.column, sums += pitch, to += count) {
      if constexpr (kIntegers) {
        if (input.present) {
          // The channel stride is 0 unless groups have become filters.
          const Index* windows =
              static_cast<const Index*>(input.data) + start(input.strides, pixel);
          if (input.strides.channel == 0) {
            fill_row(to, count, [&, window = *windows](Index i) {
              return function(without_zero_points(sums[i], offsets_[i], zero_points_[i], window),
                              i);
            });
          } else {
            for (Index i = 0; i < count; ++i) {
              to[i] = function(without_zero_points(sums[i], offsets_[i], zero_points_[i],
                                                   windows[i * input.strides.channel]),
                               i);
            }
          }
          continue;
        }
        if (has_offsets_) {
          fill_row(to, count, [&](Index i) {
            return function(without_zero_points(sums[i], offsets_[i], 0, 0), i);
          });
          continue;
        }
      }
      fill_row(to, count, [&](Index i) { return function(sums[i], i); });
    }
  }

  /// Fills `values_`.
  void scale(Pixel pixel, const Sum* sums, Index pitch, Extent extent) {
    if (!epilogue_.has(Feature::format_scales)) {
      return transform(pixel, sums, pitch, extent, values_, [this](auto sum, Index filter) {
        return scaled(static_cast<Real>(sum), factors_[filter], biases_[filter]);
      });
    }
    for (Index row = 0; row < extent.rows; ++row, ++pixel.column) {
      const auto terms = PixelTerms::of(
          epilogue_, [&](const ImageStrides& strides) { return start(strides, pixel); });
      transform(pixel, sums + row * pitch, pitch, {1, extent.columns},
                values_ + row * extent.columns, [&](auto sum, Index filter) {
                  return scaled(terms.applied(sum, per_x_zero_point_[filter]), factors_[filter],
                                biases_[filter]);
                });
    }
  }

  /// `values_`, as `add_and_activate` takes them.
  struct Values {
    Finisher& owner;
    const Pixel& first;
    Extent extent;

    template <class Function>
    void combine(Addend addend, const Function& function) const {
      const ImageInput input = owner.epilogue_.input(addend);
      alignas(64) Real addends[kBlockSize];
      Reader({input.dtype}, kReal)
          .read({input.data}, owner.start(input.strides, first),
                {input.strides.column, input.strides.channel}, extent, addends, extent.columns);
      const Index count = extent.rows * extent.columns;
      for (Index i = 0; i < count; ++i) owner.values_[i] = function(owner.values_[i], addends[i]);
    }
    template <class Function>
    void map(const Function& function) const {
      const Index count = extent.rows * extent.columns;
      for (Index i = 0; i < count; ++i) owner.values_[i] = function(owner.values_[i]);
    }
  };

  void quantize_and_store(const Pixel& first, Extent extent) {
    const Index count = extent.rows * extent.columns;
    alignas(64) float singles[kBlockSize];
    alignas(64) std::int32_t codes[kBlockSize];
    blocks_.convert(values_, kReal, singles, DType::f32, count);
    blocks_.quantize(singles, epilogue_.quantizer, codes, count);
    convert_and_store(first, codes, DType::i32, extent);
  }

  void convert_and_store(const Pixel& first, const void* results, DType type, Extent extent) {
    alignas(64) std::byte converted[kBlockSize * sizeof(double)];
    if (type != epilogue_.out_dtype) {
      blocks_.convert(results, type, converted, epilogue_.out_dtype, extent.rows * extent.columns);
      results = converted;
    }
    store(first, results, {extent.columns, 1}, extent);
  }

  void store(const Pixel& first, const void* results, Strides strides, Extent extent) {
    const ImageStrides& out = epilogue_.out_strides;
    blocks_.copy(epilogue_.out_dtype, results, strides,
                 element_at(epilogue_.out, epilogue_.out_dtype, start(out, first)),
                 {out.column, out.channel}, extent);
  }

  const Epilogue& epilogue_;
  const Geometry& geometry_;
  const BlockKernels& blocks_;
  Range filters_;
  bool has_offsets_ = false;
  alignas(64) Real factors_[kBlockFilters] = {};
  alignas(64) Real biases_[kBlockFilters] = {};
  alignas(64) Index offsets_[kBlockFilters] = {};
  alignas(64) Index zero_points_[kBlockFilters] = {};
  alignas(64) Index per_x_zero_point_[kBlockFilters] = {};
  alignas(64) Sum transposed_[kBlockSize + kPiece];
  alignas(64) Index integers_[kBlockSize + kPiece];
  alignas(64) Real values_[kBlockSize + kPiece];
};

/// How many of a tile's pixels in a row are a column's stride apart in every tensor.
Index line_length(const Epilogue& epilogue, const Tile& tile) {
  Index length = tile.columns.count;
  for (const auto& [outer, count] : {std::pair(&ImageStrides::row, tile.rows.count),
                                     std::pair(&ImageStrides::image, tile.images.count)}) {
    bool is_even = true;
    for_each_image_strides(
        [&, outer = outer](const ImageStrides& strides) {
          is_even = is_even && strides.*outer == strides.column * length;
        },
        epilogue);
    if (count > 1 && !is_even) return length;
    length *= count;
  }
  return length;
}

template <class Sum>
void finish_as(const Epilogue& epilogue, const Geometry& geometry, const Tile& tile,
               const Sums& sums) {
  const Index length = line_length(epilogue, tile);
  // A block is long in the direction in which the output is dense.
  const Index block_filters =
      epilogue.out_strides.column == 1 && length > 32 ? kPiece : kBlockFilters;
  const Index block_pixels =
      kBlockSize / std::min(block_filters, round_up(tile.filters.count, kPiece));
  for (Index filter = 0; filter < tile.filters.count; filter += block_filters) {
    Finisher<Sum> finisher(
        epilogue, geometry, tile.group,
        {tile.filters.first + filter, std::min(block_filters, tile.filters.count - filter)});
    for (Index pixel = 0; pixel < tile.pixels(); pixel += length) {
      const Index line = pixel / tile.columns.count;
      for (Index column = 0; column < length; column += block_pixels) {
        const Pixel first{tile.group, tile.images.first + line / tile.rows.count,
                          tile.rows.first + line % tile.rows.count, tile.columns.first + column};
        const Index at = (pixel + column) * sums.strides.row + filter * sums.strides.column;
        finisher.finish(first, std::min(block_pixels, length - column),
                        static_cast<const Sum*>(sums.data) + at, sums.strides, sums.type);
      }
    }
  }
}

void finish_tile(const Epilogue& epilogue, const Geometry& geometry, const Tile& tile,
                 const Sums& sums) {
  switch (sums.type) {
    case DType::i32:
      return finish_as<std::int32_t>(epilogue, geometry, tile, sums);
    case DType::i64:
      return finish_as<std::int64_t>(epilogue, geometry, tile, sums);
    case DType::f64:
      return finish_as<double>(epilogue, geometry, tile, sums);
    default:
      return finish_as<float>(epilogue, geometry, tile, sums);
  }
}

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
anymul::cpu::TileFinisher* anymul::cpu::tile_finisher() { return ANYMUL_DISPATCH(finish_tile); }
#endif
