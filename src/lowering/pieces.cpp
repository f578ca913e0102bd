// Runs a product a piece at a time, so that its lifted weights and other copies keep to the limit.
//
// Pieces are equal, and share one kernel. So the last may overlap the one before it.
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "lowering/chain.hpp"

namespace anymul::lowering {
namespace {

/// A multiple of every solver's tile.
constexpr std::int64_t kUnit = 256;

struct Cut {
  std::int64_t whole = 1;
  std::int64_t piece = whole;
  std::int64_t unit = kUnit;

  /// Nothing if the pieces are as small as they get.
  [[nodiscard]] std::optional<Cut> finer() const {
    const std::int64_t smaller = round_up(ceil_div(whole, count() + ceil_div(count(), 2)), unit);
    if (piece < 2 * unit) return std::nullopt;
    return Cut{whole, std::min(smaller, round_up(piece, unit) - unit), unit};
  }
  [[nodiscard]] std::int64_t count() const { return ceil_div(whole, piece); }
  [[nodiscard]] std::int64_t first(std::int64_t index) const {
    return std::min(index * piece, whole - piece);
  }
  [[nodiscard]] int alignment(int whole_alignment, std::int64_t stride,
                              const OperandType& type) const {
    if (count() == 1) return whole_alignment;
    return alignment_after(alignment_after(whole_alignment, piece * stride, type), whole * stride,
                           type);
  }
};

struct Cuts {
  Cut filters;
  Cut pixels;
  /// Along the images, or else the columns: the rows of a matrix.
  std::int64_t ImageStrides::*pixel_axis = &ImageStrides::image;

  explicit Cuts(const Geometry& geometry) : filters{geometry.filters} {
    const Axis& columns = geometry.columns;
    const std::int64_t image = geometry.rows.output * columns.output;
    pixels = {geometry.images, geometry.images, ceil_div(kUnit, image)};
    if (columns.taps == 1 && columns.stride == 1 && !columns.reads_padding() &&
        columns.output > geometry.images) {
      pixels = {columns.output};
      pixel_axis = &ImageStrides::column;
    }
  }

  [[nodiscard]] Task piece_of(Task task) const {
    Geometry& geometry = task.geometry;
    geometry.filters = filters.piece;
    if (pixel_axis == &ImageStrides::image) {
      geometry.images = pixels.piece;
    } else {
      geometry.columns.input = geometry.columns.output = pixels.piece;
    }
    task.x_alignment = pixels.alignment(task.x_alignment, geometry.x.*pixel_axis, task.datapath.x);
    task.w_alignment = filters.alignment(task.w_alignment, geometry.w.filter, task.datapath.w);
    task.lay_out_code_sums();
    return task;
  }
};

class Pieces final : public Kernel {
 public:
  Pieces(std::unique_ptr<Kernel> product, const Candidate& inner, const Cuts& cuts, Task piece)
      : product_(std::move(product)),
        cuts_(cuts),
        piece_(std::move(piece)),
        weight_bytes_(block_bytes(inner.packed_weight_bytes)),
        workspace_bytes_(block_bytes(inner.workspace_bytes)) {}

  [[nodiscard]] std::string weight_format() const override {
    return fmt::format("{}, {} filters at a time", product_->weight_format(), cuts_.filters.piece);
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    for (std::int64_t index = 0; index < cuts_.filters.count(); ++index) {
      product_->pack_weights(from_filter(w, cuts_.filters.first(index)),
                             packed + index * weight_bytes_, stream);
    }
  }

  void run(const Arguments& arguments) const override {
    for (std::int64_t across = 0; across < cuts_.filters.count(); ++across) {
      Arguments call = arguments;
      const std::int64_t filter = cuts_.filters.first(across);
      call.w = from_filter(arguments.w, filter);
      call.first_filter += filter;
      if (piece_.prepared_weights) {
        call.packed_w = advanced(arguments.packed_w, across, weight_bytes_);
      } else if (weight_bytes_ > 0) {
        std::byte* packed = call.workspace + workspace_bytes_;
        product_->pack_weights(call.w, packed, call.stream);
        call.packed_w = packed;
      }
      for (std::int64_t down = 0; down < cuts_.pixels.count(); ++down) {
        const std::int64_t pixel = cuts_.pixels.first(down);
        call.x = advanced(arguments.x, pixel * (piece_.geometry.x.*cuts_.pixel_axis),
                          pixel * (piece_.x_groups.strides.*cuts_.pixel_axis));
        call.epilogue = from_corner(arguments.epilogue, pixel, filter);
        product_->run(call);
      }
    }
  }

