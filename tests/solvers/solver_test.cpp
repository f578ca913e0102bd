// Every solver of both lists on every family of cases, as Solver.Agrees/DEVICE_SOLVER_FAMILY.
#include <gtest/gtest.h>

#include <algorithm>

#include "cpu/device.hpp"
#include "solvers/families.hpp"
#include "support/check.hpp"
#include "support/environment.hpp"
#include "support/kinds.hpp"
#include "support/netlists.hpp"

namespace anymul::test {
namespace {

constexpr int kMostFailures = 5;

int failures() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
}

struct Subject {
  Device device;
  std::string solver;
  const Family* family;
};

std::string name_of(const Subject& subject) {
  std::string name = subject.device == Device::cpu() ? "cpu_" : "cuda_";
  name += subject.solver + "_" + std::string(subject.family->name);
  std::ranges::replace(name, '-', '_');
  return name;
}

std::ostream& operator<<(std::ostream& out, const Subject& subject) {
  return out << subject.solver;
}

/// By family, so that all solvers share one family's reference results before they are dropped.
std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const Family& family : families()) {
    for (const Device device : {Device::cpu(), Device::cuda()}) {
      for (const std::string& solver : solver_names(device)) {
        if (solver == "reference" || (family.gpu_only && device == Device::cpu())) continue;
        all.push_back({device, solver, &family});
      }
    }
  }
  return all;
}

std::vector<Checker>& checkers_of(const Family& family) {
  static const Family* current = nullptr;
  static auto& checkers = *new std::vector<Checker>;
  if (std::exchange(current, &family) != &family) {
    checkers.clear();
    for (Case& test : family.cases()) {
      if (test.seed == 0) test.seed = checkers.size();
      checkers.emplace_back(std::move(test));
    }
  }
  return checkers;
}

using Solver = testing::TestWithParam<Subject>;

TEST_P(Solver, Agrees) {
  const auto& [device, solver, family] = GetParam();
  if (!is_present(device)) GTEST_SKIP() << "there is no GPU";
  if (family->needs_data && !data_folder()) GTEST_SKIP() << "ANYMUL_TEST_DATA is not set";
  const auto most =
      static_cast<int>(integer_variable("ANYMUL_TEST_CANDIDATES", family->candidates));
  const auto every = static_cast<std::size_t>(integer_variable("ANYMUL_TEST_EVERY", 1));
  const std::string usual = cpu::instruction_set();
  const std::vector<std::string> sets = cpu::instruction_sets();
  std::vector<Checker>& checkers = checkers_of(*family);
  int runs = 0;
  for (std::size_t i = 0; i < checkers.size() && failures() < kMostFailures; i += every) {
    runs += checkers[i].check(device, solver, most);
    // The other instruction sets take turns.
    if (const std::string& other = sets[i / 2 % sets.size()];
        device == Device::cpu() && other != usual) {
      cpu::use_instruction_set(other);
      runs += checkers[i].check(device, solver, 1);
      cpu::use_instruction_set(usual);
    }
  }
  RecordProperty("runs", runs);
}

INSTANTIATE_TEST_SUITE_P(, Solver, testing::ValuesIn(subjects()),
                         [](const auto& test) { return name_of(test.param); });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Solver);

using Property = DeviceTest;

TEST_P(Property, EverySolverAgrees) {
  const std::int64_t first = integer_variable("ANYMUL_PROPERTY_SEED", 0);
  const std::int64_t count = integer_variable("ANYMUL_PROPERTY_CASES", 200);
  for (std::int64_t seed = first; seed < first + count && failures() < kMostFailures; ++seed) {
    check_every_solver(random_case(seed), device(), 2);
  }
}

/// A solver that declined every case would pass all the tests above.
TEST_P(Property, EverySolverAcceptsSomeCase) {
  std::vector<Problem> problems;
  for (const Case& test : families().front().cases())
    problems.push_back(problem_of(test, device()));
  for (const auto& [dtype, accumulator] :
       {std::pair{DType::i8, "wrap:bits=9"}, {DType::f16, "h100"}}) {
    const TensorSpec square = TensorSpec::dense(dtype, {64, 64}, device());
    problems.push_back(Problem::matmul({square, square}, {.accumulator = accumulator}));
  }
  const TensorSpec codes = TensorSpec::dense(DType::u16, {8, 8}, device());
  problems.push_back(Problem::matmul(
      {codes, codes},
      {.multiplier = multiplier_from_netlist(or_array(9, 9, 2), OperandFormat::unsigned_int)}));
  for (const std::string& solver : solver_names(device())) {
    const bool accepts = std::ranges::any_of(problems, [&](const Problem& problem) {
      const Algorithm first = algorithms(problem, {solver}).front();
      return first.name == solver && first.declined.empty();
    });
    // Only the Hopper tier asks for hardware that a GPU may lack.
    if (!solver.starts_with("hopper")) {
      EXPECT_TRUE(accepts) << solver;
    }
  }
}

ANYMUL_TEST_ON_EACH_DEVICE(Property);

}  // namespace
}  // namespace anymul::test
