// A float product on a format's codes becomes one on plain floats. Those are the elements
// themselves, or the factors of a multiplier that has few terms on them, for an exact product.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "arithmetic/format.hpp"
#include "lowering/chain.hpp"
#include "multiplier/factorize/element_terms.hpp"
#include "multiplier/limits.hpp"
#include "passes/expand.hpp"

namespace anymul::lowering {
namespace {

using Loop = ExpandPass::Loops::Loop;

constexpr int kBf16Bits = 8;
constexpr int kFp16Bits = 11;  // TF32 has as many
constexpr int kFp32Bits = 24;
constexpr int kNvfp4ScaleBits = 4;

/// One operand's way from codes to floats.
struct Side {
  OperandType type;
  Scaling scaling;
  bool has_scales;
  bool has_zero_points;
  bool may_be_infinite;
  bool folds_scales = false;
  ElementFactors factors;
  std::vector<float> table;  ///< for `ExpandPass::factors`
  ExpandPass pass;
  std::size_t bytes = 0;  ///< 0 if the operand stays where it is

  template <class Strides>
  Side(const OperandType& operand, const std::optional<Format>& format,
       const GroupScales<Strides>& groups);

  /// A byte's factors are quicker to look up than to work out.
  void tabulate() {
    table = factors.values;
    if (pass.by_code || size_of(type.dtype) > 1 || has_zero_points) return;
    ExpandPass on_host = pass;
    on_host.factors = factors.values.empty() ? nullptr : factors.values.data();
    table.clear();
    for (int term = 0; term < pass.terms; ++term) {
      for (int byte = 0; byte < kByteCodes; ++byte) {
        const int code = type.dtype == DType::i8 ? static_cast<std::int8_t>(byte) : byte;
        table.push_back(on_host.factor(pass.coder.element(code, 0), term));
      }
    }
    pass.by_code = true;
  }

  [[nodiscard]] bool scales_by_powers_of_two() const {
    return !has_scales || scaling.by_powers_of_two();
  }
  [[nodiscard]] int significant_bits() const {
    const int own =
        factors.values.empty() ? type.element.fraction_bits + 1 : factors.significant_bits();
    if (!folds_scales || scaling.by_powers_of_two()) return own;
    return scaling.rule == ScaleRule::nvfp4 ? own + kNvfp4ScaleBits : kFp32Bits;
  }
  [[nodiscard]] bool fits_fp16() const {
    const ElementFormat& element = type.element;
    return factors.values.empty() && !folds_scales && significant_bits() <= kFp16Bits &&
           (!element.is_float() || element.exponent_bits() <= 5);
  }
};

template <class Strides>
Side::Side(const OperandType& operand, const std::optional<Format>& format,
           const GroupScales<Strides>& groups)
    : type(operand),
      scaling(format ? format->details().scaling : Scaling{}),
      has_scales(groups.has_scales),
      has_zero_points(groups.has_zero_points),
      may_be_infinite(operand.element.has_infinity()) {
  pass.group = FastDivisor(std::max<std::int64_t>(groups.channels, 1));
  pass.scale_stride = groups.strides.channel;
}

struct Expansion {
  Side x;
  Side w;
  Task inner;

  Expansion(const Task& task, bool may_lift)
      : x(task.datapath.x, task.datapath.options.x_format, task.x_groups),
        w(task.datapath.w, task.datapath.options.w_format, task.w_groups),
        inner(task) {
    const bool is_ordered = task.precision() == Precision::ordered;
    if (may_lift && !is_ordered && !task.is_exact()) lift(task.multiplier());
    // The multiplier must not see a scale, but none can tell a power of two from an exponent.
    if (!is_ordered &&
        (inner.is_exact() || (x.scales_by_powers_of_two() && w.scales_by_powers_of_two()))) {
      x.folds_scales = x.has_scales;
      w.folds_scales = w.has_scales;
      inner.x_groups.has_scales = inner.w_groups.has_scales = false;
    }
    inner.x_groups.has_zero_points = inner.w_groups.has_zero_points = false;

    const int bits = std::max(x.significant_bits(), w.significant_bits());
    const DType dtype = bits <= kBf16Bits                ? DType::bf16
                        : x.fits_fp16() && w.fits_fp16() ? DType::f16
                                                         : DType::f32;
    Datapath& datapath = inner.datapath;
    if (inner.is_exact() && task.precision() == Precision::strict && bits <= kFp16Bits) {
      datapath.options.precision = Precision::tf32;  // which loses nothing of these
    }
    for (OperandType* operand : {&datapath.x, &datapath.w}) {
      *operand = {.dtype = dtype,
                  .format = inner.multiplier().format(),
                  .bits = inner.multiplier().x_bits()};
    }
    lay_out(task, dtype);
  }

