// The tables that a scheme's kernels read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cuda/tensor_core/shared/scheme.hpp"

namespace anymul::gpu {

struct FactorTables {
  /// What `Encoder::factors` must point to.
  std::vector<std::byte> x;
  std::vector<std::byte> w;
  std::vector<std::int64_t> w_only;         ///< by w's decoded code
  std::vector<std::byte> look_ups;          ///< for `Work::look_up_tables`
  std::vector<float> significand_products;  ///< for `RepairCore::table`
};

FactorTables factor_tables(const Task& task, const Scheme& scheme);

}  // namespace anymul::gpu
