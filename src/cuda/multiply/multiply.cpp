// Chooses the kernel, and keeps what it reads of a multiplier on the device.
#include "cuda/multiply/multiply.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <tuple>
#include <vector>

#include "anymul/multiply.hpp"
#include "core/fail.hpp"
#include "cuda/backend.hpp"
#include "cuda/context.hpp"
#include "cuda/cuda_core/netlist/gates.hpp"
#include "cuda/cuda_core/shared/call.hpp"
#include "cuda/multiply/kernels.hpp"

namespace anymul::gpu {
namespace {

constexpr Features kElementFeatures =
    kEveryProduct | Features{Feature::float_ports, Feature::float64};

/// Of x, w and the output.
using Types = std::tuple<DType, DType, DType>;

/// The CPU's results for every pair of bytes, as `[x * 256 + w]`.
std::vector<std::int32_t> results_of_all_pairs(const Multiplier& multiplier, const Types& types) {
  const auto [x, w, out] = types;
  std::vector<std::uint8_t> bytes(kByteCodes);
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<std::int32_t> results(std::size_t{kByteCodes} * kByteCodes);
  anymul::multiply({bytes.data(), TensorSpec::dense(x, {kByteCodes, 1})},
                   {bytes.data(), TensorSpec::dense(w, {kByteCodes})},
                   {results.data(), TensorSpec::dense(out, {kByteCodes, kByteCodes})}, multiplier);
  return results;
}

class DeviceMultiplier {
 public:
  DeviceMultiplier(const Multiplier& multiplier, const Types& types) : core_(multiplier) {
    if (const Core& core = multiplier.model().core(); core.kind == CoreKind::netlist)
      gates_.emplace(Netlist::of(core));
    const auto [x, w, out] = types;
    if (size_of(x) == 1 && size_of(w) == 1 && size_of(out) == 4)
      pack(results_of_all_pairs(multiplier, types));
  }

  [[nodiscard]] const Core& core() const { return core_.get(); }
  [[nodiscard]] const std::optional<GateKernel>& gates() const { return gates_; }
  [[nodiscard]] const std::optional<PairTable>& pairs() const { return pairs_; }

 private:
  /// The products of 8 bits mostly span 16, and small floats leave the low half of fp32 empty.
  void pack(const std::vector<std::int32_t>& results) {
    const auto base = static_cast<std::uint32_t>(std::ranges::min(results));
    std::uint32_t varying = 0;
    for (const std::uint32_t result : results) varying |= result - base;
    const int shift = varying == 0 ? 0 : std::countr_zero(varying);
    if (varying >> shift > UINT16_MAX) return;

    std::vector<std::uint16_t> entries(PairTable::kEntries);
    for (std::size_t pair = 0; pair < results.size(); ++pair) {
      entries[pair / kByteCodes * PairTable::kPitch + pair % kByteCodes] =
          static_cast<std::uint16_t>((static_cast<std::uint32_t>(results[pair]) - base) >> shift);
    }
    entries_ = upload(std::as_bytes(std::span(entries)));
    pairs_ = {static_cast<const std::uint16_t*>(entries_.get()), 1U << shift, base};
  }

  DeviceCore core_;
  std::optional<GateKernel> gates_;
  std::shared_ptr<const void> entries_;
  std::optional<PairTable> pairs_;
};

/// Kept until the multiplier's model is gone and another comes.
std::shared_ptr<const DeviceMultiplier> on_device(const Multiplier& multiplier,
                                                  const Types& types) {
  struct Entry {
    std::weak_ptr<const Multiplier::Model> model;
    std::shared_ptr<const DeviceMultiplier> copy;
  };
  using Key = std::tuple<std::uint64_t, const Multiplier::Model*, Types>;
  static std::mutex mutex;
  static auto& entries = *new std::map<Key, Entry>;  // outlives the CUDA runtime's own statics

  const Multiplier::Model& model = multiplier.model();
  const Key key(context_id(), &model, types);
  const std::scoped_lock lock(mutex);
  const auto is_stale = [](const auto& entry) { return entry.second.model.expired(); };
  if (const auto found = entries.find(key); found != entries.end() && !is_stale(*found))
    return found->second.copy;
  std::erase_if(entries, is_stale);
  auto copy = std::make_shared<const DeviceMultiplier>(multiplier, types);
  entries.emplace(key, Entry{model.weak_from_this(), copy});
  return copy;
}

}  // namespace

void multiply(const Task& task, const ConstTensorView& x, const ConstTensorView& w,
              const TensorView& out, Stream stream) {
  const auto copy = on_device(task.multiplier(), {x.spec.dtype, w.spec.dtype, out.spec.dtype});
  if (backend().queue(stream).capture != 0) backend().attach_to_graph(stream, copy);
  if (const std::optional<PairTable>& pairs = copy->pairs();
      pairs && multiply_quads(*pairs, x, w, out, backend().describe(out.spec.device.index), stream))
    return;
  if (const std::optional<GateKernel>& gates = copy->gates())
    return multiply_by_gates(task, *gates, x, w, out, stream);
  if (const std::string reason = refusal(kElementFeatures, task.datapath.features());
      !reason.empty())
    fail("multiply: on a GPU, {}", reason);
  multiply_elements(task, copy->core(), x, w, out, stream);
}

}  // namespace anymul::gpu
