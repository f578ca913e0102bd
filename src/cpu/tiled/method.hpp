// How a solver computes a tile's sums. Everything else is the same for all of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "cpu/tiled/panels.hpp"
#include "cpu/tiled/tile.hpp"
#include "solver/task.hpp"

namespace anymul::cpu {

/// Present if each filter reads an input of its own, this many elements after the last filter's. A
/// patch then holds one channel for each filter of its tile.
using InputStride = std::optional<Index>;

/// What the driver needs to know of a method.
struct Recipe {
  std::string_view weight_format;  ///< tells apart what `panels` does not
  DType element = DType::f32;      ///< of x and w, as `Reader` takes it
  /// int32 need hold only one chunk's sums: the driver widens them if the task's are larger.
  DType sum = DType::f32;
  Panels panels;
  bool lifts_weights = false;

  Index pixel_multiple = 1;     ///< a tile's sums and windows are padded to this
  Index side_multiple = 1;      ///< and its patch's rows and columns of outputs to this
  bool sums_by_filter = false;  ///< pixels are adjacent in the sums, not filters
  InputStride input_stride;

  // Estimates, in cycles.
  double per_product = 0;  ///< with the padding of pixels, filters and words
  double per_input = 0;    ///< for each element of a patch, beyond reading it
  double per_weight = 0;   ///< once for each tile
  double per_packed_weight = 1;
  double per_sum = 0;  ///< once for each chunk
};

/// One panel of one chunk of the weights.
struct Panel {
  Index group = 0;
  Range channels;
  Range filters;
};

/// One chunk of channels of one tile.
struct Step {
  Tile tile;
  Patch patch;
  Sums sums;
  const Source& w;
  const std::byte* packed_w = nullptr;
  Panels::Place place;           ///< of the tile's first filter
  Index next_words = 0;          ///< `place.words` of the step that is likely to follow
  std::byte* scratch = nullptr;  ///< 64-byte aligned

  [[nodiscard]] const std::byte* panels(Index pass = 0) const {
    return packed_w + place.words + pass * place.pass_step;
  }
  [[nodiscard]] const std::uint64_t* notes() const {
    return reinterpret_cast<const std::uint64_t*>(packed_w + place.notes);
  }
};

/// Constructing one is cheap, since the planner does so for every solver.
class Method {
 public:
  explicit Method(const Task& task, InputStride input_stride = {})
      : recipe_{.panels = Panels(task.geometry), .input_stride = input_stride} {}
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;
  virtual ~Method() = default;

  [[nodiscard]] const Recipe& recipe() const { return recipe_; }
  /// For a tile and patch of these sizes, or smaller.
  [[nodiscard]] virtual Index scratch_bytes(const Tile& /*tile*/, const Patch& /*patch*/) const {
    return 0;
  }

  /// Builds the tables that running needs.
  virtual void prepare() {}
  /// Writes `panel` to its place in `packed`, through `lift_weights` and `note` if the recipe lifts
  /// weights.
  virtual void pack(const Task& task, const Source& w, const Panel& panel, std::byte* packed,
                    Panels::Place place) const;
  /// Adds the chunk's products to the sums.
  virtual void accumulate(const Step& step) const = 0;

 protected:
  /// Turns adjacent elements into one pass's parts of words.
  virtual void lift_weights(Index /*pass*/, const void* /*from*/, void* /*to*/,
                            Index /*count*/) const {}
  /// A filter's note is the wrapping sum of this over a chunk's weights.
  [[nodiscard]] virtual std::uint64_t note(const void* /*weights*/, Index /*count*/) const {
    return 0;
  }

  /// Chooses even chunks of at most `most` channels, in whole words. Since they depend on nothing
  /// but the problem, neither does the order of a sum.
  void limit_chunks(Index most);

  Recipe recipe_;

 private:
  /// `elements` is [filter][channel], in whole words.
  void lift_piece(const std::byte* elements, Extent extent, std::byte* packed,
                  Panels::Place place) const;
};

/// Whether one chunk's sums fit int32, whatever the operands.
bool chunk_fits_int32(const Task& task, const Panels& panels);

}  // namespace anymul::cpu
