// The loop that all CPU solvers share. Each thread takes a tile of outputs, and for one chunk of
// channels after another copies the inputs under it into a patch that stays in its cache, where a
// `Method` multiplies them. Then it applies the epilogue.
#pragma once

#include <memory>

#include "cpu/tiled/method.hpp"
#include "solver/solver.hpp"

namespace anymul::cpu {

/// Adds the best few tilings for `method` to `offer`, or the reason that none fits the workspace
/// limit. `variant` comes back as the first setting of their configurations.
void add_candidates(Offer& offer, const Task& task, const DeviceInfo& device, const Method& method,
                    int variant = 0);

/// The settings after the variant, by name.
std::string describe_tiling(const Config& config);

std::unique_ptr<Kernel> make_kernel(const Task& task, std::unique_ptr<Method> method,
                                    const Config& config);

}  // namespace anymul::cpu
