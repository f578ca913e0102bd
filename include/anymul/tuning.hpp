// Choosing launch settings by timing them, and keeping the choices.
//
// The file that the environment variable ANYMUL_TUNING_FILE names is loaded before the first plan.
#pragma once

#include <string>
#include <vector>

#include "anymul/export.hpp"
#include "anymul/plan.hpp"

namespace anymul {

struct TuneOptions {
  PlanOptions plan;
  /// No further candidate is begun after this long. The most promising come first.
  double seconds = 2;
};

struct TuneResult {
  std::string algorithm;
  double seconds = 0;  ///< per call
  double untuned_seconds = 0;
  std::string untuned_algorithm;
  int candidates = 0;  ///< how many were timed
};

/// Times the candidates on random data. Later plans and calls with this problem and these options
/// use the best.
ANYMUL_EXPORT TuneResult tune(const Problem& problem, const TuneOptions& options = {});

struct TuningReport {
  int entries = 0;                   ///< that were loaded, or that the file now holds
  std::vector<std::string> ignored;  ///< what was stale or damaged, and why
};

/// Adds a file's entries to this process's. Throws only if it cannot be read.
ANYMUL_EXPORT TuningReport load_tuning(const std::string& path);

/// Merges this process's entries into a file. Several processes may do so at once, and one that is
/// killed leaves the file whole.
ANYMUL_EXPORT TuningReport save_tuning(const std::string& path);

/// Forgets this process's entries.
ANYMUL_EXPORT void clear_tuning();

}  // namespace anymul