 private:
  void lift(const Multiplier& multiplier) {
    if (multiplier.format() == OperandFormat::float_ports) {
      const PortTerms& terms = *multiplier.model().port_terms();
      x.factors = {kByteBits, terms.x};
      w.factors = {kByteBits, terms.w};
      x.pass.terms = w.pass.terms = terms.count();
      x.pass.by_code = w.pass.by_code = true;
      inner.datapath.options.multiplier = Multiplier();
      return;
    }
    auto terms = find_element_terms(multiplier.model(), x.type.element.fraction_bits,
                                    w.type.element.fraction_bits);
    if (!terms) return;
    x.factors = std::move(terms->x);
    w.factors = std::move(terms->w);
    int count = x.factors.terms();
    if (x.may_be_infinite) x.pass.own_infinities = w.pass.other_infinities = count++;
    if (w.may_be_infinite) w.pass.own_infinities = x.pass.other_infinities = count++;
    x.pass.terms = w.pass.terms = count;
    inner.datapath.options.multiplier = Multiplier();
  }

  /// Each position holds all of its terms, each with all of its channels.
  void lay_out(const Task& task, DType dtype) {
    const Geometry& from = task.geometry;
    Geometry& to = inner.geometry;
    const std::int64_t aligned =
        from.channels > kRun ? round_up<std::int64_t>(from.channels, kRun) : from.channels;
    const std::int64_t term_channels = x.factors.values.empty() ? from.channels : aligned;
    to.channels = x.pass.terms * term_channels;

    // Each axis gives its size, and its strides in the codes, in the floats and in the scales.
    struct Along {
      std::int64_t size;
      std::int64_t codes;
      std::int64_t& floats;
      std::int64_t scales;
    };
    const auto expand = [&](Side& side, std::int64_t& channel_stride,
                            const std::vector<Along>& axes) {
      if (side.type.dtype == dtype && side.factors.values.empty() && !side.folds_scales)
        return false;
      ExpandPass& pass = side.pass;
      pass.channels = from.channels;
      pass.out_channels = term_channels;
      pass.code_stride = std::exchange(channel_stride, 1);
      pass.code_dtype = side.type.dtype;
      pass.out_dtype = dtype;
      pass.coder = BlockCoder(side.type.element, ScaleRule::fixed);
      pass.fraction_bits = side.factors.fraction_bits;
      side.tabulate();
      std::vector<Loop> loops{
          {ceil_div<std::int64_t>(from.channels, kRun), {kRun * pass.code_stride, kRun, 0, kRun}}};
      std::int64_t size = pass.terms * aligned;
      for (const Along& axis : axes) {
        const bool is_broadcast = axis.size > 1 && axis.codes == 0 && axis.scales == 0;
        axis.floats = is_broadcast ? 0 : size;
        if (is_broadcast) continue;
        loops.push_back({axis.size, {axis.codes, size, axis.scales, 0}});
        size *= axis.size;
      }
      pass.runs = ExpandPass::Loops(loops);
      pass.teams = {pass.runs.count(), 1, std::int64_t{kRun} * pass.terms};
      side.bytes = block_bytes(std::max<std::int64_t>(size, 1) * size_of(dtype));
      return true;
    };

    const ImageStrides& x_scales = task.x_groups.strides;
    const FilterStrides& w_scales = task.w_groups.strides;
    std::vector<Along> x_axes{{from.columns.input, from.x.column, to.x.column, x_scales.column},
                              {from.rows.input, from.x.row, to.x.row, x_scales.row},
                              {from.images, from.x.image, to.x.image, x_scales.image}};
    std::vector<Along> w_axes{{from.columns.taps, from.w.column, to.w.column, w_scales.column},
                              {from.rows.taps, from.w.row, to.w.row, w_scales.row},
                              {from.filters, from.w.filter, to.w.filter, w_scales.filter}};
    for (int axis = 0; axis < kGroupAxes; ++axis) {
      x_axes.push_back({from.group_sizes[axis], from.x.group.along[axis], to.x.group.along[axis],
                        x_scales.group.along[axis]});
      w_axes.push_back({from.group_sizes[axis], from.w.group.along[axis], to.w.group.along[axis],
                        w_scales.group.along[axis]});
    }
    if (expand(x, to.x.channel, x_axes)) inner.x_alignment = 16;
    if (expand(w, to.w.channel, w_axes)) {
      inner.w_alignment = 16;
      to.w.origin = 0;
      w_origins = {from.w.origin, w_scales.origin};
    }
  }

