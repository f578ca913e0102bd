#include "cuda/solvers.hpp"

#include <vector>

#include "cuda/cuda_core/direct/solver.hpp"
#include "cuda/cuda_core/gemv/solver.hpp"
#include "cuda/cuda_core/lookup/solver.hpp"
#include "cuda/cuda_core/netlist/solver.hpp"
#include "cuda/cuda_core/per_product/solver.hpp"
#include "cuda/cuda_core/stepwise/solver.hpp"
#include "cuda/tensor_core/hopper/own_sums.hpp"
#include "cuda/tensor_core/shared/tier.hpp"
#include "cuda/winograd/solver.hpp"
#include "stepwise/closed_form.hpp"

namespace anymul::gpu {

std::span<const Solver> solvers() {
  static const std::vector<Solver> list{
      lookup_solver(),
      direct_solver(),
      gemv_solver(),
      winograd_solver(),
      winograd_2x2_solver(),
      per_product_solver(),
      solver_for<kHopperTier>("hopper"),
      solver_for<kMmaTier>("mma"),
      solver_for<kLogarithmicTier>("logarithmic", kFloatMultiplierFeatures),
      solver_for<kTruncatedTier>("truncated", kFloatMultiplierFeatures),
      solver_for<kFloatLookupTier>("float-lookup", kFloatMultiplierFeatures),
      stepwise::kClosedFormSolver,
      stepwise_solver(),
      hopper::own_sums_solver(),
      netlist_solver(),
  };
  return list;
}

}  // namespace anymul::gpu
