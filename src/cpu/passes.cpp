#include "cpu/passes.hpp"

#include "cpu/simd/passes.hpp"
#include "cpu/threads.hpp"
#include "passes/all.hpp"

namespace anymul::cpu {

namespace {

template <class Pass>
void run_teams(const Pass& pass, int first, int end) {
  for (int index = first; index < end; ++index) pass(Alone{}, index);
}

}  // namespace

void run_pass(const AnyPass& pass) {
  // Fewer elements would not pay for waking a thread.
  constexpr std::int64_t kWorkPerShare = 1 << 15;
  std::visit(
      [](const auto* one) {
        const Teams& teams = one->teams;
        const std::int64_t each = ceil_div(kWorkPerShare, std::max<std::int64_t>(teams.work, 1));
        parallel_for(ceil_div<std::int64_t>(teams.count, each), num_threads(),
                     [&](std::int64_t share, int /*worker*/) {
                       const auto end = std::min<std::int64_t>((share + 1) * each, teams.count);
                       run_teams(*one, static_cast<int>(share * each), static_cast<int>(end));
                     });
      },
      pass);
}

}  // namespace anymul::cpu
