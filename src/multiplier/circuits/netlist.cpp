#include "multiplier/circuits/netlist.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

constexpr int kGateWords = 3;

void check_sizes(const Netlist& netlist, OperandFormat format) {
  const bool is_float = format == OperandFormat::floating;
  check_operands("a netlist", netlist.x_bits, netlist.w_bits, format,
                 is_float ? kFp32SignificandBits : kMaxIntegerBits);
  if (std::max(netlist.x_bits, netlist.w_bits) <= kByteBits) {
    fail("a netlist needs an operand of more than {} bits; narrower ones make a table", kByteBits);
  }
  if (netlist.gates.size() > kMaxGates) {
    fail("a netlist has at most {} gates, not {}", kMaxGates, netlist.gates.size());
  }
  if (netlist.outputs.empty() || netlist.outputs.size() > kMaxNetlistOutputs) {
    fail("a netlist has 1 to {} outputs, not {}", kMaxNetlistOutputs, netlist.outputs.size());
  }
}

void check_wiring(const Netlist& netlist) {
  int nodes = netlist.first_gate();
  const auto exists = [&](Literal literal) { return literal >= 0 && node_of(literal) < nodes; };
  for (const Gate& gate : netlist.gates) {
    const bool is_known = gate.kind == GateKind::conjunction || gate.kind == GateKind::exclusive_or;
    if (!is_known || !exists(gate.a) || !exists(gate.b)) {
      fail("gate {} of the netlist is of no known kind, or reads a later one",
           nodes - netlist.first_gate());
    }
    ++nodes;
  }
  if (!std::ranges::all_of(netlist.outputs, exists)) fail("an output of the netlist has no gate");
}

}  // namespace

Netlist Netlist::swapped() const {
  Netlist turned = *this;
  std::swap(turned.x_bits, turned.w_bits);
  const auto turn = [&](Literal& literal) {
    const int node = node_of(literal);
    if (node >= 1 && node <= inputs()) literal += node <= x_bits ? 2 * w_bits : -2 * x_bits;
  };
  for (Gate& gate : turned.gates) {
    turn(gate.a);
    turn(gate.b);
  }
  std::ranges::for_each(turned.outputs, turn);
  return turned;
}

Netlist Netlist::of(const Core& core) {
  Netlist netlist{core.x_bits, core.w_bits};
  const std::int32_t* word = core.data;
  for (int gate = 0; gate < core.parameters[0]; ++gate, word += kGateWords) {
    netlist.gates.push_back({static_cast<GateKind>(word[0]), word[1], word[2]});
  }
  netlist.outputs.assign(word, word + core.parameters[1]);
  return netlist;
}

Multiplier multiplier_from_netlist(const Netlist& netlist, OperandFormat format) {
  check_sizes(netlist, format);
  check_wiring(netlist);
  std::vector<std::int32_t> data;
  for (const Gate& gate : netlist.gates) {
    data.insert(data.end(), {static_cast<std::int32_t>(gate.kind), gate.a, gate.b});
  }
  data.insert(data.end(), netlist.outputs.begin(), netlist.outputs.end());
  const Core core{
      CoreKind::netlist,
      format,
      netlist.x_bits,
      netlist.w_bits,
      {static_cast<int>(netlist.gates.size()), static_cast<int>(netlist.outputs.size())}};
  return {Multiplier::Model::shared(core, std::move(data)), {"netlist"}};
}

std::uint64_t NetlistCore::operator()(std::uint32_t x, std::uint32_t w) const {
  std::array<std::uint8_t, 1 + 2 * kFp32SignificandBits + kMaxGates> levels;
  std::uint8_t* next = levels.data();
  *next++ = 0;
  for (int bit = 0; bit < core.x_bits; ++bit) *next++ = x >> bit & 1;
  for (int bit = 0; bit < core.w_bits; ++bit) *next++ = w >> bit & 1;
  const auto level = [&](Literal literal) { return levels[node_of(literal)] ^ (literal & 1); };
  const std::int32_t* word = core.data;
  for (int gate = 0; gate < core.parameters[0]; ++gate, word += kGateWords) {
    const int sum = level(word[1]) + level(word[2]);
    *next++ = sum == (static_cast<GateKind>(word[0]) == GateKind::exclusive_or ? 1 : 2) ? 1 : 0;
  }
  const int outputs = core.parameters[1];
  std::int64_t pattern = 0;
  for (int bit = 0; bit < outputs; ++bit) pattern |= std::int64_t{level(word[bit])} << bit;
  return static_cast<std::uint64_t>(
      operand_value(pattern, outputs, core.format == OperandFormat::signed_int));
}

}  // namespace anymul
