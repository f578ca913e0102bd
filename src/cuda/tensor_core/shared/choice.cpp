#include "cuda/tensor_core/shared/choice.hpp"

#include <fmt/core.h>

namespace anymul::gpu {
namespace {

// Version 1 of the tuning file has room for four numbers, so its last one holds three settings.
constexpr int kClusterUnit = 100;
constexpr int kLookUpUnit = 10;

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

}  // namespace

Config Choice::config() const {
  return {tile.pixels, tile.filters, splits,
          tile.cluster * kClusterUnit + (looks_up ? kLookUpUnit : 0) + static_cast<int>(reach)};
}

Choice Choice::from(const Config& config) {
  const auto [pixels, filters, splits, rest] = config;
  return {.tile = {pixels, filters, rest / kClusterUnit},
          .splits = splits,
          .reach = static_cast<Reach>(rest % kLookUpUnit),
          .looks_up = rest % kClusterUnit >= kLookUpUnit};
}

std::string describe_tier(const Config& config) {
  const Choice choice = Choice::from(config);
  return fmt::format("tile={}x{} cluster={} splits={} reach={} look_ups={}", choice.tile.pixels,
                     choice.tile.filters, choice.tile.cluster, choice.splits, name_of(choice.reach),
                     choice.looks_up ? "on" : "off");
}

}  // namespace anymul::gpu
