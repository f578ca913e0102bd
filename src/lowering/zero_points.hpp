// A product with zero points is one without, and two sums of codes that the epilogue takes out.
#pragma once

#include <memory>

#include "solver/backend.hpp"

namespace anymul::lowering {

/// A solver's candidate, with the time and memory of adding up the codes.
Candidate with_zero_points(Candidate candidate, const Task& task, const DeviceInfo& device,
                           const Backend& backend);

/// `kernel`, after those passes. `candidate` is what the function above returned.
std::unique_ptr<Kernel> with_zero_points(std::unique_ptr<Kernel> kernel, const Candidate& candidate,
                                         const Task& task, const Backend& backend);

}  // namespace anymul::lowering
