#include "problem/accumulators.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"

namespace anymul::problem {
namespace {

StepRule rule_for(const Task& task, bool is_signed) {
  const Datapath& datapath = task.datapath;
  if (task.precision() == Precision::tf32 || task.precision() == Precision::fast) {
    fail("it fixes every step of a sum, which precision \"{}\" would not keep",
         to_string(task.precision()));
  }
  if (task.has(Feature::float64))
    fail("it takes no float64 operands; expected float32 or narrower");
  const Accumulator& accumulator = datapath.options.accumulator;
  return task.is_integer() ? StepRule::for_integers(accumulator, is_signed)
                           : StepRule::for_floats(accumulator, datapath.x.float_element(),
                                                  datapath.w.float_element());
}

}  // namespace

void settle_accumulator(Problem::Details& problem, bool is_signed) {
  Task& task = problem.task;
  if (!task.has(Feature::accumulator)) return;
  const auto& start = problem.operands.start;
  if (start && is_float(start->dtype) == task.is_integer()) {
    fail<InvalidType>("{}: start is {}; expected {} type, like the products", problem.operation,
                      to_string(start->dtype), task.is_integer() ? "an integer" : "a float");
  }
  try {
    task.steps = rule_for(task, is_signed);
  } catch (const InvalidArgument& error) {
    fail("{}: accumulator {}{}: {}", problem.operation, task.accumulator().name,
         start ? " with a start" : "", error.what());
  }
}

TensorSpec broadcast_start(const Problem::Details& problem) {
  const Shape& shape = problem.output.shape;
  TensorSpec spec{DType::f32, shape, Shape(shape.size())};
  if (!problem.operands.start) return spec;
  const TensorSpec& start = *problem.operands.start;
  for (std::size_t axis = 1; axis <= start.shape.size(); ++axis) {
    const std::int64_t size = start.shape[start.shape.size() - axis];
    if (axis > shape.size() || (size != 1 && size != shape[shape.size() - axis])) {
      fail("{}: start has shape {}; expected it to broadcast to the output's, {}",
           problem.operation, to_string(start.shape), to_string(shape));
    }
    if (size != 1) spec.strides[shape.size() - axis] = start.strides[start.shape.size() - axis];
  }
  return spec;
}

void complete_accumulator(Problem::Details& problem) {
  Task& task = problem.task;
  Epilogue& epilogue = task.epilogue;
  if (const auto& start = problem.operands.start) {
    if (task.has(Feature::group_scales)) {
      fail(
          "{}: each group of scales has a sum of its own, so a start has no meaning; expected "
          "formats with one scale for each row or tensor, or else a residual",
          problem.operation);
    }
    epilogue.start.present = true;
    epilogue.start.dtype = start->dtype;
  }
  if (task.steps.watch == Watch::nothing) return;
  epilogue = {.out_dtype = epilogue.out_dtype,
              .out_strides = epilogue.out_strides,
              .start = epilogue.start};
}

}  // namespace anymul::problem
