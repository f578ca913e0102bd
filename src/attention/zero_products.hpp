#pragma once

#include <cstdint>

#include "anymul/multiplier.hpp"
#include "plan/backends.hpp"

namespace anymul::attending {

/// T(0, w) of an integer multiplier by w's bit pattern, on the current device. Null if all are 0.
/// It lasts as long as the process, since a graph may read it.
const std::int64_t* zero_product_table(const Multiplier& multiplier, const DeviceScope& device);

/// The bits of a code that index that table.
std::int32_t zero_product_mask(const Multiplier& multiplier);

}  // namespace anymul::attending