 private:
  [[nodiscard]] Source from_filter(const Source& w, std::int64_t filter) const {
    return advanced(w, filter * piece_.geometry.w.filter, filter * piece_.w_groups.strides.filter);
  }

  [[nodiscard]] Epilogue from_corner(Epilogue epilogue, std::int64_t pixel,
                                     std::int64_t filter) const {
    const auto offset = [&](const ImageStrides& strides) {
      return pixel * (strides.*cuts_.pixel_axis) + filter * strides.channel;
    };
    epilogue.out =
        advanced(epilogue.out, offset(epilogue.out_strides), size_of(epilogue.out_dtype));
    for_each_image_input(
        [&](ImageInput& input) {
          input.data = advanced(input.data, offset(input.strides), size_of(input.dtype));
        },
        epilogue);
    for_each_channel_input(
        [&](ChannelInput& input) {
          input.data = advanced(input.data, filter * input.strides.channel, size_of(input.dtype));
        },
        epilogue);
    epilogue.filter_offset = piece_.epilogue.filter_offset;
    epilogue.window_sum = piece_.epilogue.window_sum;
    return epilogue;
  }

  std::unique_ptr<Kernel> product_;
  Cuts cuts_;
  Task piece_;
  std::size_t weight_bytes_;
  std::size_t workspace_bytes_;
};

struct Attempt {
  Cuts cuts;
  Answer answer;  ///< for one piece
  /// Of the quickest route. That one should fit, as the leanest may be far slower.
  std::size_t bytes = 0;

  Attempt(const Target& target, const Task& task, const Cuts& tried)
      : cuts(tried), answer(ask_whole(target, tried.piece_of(task))) {
    const auto quickest = std::ranges::min_element(
        answer.routes, {}, [](const Route& route) { return route.candidate.seconds; });
    if (quickest != answer.routes.end()) bytes = quickest->bytes(task);
  }

  /// The next cut that saves most, if any saves a tenth.
  [[nodiscard]] std::optional<Attempt> finer(const Target& target, const Task& task) const {
    std::optional<Attempt> best;
    for (const auto axis : {&Cuts::filters, &Cuts::pixels}) {
      Cuts next = cuts;
      const std::optional<Cut> cut = (cuts.*axis).finer();
      if (!cut) continue;
      next.*axis = *cut;
      Attempt attempt(target, task, next);
      if (!attempt.answer.routes.empty() && attempt.bytes < (best ? best->bytes : bytes / 10 * 9)) {
        best = std::move(attempt);
      }
    }
    return best;
  }
};

}  // namespace

Answer in_pieces(const Target& target, const Task& task) {
  // Overlapping pieces would add to the output twice.
  if (!task.may_be_cut || task.has(Feature::beta)) return ask_whole(target, task);
  Attempt attempt(target, task, Cuts(task.geometry));
  bool is_cut = false;
  while (attempt.bytes > task.workspace_limit) {
    std::optional<Attempt> finer = attempt.finer(target, task);
    if (!finer) break;
    attempt = *std::move(finer);
    is_cut = true;
  }
  if (!is_cut) return std::move(attempt.answer);

  const Cuts& cuts = attempt.cuts;
  attempt.answer.wrap<Pieces>(
      [&](Candidate& candidate) {
        candidate.seconds *= static_cast<double>(cuts.filters.count() * cuts.pixels.count());
        if (task.prepared_weights) {
          candidate.packed_weight_bytes *= cuts.filters.count();
        } else {
          candidate.workspace_bytes += std::exchange(candidate.packed_weight_bytes, 0);
        }
      },
      cuts, cuts.piece_of(task));
  return std::move(attempt.answer);
}

}  // namespace anymul::lowering
