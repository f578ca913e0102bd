#include "attention/seen_sums.hpp"

namespace anymul::attending {

SeenSums::SeenSums(const Task& task, const Backend& backend)
    : arithmetic_(task, backend),
      common_{.is_integer = task.is_integer(),
              .rule = arithmetic_.rule,
              .products = arithmetic_.products,
              .p_reader = stepwise::reader_of(task, task.datapath.x),
              .v_reader = stepwise::reader_of(task, task.datapath.w),
              .p = {.type = task.datapath.x},
              .v = {.type = task.datapath.w}} {}

SeenSumsPass SeenSums::pass(const SoftmaxPass& softmax, const Product& product) const {
  constexpr int kMostThreads = 32;
  const AttentionBlock& block = softmax.block;
  const int channels = block.parts * block.part_channels;
  const auto& span_scales = product.operands.x_scales.scales;
  SeenSumsPass pass = common_;
  pass.teams = {softmax.teams.count,
                Teams::size_for(product.out.spec.device, channels, 2, kMostThreads),
                std::int64_t{block.keys} * channels};
  pass.block = block;
  pass.p.data = product.operands.x.data;
  pass.v.data = product.operands.w.data;
  pass.spans = softmax.terms.spans;
  pass.span_scales = span_scales ? static_cast<const float*>(span_scales->data) : nullptr;
  pass.keys = reinterpret_cast<std::int32_t*>(softmax.scores);
  pass.sums = product.out.data;
  return pass;
}

}  // namespace anymul::attending
