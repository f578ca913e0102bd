#pragma once

#include "multiplier/factorize/wide/modular.hpp"

namespace anymul::factorize::wide {

/// Short vectors that generate the same lattice as `generators`, by LLL reduction. It steers by
/// floating point, and gives an empty result if that leads nowhere.
Matrix reduced_basis(Matrix generators);

}  // namespace anymul::factorize::wide
