#include <fmt/format.h>

#include <algorithm>

#include "anymul/error.hpp"
#include "command.hpp"
#include "words.hpp"
#include "workloads/cycles.hpp"
#include "workloads/report.hpp"
#include "workloads/self_test.hpp"

namespace anymul::cli {
namespace {

class Bench final : public Command {
 public:
  std::vector<Option> options() override {
    std::vector<Option> all = selection_.options();
    all.insert(
        all.end(),
        {{"-a,--algorithm", &settings_.algorithms,
          "Solvers to run in place of the planner's choice, or 'all'"},
         {"--exclude", &settings_.excluded,
          "Leave out solvers whose name holds one of these words"},
         {"--candidates", &candidates_, "Time every launch setting, beside its estimate"},
         {"--slowest", &settings_.slowest,
          "With 'all' or --candidates: skip what is estimated this many times slower than the "
          "best"},
         {"--trials", &trials_, "Timings of each result, whose median is shown"},
         {"--seconds", &seconds_, "A slow call gets only as many trials as fit in this time"},
         {"--no-ceilings", &no_ceilings_, "Do not measure the device's limits"},
         {"--json", &json_, "Print JSON, and the table on standard error"},
         {"--verify", &verify_, "Time nothing, and check every launch setting of every solver"},
         {"--cycles", &cycles_, "Count each warp's cycles per matrix instruction in a GEMM"}});
    return all;
  }

  int run() override {
    if (verify_) return self_test(selection_) ? 0 : 1;
    if (cycles_) {
      print_cycles(selection_, json_);
      return 0;
    }
    if (selection_.workload_words.empty()) selection_.workload_words = {"r28"};
    if (std::erase(settings_.algorithms, "all") != 0) settings_.sweep = Sweep::solvers;
    if (candidates_) settings_.sweep = Sweep::candidates;
    settings_.timer = {.trials = static_cast<int>(in_range(trials_, 1, 100'000, "--trials")),
                       .budget_seconds = seconds_};
    return time_all(parse_workloads(selection_.workload_words, selection_.batch),
                    selection_.variants());
  }

 private:
  [[nodiscard]] int time_all(const std::vector<Workload>& workloads,
                             const std::vector<Variant>& variants) const {
    const LiveTable table(json_ ? stderr : stdout, workloads, variants,
                          settings_.sweep != Sweep::choice);
    Ceilings ceilings;
    std::vector<Entry> entries;
    for (const Workload& workload : workloads) {
      run_workload(workload, variants, settings_, [&](const Result& result) {
        Entry& entry = entries.emplace_back(Entry{result});
        if (result.skipped.empty() && !no_ceilings_) entry.standing = ceilings.standing_of(result);
        table.print(entry);
      });
    }
    table.print(geometric_means(entries), ceilings);
    if (json_) fmt::print("{}\n", to_json(variants.front().device, entries, ceilings));

    const auto any = [&](auto test) {
      return std::any_of(entries.begin(), entries.end(),
                         [&](const Entry& entry) { return test(entry.result); });
    };
    if (any([](const Result& result) { return result.is_wrong(); }))
      throw Error("some results were wrong");
    if (!any([](const Result& result) { return result.skipped.empty(); }))
      throw Error("nothing could run");
    return 0;
  }

  Selection selection_;
  RunSettings settings_;
  std::int64_t trials_ = 11;
  double seconds_ = 1;
  bool candidates_ = false;
  bool no_ceilings_ = false;
  bool json_ = false;
  bool verify_ = false;
  bool cycles_ = false;
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<Bench>(); }

}  // namespace anymul::cli
