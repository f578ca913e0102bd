#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "anymul/plan.hpp"
#include "arithmetic/datapath.hpp"
#include "plan/backends.hpp"

namespace anymul {

/// All that decides what packed weights hold, but for the scale that they are quantised with.
struct WeightFormat {
  Datapath datapath;   ///< `for_weights`
  std::string layout;  ///< the kernel's, and the weights' geometry

  friend bool operator==(const WeightFormat&, const WeightFormat&) = default;
};

/// The copy of the weights, and the forms that plans have made of it.
class PreparedWeights::State {
 public:
  State(const ConstTensorView& w, const ScaleSet<ConstTensorView>& scales, Stream stream);

  [[nodiscard]] const ConstTensorView& view() const { return view_; }
  [[nodiscard]] const ScaleSet<ConstTensorView>& scales() const { return scales_; }

  /// Null if there is no such form.
  [[nodiscard]] const std::byte* find(const WeightFormat& format, float scale) const;
  /// Has `fill` write the form. It is then complete, so any stream may read it.
  void add(const WeightFormat& format, float scale, std::size_t bytes, const DeviceScope& device,
           Stream stream, const std::function<void(std::byte*, Stream)>& fill);

 private:
  struct Form {
    WeightFormat format;
    float scale;
    std::shared_ptr<std::byte> memory;
  };

  ConstTensorView copy_of(const ConstTensorView& w, std::string_view name, Stream stream);

  std::vector<std::shared_ptr<std::byte>> memory_;
  ConstTensorView view_;
  ScaleSet<ConstTensorView> scales_;
  std::list<Form> forms_;
};

}  // namespace anymul
