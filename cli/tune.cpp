#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <set>

#include "anymul/error.hpp"
#include "anymul/tuning.hpp"
#include "command.hpp"
#include "workloads/selection.hpp"

namespace anymul::cli {
namespace {

struct Job {
  std::string title;
  Problem problem;
  PlanOptions plan;
};

class Tune final : public Command {
 public:
  std::vector<Option> options() override {
    std::vector<Option> all = selection_.options();
    all.front().required = true;
    all.insert(
        all.end(),
        {{"-o,--output", &output_, "The tuning file, to which the results are added", kRequired},
         {"-a,--algorithm", &algorithm_, "Tune this solver alone"},
         {"--seconds", &seconds_, "About how long to spend on each problem, at most"}});
    return all;
  }

  int run() override {
    const std::vector<Job> all = jobs();
    double log_gain = 0;
    for (const Job& job : all) {
      const TuneResult result = tune(job.problem, {.plan = job.plan, .seconds = seconds_});
      save();
      log_gain += std::log(result.untuned_seconds / result.seconds);
      fmt::print("{}: {} {:.4f} ms, the best of {}; untuned, {} {:.4f} ms\n", job.title,
                 result.algorithm, 1e3 * result.seconds, result.candidates,
                 result.untuned_algorithm, 1e3 * result.untuned_seconds);
      std::fflush(stdout);
    }
    fmt::print("Saved in {}. Tuned plans are {:.2f} times as fast, as a geometric mean.\n", output_,
               std::exp(log_gain / static_cast<double>(all.size())));
    return 0;
  }

 private:
  /// All are checked before any is timed.
  [[nodiscard]] std::vector<Job> jobs() const {
    const auto workloads = parse_workloads(selection_.workload_words, selection_.batch);
    const auto variants = selection_.variants();
    std::vector<Job> all;
    for (const Workload& workload : workloads) {
      if (!workload.multiplies()) {
        throw InvalidArgument(workload.name + " has no settings to tune");
      }
      for (const Variant& variant : variants) {
        if (is_duplicate(workload, variant, variants)) continue;
        Job& job = all.emplace_back(
            Job{fmt::format("{} {} {}", workload.name, variant.options.multiplier.name(),
                            variant.settings(workload)),
                variant.problem(workload), variant.plan});
        job.plan.algorithm = algorithm_;
      }
    }
    return all;
  }

  /// After each problem, so that an interrupted run keeps what it has found.
  void save() {
    for (const std::string& reason : save_tuning(output_).ignored) {
      if (reported_.insert(reason).second) fmt::print(stderr, "anymul: {}\n", reason);
    }
  }

  Selection selection_;
  std::string output_;
  std::string algorithm_;
  double seconds_ = 2;
  std::set<std::string> reported_;
};

}  // namespace

std::unique_ptr<Command> make_tune() { return std::make_unique<Tune>(); }

}  // namespace anymul::cli
