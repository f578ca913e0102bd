// One generation of tensor cores, or another family of main loops on the same rows. Everything but
// the main loop is shared between them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/device_info.hpp"
#include "cuda/tensor_core/shared/rows.hpp"
#include "solver/solver.hpp"

namespace anymul::gpu {

struct TileShape {
  int pixels = 0;
  int filters = 0;
  int cluster = 1;
};

/// What the time of one launch depends on.
struct Load {
  MathKind math;
  TileShape tile;
  double tiles;   ///< one for each block and split
  double chunks;  ///< to a tile
  int x_rows;     ///< to a chunk
  bool skewed;
  const Schedule& schedule;

  [[nodiscard]] bool slides() const { return x_rows > tile.pixels; }
  /// How many chunks of products a chunk of x makes.
  [[nodiscard]] double products() const {
    return math == MathKind::split_tf32 ? 3 : schedule.w_chunks;
  }
};

struct Tier {
  std::span<const Way> ways;  ///< the first gives the reason if none applies
  /// Why the device or the arithmetic rules this tier out; empty if neither does.
  std::string (*obstacle)(MathKind math, const DeviceInfo& device);
  std::vector<TileShape> (*tiles)(MathKind math, const DeviceInfo& device);
  bool (*reads_x)(const ActivationRows& x, const Box& box);
  bool (*reads_w)(const WeightRows& w, MathKind math);
  /// In the main loop, if memory keeps up. Infinite if a stage of this load does not fit.
  double (*cycles)(const Load& load, const DeviceInfo& device);
  void (*run)(MathKind math, const Work& work, const DeviceInfo& device, Stream stream);
  /// Its loop reads int8 to the end of a vector, which only packed rows are sure to have.
  bool reads_whole_vectors = false;
};

/// For main loops that copy their own chunks.
inline bool is_plain_x(const ActivationRows& x, const Box& /*box*/) {
  return !x.slides && !x.skewed;
}
inline bool is_plain_w(const WeightRows& w, MathKind /*math*/) {
  return w.channel == 0 && w.bytes % kVectorBytes == 0;
}

Offer offer_tier(const Tier& tier, const Task& task, const DeviceInfo& device);
std::unique_ptr<Kernel> build_tier(const Tier& tier, const Task& task, const DeviceInfo& device,
                                   const Config& config);

std::string describe_tier(const Config& config);

/// Tensor cores choose the order of a float sum themselves.
inline constexpr Features kTensorCoreFeatures =
    kEveryProduct | kEpilogueSteps |
    Features{Feature::float64, Feature::quantized_operands, Feature::wide_codes,
             Feature::wide_sums};
inline constexpr Features kFloatMultiplierFeatures =
    kEpilogueSteps | Features{Feature::approximate_floats};

inline constexpr Way kTensorCoreWays[]{Way::packed, Way::looked_up};

template <const Tier& kTier>
constexpr Solver solver_for(std::string_view name, Features supports = kTensorCoreFeatures) {
  return {
      name, supports,
      [](const Task& task, const DeviceInfo& device) { return offer_tier(kTier, task, device); },
      [](const Task& task, const DeviceInfo& device, const Config& config) {
        return build_tier(kTier, task, device, config);
      },
      describe_tier};
}

extern const Tier kHopperTier;
extern const Tier kMmaTier;
extern const Tier kLogarithmicTier;
extern const Tier kTruncatedTier;
extern const Tier kFloatLookupTier;

}  // namespace anymul::gpu
