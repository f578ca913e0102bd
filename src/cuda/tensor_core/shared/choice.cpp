#include "cuda/tensor_core/shared/choice.hpp"

#include <fmt/format.h>

namespace anymul::gpu {
namespace {

// Version 1 of the tuning file has room for four numbers, so its last one holds three settings.
constexpr int kClusterUnit = 100;
constexpr int kWayUnit = 10;

std::string_view name_of(Reach reach) {
  switch (reach) {
    case Reach::tap:
      break;
    case Reach::span:
      return "span";
    case Reach::slide:
      return "slide";
    case Reach::skew:
      return "skew";
    case Reach::skew_and_slide:
      return "skew+slide";
  }
  return "tap";
}

std::string_view name_of(Way way) {
  switch (way) {
    case Way::packed:
    case Way::truncated:
      break;
    case Way::looked_up:
    case Way::table:
      return "look_ups=on";
    case Way::added_on_tensor_cores:
      return "sums=mma";
    case Way::added:
      return "sums=fma";
  }
  return "look_ups=off";
}

}  // namespace

Config Choice::config() const {
  return {tile.pixels, tile.filters, splits,
          tile.cluster * kClusterUnit + static_cast<int>(way) * kWayUnit + static_cast<int>(reach)};
}

Choice Choice::from(const Config& config) {
  const auto [pixels, filters, splits, rest] = config;
  return {.tile = {pixels, filters, rest / kClusterUnit},
          .splits = splits,
          .reach = static_cast<Reach>(rest % kWayUnit),
          .way = static_cast<Way>(rest % kClusterUnit / kWayUnit)};
}

std::string describe_tier(const Config& config) {
  const Choice choice = Choice::from(config);
  return fmt::format("tile={}x{} cluster={} splits={} reach={} {}", choice.tile.pixels,
                     choice.tile.filters, choice.tile.cluster, choice.splits, name_of(choice.reach),
                     name_of(choice.way));
}

}  // namespace anymul::gpu
