#include "cpu/device.hpp"

#include "cpu/simd/targets.hpp"
// Only after the choice of targets.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <atomic>
#include <cstdlib>
#include <fstream>

#include "anymul/error.hpp"

namespace anymul::cpu {
namespace {

struct InstructionSet {
  std::int64_t target;
  std::string_view name;
};

const std::vector<InstructionSet>& available_sets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> found;
    for (const InstructionSet& set : {InstructionSet{HWY_AVX3_DL, "avx512-vnni"},
                                      {HWY_AVX3, "avx512"},
                                      {HWY_AVX2, "avx2"},
                                      {HWY_NEON, "neon"},
                                      {HWY_STATIC_TARGET, "baseline"}}) {
      if (set.target == HWY_STATIC_TARGET ||
          (set.target & HWY_TARGETS & hwy::SupportedTargets()) != 0) {
        found.push_back(set);
      }
      if (set.target == HWY_STATIC_TARGET) break;
    }
    return found;
  }();
  return sets;
}

const InstructionSet* find_set(std::string_view name, std::string_view source) {
  for (const InstructionSet& set : available_sets()) {
    if (set.name == name) return &set;
  }
  throw InvalidArgument(fmt::format("{}: got \"{}\", expected one that this processor runs: {}",
                                    source, name, fmt::join(instruction_sets(), ", ")));
}

std::atomic<const InstructionSet*>& current_set() {
  static std::atomic<const InstructionSet*> set = [] {
    const char* name = std::getenv("ANYMUL_SIMD");
    return name == nullptr || *name == 0 ? available_sets().data() : find_set(name, "ANYMUL_SIMD");
  }();
  return set;
}

std::string model_name() {
  std::ifstream description("/proc/cpuinfo");
  for (std::string line; std::getline(description, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace

DeviceInfo device_info() {
  static const std::string model = model_name();
  DeviceInfo info;
  info.name = fmt::format("{} ({})", model, instruction_set());
  info.processors = num_threads();
  // Typical values: estimates only rank solvers against each other.
  info.clock_hz = 3e9;
  info.bytes_per_second = 2e10;
  info.cache_bytes = std::size_t{1} << 20;
  return info;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : available_sets()) names.emplace_back(set.name);
  return names;
}

std::string instruction_set() { return std::string(current_set().load()->name); }

void use_instruction_set(std::string_view name) {
  current_set() = find_set(name, "instruction set");
}

std::int64_t current_target() { return current_set().load()->target; }

}  // namespace anymul::cpu
