#include "multiplier/nmed.hpp"

#include <cmath>

#include "multiplier/model.hpp"
#include "multiplier/ports.hpp"

namespace anymul {

double nmed(const Multiplier& multiplier, const ErrorMetrics& metrics) {
  const Core& core = multiplier.model().core();
  if (core.format == OperandFormat::native) return 0;
  if (core.format == OperandFormat::float_ports) {
    const PortFormats formats = PortFormats::of(core);
    return metrics.mae / (double{formats.x.largest()} * formats.w.largest());
  }
  const auto largest = [&](int bits) {
    return core.format == OperandFormat::signed_int ? std::exp2(bits - 1) : std::exp2(bits) - 1;
  };
  return metrics.mae / (largest(core.x_bits) * largest(core.w_bits));
}

}  // namespace anymul