 public:
  std::pair<std::int64_t, std::int64_t> w_origins;  ///< in the codes and in the scales
};

/// x's floats follow the product's workspace, and w's its packed weights.
class Expanded final : public Kernel {
 public:
  Expanded(std::unique_ptr<Kernel> product, const Candidate& inner,
           std::shared_ptr<const Expansion> expansion, const Backend* backend)
      : product_(std::move(product)),
        expansion_(std::move(expansion)),
        backend_(*backend),
        x_factors_(backend_.upload(std::as_bytes(std::span(expansion_->x.table)))),
        w_factors_(backend_.upload(std::as_bytes(std::span(expansion_->w.table)))),
        weight_bytes_(block_bytes(inner.packed_weight_bytes)),
        workspace_bytes_(block_bytes(inner.workspace_bytes)) {}

  [[nodiscard]] std::string weight_format() const override {
    const Expansion& expansion = *expansion_;
    return fmt::format("{}, expanded to {} {} beside {}, folded {}", product_->weight_format(),
                       expansion.w.pass.terms, to_string(expansion.inner.datapath.w.dtype),
                       expansion.x.type.element.name(), expansion.w.folds_scales);
  }

  void pack_weights(const Source& w, std::byte* packed, Stream stream) const override {
    const auto [codes, scales] = expansion_->w_origins;
    expand(expansion_->w, advanced(w, codes, scales), w_factors_.get(), packed + weight_bytes_,
           stream);
    if (weight_bytes_ > 0) product_->pack_weights(floats_of_w(w, packed), packed, stream);
  }

  void run(const Arguments& arguments) const override {
    Arguments call = arguments;
    if (expansion_->x.bytes > 0) {
      std::byte* floats = call.workspace + workspace_bytes_;
      expand(expansion_->x, call.x, x_factors_.get(), floats, call.stream);
      call.x.data = floats;
    }
    call.x.type = expansion_->inner.datapath.x;
    call.w = floats_of_w(call.w, call.packed_w);
    product_->run(call);
  }

 private:
  void expand(const Side& side, const Source& from, const void* factors, std::byte* to,
              Stream stream) const {
    if (side.bytes == 0) return;
    ExpandPass pass = side.pass;
    pass.factors = static_cast<const float*>(factors);
    pass.codes = from.data;
    pass.scales = {side.folds_scales ? from.scales.scales : nullptr,
                   side.has_zero_points ? from.scales.zero_points : nullptr};
    pass.out = to;
    backend_.run(&pass, stream);
  }

  [[nodiscard]] Source floats_of_w(Source w, const std::byte* packed) const {
    if (expansion_->w.bytes > 0) w.data = packed + weight_bytes_;
    w.type = expansion_->inner.datapath.w;
    return w;
  }

  std::unique_ptr<Kernel> product_;
  std::shared_ptr<const Expansion> expansion_;
  const Backend& backend_;
  std::shared_ptr<const void> x_factors_;
  std::shared_ptr<const void> w_factors_;
  std::size_t weight_bytes_;
  std::size_t workspace_bytes_;
};

}  // namespace

Lifted lifted(const Task& task) {
  const Expansion expansion(task, true);
  return {expansion.inner, expansion.x.pass.terms};
}

Answer expanded(const Target& target, const Task& task) {
  // Lifting pays where exact products are quick. A solver that can keep the order of a sum makes
  // its products one by one, and Winograd's would not be the multiplier's.
  const Features supports = target.solver.supports;
  const bool may_lift = supports.has(Feature::exact_floats) &&
                        supports.has(Feature::exact_integers) &&
                        !supports.has(Feature::ordered_sums);
  if (task.has(Feature::float_ports)) {
    if (!may_lift || task.has(Feature::ordered_sums))
      return {.declined = refusal(supports, task.features())};
    if (task.multiplier().model().port_terms() == nullptr)
      return {.declined = "the circuit does not separate"};
  }
  const auto expansion = std::make_shared<const Expansion>(task, may_lift);
  const std::size_t x_bytes = expansion->x.bytes;
  const std::size_t w_bytes = expansion->w.bytes;
  const std::size_t each_call = x_bytes + (task.prepared_weights ? 0 : w_bytes);
  Answer answer = ask_whole(target, leaving(expansion->inner, each_call));
  answer.wrap<Expanded>(
      [&](Candidate& candidate) {
        candidate.workspace_bytes += x_bytes;
        candidate.packed_weight_bytes += w_bytes;
        candidate.seconds +=
            target.backend.pass_seconds(target.device, static_cast<double>(each_call));
      },
      expansion, &target.backend);
  return answer;
}

}  // namespace anymul::lowering
