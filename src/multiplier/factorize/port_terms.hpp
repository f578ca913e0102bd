#pragma once

#include <optional>
#include <span>

#include "multiplier/ports.hpp"
#include "multiplier/terms.hpp"

namespace anymul {

/// Terms that give each of a circuit's `port_products`, special values included, if few enough do.
/// Operands whose products differ only by a sign and a power of two share a term.
std::optional<PortTerms> find_port_terms(std::span<const float> products,
                                         const PortFormats& formats);

}  // namespace anymul
