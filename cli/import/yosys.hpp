// Yosys flattens a design into gates, registers and latches of one bit.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "import/tools.hpp"
#include "multiplier/circuits/netlist.hpp"

namespace anymul::cli {

/// Nets are numbered as Yosys does, from 2 up.
inline constexpr int kZeroNet = 0;
inline constexpr int kOneNet = 1;
inline constexpr int kUndefinedNet = -1;

struct Port {
  std::string name;
  std::vector<int> nets;  ///< the lowest bit first
  bool is_input = false;
  bool is_signed = false;

  [[nodiscard]] int bits() const { return static_cast<int>(nets.size()); }
};

struct Cell {
  enum class Kind : std::uint8_t {
    buffer,
    inverter,
    conjunction,
    disjunction,
    exclusive_or,
    multiplexer,  ///< `b` if `control`, else `a`
    latch,        ///< open while `control` is high
    low_latch,
    flip_flop,  ///< `control` is its clock, if it has one
    other,
  };

  Kind kind = Kind::other;
  int a = kUndefinedNet;
  int b = kUndefinedNet;
  int control = kUndefinedNet;
  std::string type;  ///< of an `other`
};

struct FlatDesign {
  std::vector<Port> ports;  ///< in no particular order
  std::unordered_map<int, std::vector<Cell>> drivers;
  /// The nets that have a name in the source.
  std::unordered_map<int, std::string> names;
  /// By every such name, as in `bus[3]`.
  std::unordered_map<std::string, int> nets;
};

/// With the first of `readers` that works. Each is a script that loads the design.
FlatDesign flatten(std::span<const std::string> readers, Workbench& workbench);

void run_yosys(const std::string& script, Workbench& workbench);

/// Writes a module `netlist`, with the buses x, w and p. Returns the command that loads it.
std::string netlist_reader(const Netlist& netlist, const Workbench& workbench);

struct Operands {
  std::uint32_t x = 0;
  std::uint32_t w = 0;
};

/// A pair for which the netlist's one output is true, if there is any.
std::optional<Operands> find_operands(const Netlist& condition, Workbench& workbench);

}  // namespace anymul::cli
