#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "workloads/ceilings.hpp"
#include "workloads/runner.hpp"

namespace anymul::cli {

struct Entry {
  Result result;
  std::optional<Standing> standing;
};

/// Over the planner's choices that share all settings but the workload, the multiplier, or both.
struct Mean {
  std::string workload;  ///< empty if it varies, and likewise the multiplier
  std::string multiplier;
  std::string settings;
  int count = 0;
  double seconds = 0;
  double products_per_second = 0;
};

std::vector<Mean> geometric_means(const std::vector<Entry>& entries);

/// Prints each row at once, so that a long run shows progress.
class LiveTable {
 public:
  LiveTable(std::FILE* stream, const std::vector<Workload>& workloads,
            const std::vector<Variant>& variants, bool shows_candidates);

  void print(const Entry& entry) const;
  void print(const std::vector<Mean>& means, const Ceilings& ceilings) const;

 private:
  [[nodiscard]] std::string lead(const std::string& workload, const std::string& multiplier,
                                 const std::string& settings) const;

  std::FILE* stream_;
  std::size_t workload_width_ = 9;
  std::size_t multiplier_width_ = 10;
  std::size_t settings_width_ = 22;
  bool on_gpu_;
  bool shows_candidates_;
};

std::string to_json(Device device, const std::vector<Entry>& entries, const Ceilings& ceilings);

}  // namespace anymul::cli
