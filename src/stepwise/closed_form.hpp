#pragma once

#include "stepwise/kernel.hpp"

namespace anymul::stepwise {

Offer offer_closed_form(const Task& task, const DeviceInfo& device);
std::unique_ptr<Kernel> build_closed_form(const Task& task, const DeviceInfo& device,
                                          const Config& config);

/// For every device: accumulators whose result follows from the exact sum, by any other solver.
inline constexpr Solver kClosedFormSolver{
    "closed-form",
    kSupported - Features{Feature::exact_floats, Feature::approximate_floats, Feature::float_ports,
                          Feature::coded_floats, Feature::ordered_sums, Feature::group_scales},
    offer_closed_form, build_closed_form};

}  // namespace anymul::stepwise
