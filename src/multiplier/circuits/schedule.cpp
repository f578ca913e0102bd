#include "multiplier/circuits/schedule.hpp"

#include <limits>
#include <numeric>

namespace anymul {
namespace {

constexpr int kForever = std::numeric_limits<int>::max();

/// For each node, the last gate that reads it.
std::vector<int> last_readers(const Netlist& netlist) {
  std::vector<int> last(netlist.first_gate() + netlist.gates.size());
  for (int index = 0; const Gate& gate : netlist.gates) {
    last[node_of(gate.a)] = last[node_of(gate.b)] = index++;
  }
  std::fill_n(last.begin(), netlist.first_gate(), kForever);
  for (const Literal output : netlist.outputs) last[node_of(output)] = kForever;
  return last;
}

Plane flip_of(Literal literal) { return is_inverted(literal) ? ~Plane{0} : 0; }

}  // namespace

Schedule::Schedule(const Netlist& netlist)
    : inputs_(netlist.inputs()),
      outputs_(static_cast<int>(netlist.outputs.size())),
      slots_(inputs_ + outputs_) {
  const std::vector<int> last = last_readers(netlist);
  std::vector<int> slot_of(netlist.first_gate());
  std::iota(slot_of.begin() + 1, slot_of.end(), 0);
  slot_of[0] = slots_++;
  steps_.push_back({GateKind::exclusive_or, 0, 0, slot_of[0], 0, 0});
  const auto add_step = [&](const Gate& gate, int to) {
    steps_.push_back({gate.kind, slot_of[node_of(gate.a)], slot_of[node_of(gate.b)], to,
                      flip_of(gate.a), flip_of(gate.b)});
  };

  std::vector<int> spare;
  for (int index = 0; const Gate& gate : netlist.gates) {
    if (spare.empty()) spare.push_back(slots_++);
    slot_of.push_back(spare.back());
    spare.pop_back();
    add_step(gate, slot_of.back());
    const int a = node_of(gate.a);
    const int b = node_of(gate.b);
    if (last[a] == index) spare.push_back(slot_of[a]);
    if (last[b] == index && b != a) spare.push_back(slot_of[b]);
    ++index;
  }
  for (int to = inputs_; const Literal output : netlist.outputs) {
    add_step({GateKind::exclusive_or, output, kFalse}, to++);
  }
}

}  // namespace anymul
