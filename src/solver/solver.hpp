// What a solver gives the planner.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/device_info.hpp"
#include "solver/task.hpp"

namespace anymul {

/// Of workspace, of packed weights, and of each part within them.
inline constexpr std::size_t kBlockAlignment = 256;

template <class Count>
constexpr std::size_t block_bytes(Count bytes) {
  return round_up(static_cast<std::size_t>(bytes), kBlockAlignment);
}

/// Launch settings. Only their solver knows what they mean; the tuner stores them.
using Config = std::array<int, 4>;

struct Candidate {
  Config config{};
  double seconds = 0;  ///< an estimate, with the packing of weights unless they are prepared
  std::size_t workspace_bytes = 0;
  std::size_t packed_weight_bytes = 0;
  /// The kernel adds up x's codes itself, so `Epilogue::window_sum` gets no data and no workspace.
  bool sums_windows = false;
  /// The same for w's codes and `Epilogue::filter_offset`.
  bool sums_filters = false;
};

/// Candidates, or the reason that there are none.
struct Offer {
  std::vector<Candidate> candidates;
  std::string declined;
  /// The caller must name this solver: the planner never chooses it for this task.
  bool only_by_name = false;
};

inline Offer decline(std::string reason) { return {{}, std::move(reason)}; }

/// A task bound to one candidate. Its functions may be called from several threads at once, and
/// never allocate or synchronise.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  /// Kernels with the same format pack the same weights to the same bytes. The plan adds the
  /// datapath and the weights' geometry.
  [[nodiscard]] virtual std::string weight_format() const { return {}; }
  /// Called only if the candidate has `packed_weight_bytes`.
  virtual void pack_weights(const Source& /*w*/, std::byte* /*packed*/, Stream /*stream*/) const {}
  virtual void run(const Arguments& arguments) const = 0;
};

struct Solver {
  std::string_view name;
  /// It is never asked about a task with any other feature.
  Features supports;
  /// Touches no device.
  Offer (*offer)(const Task& task, const DeviceInfo& device);
  /// May upload the multiplier's tables.
  std::unique_ptr<Kernel> (*build)(const Task& task, const DeviceInfo& device,
                                   const Config& config);
  /// The settings by name, for people. Null if there are none.
  std::string (*describe)(const Config& config) = nullptr;
};

}  // namespace anymul
