#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anymul/multiplier.hpp"
#include "multiplier/core.hpp"
#include "multiplier/terms.hpp"

namespace anymul {

/// What solvers ask of a multiplier. Tables and terms are worked out on first use, and kept.
class Multiplier::Model : public std::enable_shared_from_this<Model> {
 public:
  /// Recently used arithmetic gets its old model back, so naming it again factorises nothing.
  static std::shared_ptr<const Model> shared(const Core& core, std::vector<std::int32_t> data = {});

  Model(const Core& core, std::vector<std::int32_t> data);
  ~Model();

  /// Its `data` points to host memory.
  [[nodiscard]] const Core& core() const { return core_; }
  /// What a GPU solver must upload for `Core::data`. Empty for a closed form.
  [[nodiscard]] std::span<const std::int32_t> core_data() const { return data_; }
  /// An upper bound on |T|, reached by tables. Integer formats only.
  [[nodiscard]] std::uint64_t largest_product() const;

  /// `[x * 256 + w]`, for an integer format of at most 8 bits; else empty. In sign-magnitude it
  /// covers the codes -128 to 127.
  [[nodiscard]] std::span<const std::int32_t> byte_table() const;
  /// Checked against the whole byte table. Null if it does not separate.
  [[nodiscard]] const ByteTerms* byte_terms() const;
  /// The same for all the codes of an integer format of any width.
  [[nodiscard]] const ByteTerms* digit_terms() const;
  /// Null unless this is a float multiplier that separates.
  [[nodiscard]] const FloatTerms* float_terms() const;

  // With float ports.
  /// The products' values, as `[x * 256 + w]`.
  [[nodiscard]] std::span<const float> port_products() const;
  /// Null if it does not separate.
  [[nodiscard]] const PortTerms* port_terms() const;
  /// The same circuit, but x = -0 stands for no operand, and so makes 0 of any finite w.
  [[nodiscard]] std::shared_ptr<const Model> with_absent_code() const;

  [[nodiscard]] const std::string& fingerprint() const;

 private:
  struct Derived;

  Core core_;
  std::vector<std::int32_t> data_;
  std::unique_ptr<Derived> derived_;
};

/// Everything about a multiplier that is not its arithmetic.
struct Multiplier::Label {
  std::string name;
  std::string definition;  ///< the string that gives this built-in; empty for any other core
  std::string reading;
  CircuitCosts costs;
  /// From a run over all pairs, where those are too many to run again.
  std::optional<ErrorMetrics> metrics;
};

}  // namespace anymul
