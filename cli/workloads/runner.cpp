#include "workloads/runner.hpp"

#include <algorithm>
#include <list>
#include <set>

#include "anymul/error.hpp"
#include "anymul/operations.hpp"
#include "anymul/winograd.hpp"
#include "lowering/chain.hpp"
#include "lowering/quantizing.hpp"
#include "plan/planner.hpp"
#include "problem/details.hpp"
#include "workloads/spot_check.hpp"

namespace anymul::cli {
namespace {

/// A folder of tables alternates between two kinds of operands: signed and unsigned.
constexpr std::size_t kKeptInputs = 4;

double bytes_of(const TensorSpec& spec) {
  return static_cast<double>(spec.elements()) * static_cast<double>(size_of(spec.dtype));
}

double bytes_of(const OperandSpecs& operands) {
  double bytes = bytes_of(operands.x) + bytes_of(operands.w);
  lowering::for_each_scale(
      [&](std::string_view /*name*/, const auto& spec) { bytes += spec ? bytes_of(*spec) : 0; },
      operands.w_scales);
  return bytes;
}

void note_lifting(const Problem& problem, Result& result) {
  const Task& task = problem.details().task;
  if (!task.has(Feature::coded_floats) || task.has(Feature::accumulator)) return;
  const lowering::Lifted lifted = lowering::lifted(task);
  if (!lifted.task.is_exact()) return;
  result.terms = lifted.terms;
  result.lifting = {lifted.task.datapath.x.dtype, lifted.task.precision()};
}

/// What to run, with the planner's own choice first.
std::vector<Choice> choices_for(const Problem& problem, const PlanOptions& options,
                                const RunSettings& settings) {
  if (settings.sweep == Sweep::choice && settings.excluded.empty())
    return {choose(problem, options)};

  std::vector<Choice> choices = survey(problem, options).choices;
  if (choices.empty()) choose(problem, options);  // Throws, with the reasons.
  std::erase_if(choices, [&](const Choice& choice) {
    return std::any_of(settings.excluded.begin(), settings.excluded.end(),
                       [&](const std::string& word) {
                         return choice.solver->name.find(word) != std::string_view::npos;
                       });
  });
  if (choices.empty()) throw InvalidArgument("every solver that applies is excluded");
  if (settings.sweep == Sweep::choice) return {choices.front()};

  const double limit = settings.slowest * choices.front().candidate.seconds;
  std::set<const Solver*> seen;
  std::vector<Choice> kept;
  for (const Choice& choice : choices) {
    const bool wanted = seen.insert(choice.solver).second || settings.sweep == Sweep::candidates;
    if (kept.empty() || (wanted && !(choice.candidate.seconds > limit))) kept.push_back(choice);
  }
  return kept;
}

class Runner {
 public:
  Runner(const Workload& workload, const RunSettings& settings, const ResultSink& sink)
      : workload_(workload), settings_(settings), sink_(sink) {}

  void run(const Variant& variant, const std::string& algorithm) {
    Result result{&workload_, &variant, algorithm};
    if (!variant.has_accumulator()) result.terms = variant.options.multiplier.terms();
    try {
      if (variant.has_formats() && !workload_.multiplies()) {
        throw InvalidArgument("only convolutions and matrix products take formats");
      }
      if (variant.has_accumulator() && !workload_.multiplies()) {
        throw InvalidArgument("only convolutions and matrix products take an accumulator");
      }
      if (workload_.operation == Operation::project) {
        run_projection(result);
      } else if (workload_.operation == Operation::transform) {
        run_transform(result);
      } else {
        run_plans(result);
      }
      return;
    } catch (const InvalidArgument& error) {
      result.skipped = error.what();
    } catch (const OutOfMemory& error) {
      result.skipped = error.what();
    }
    sink_(result);
  }

 private:
  Inputs& inputs_for(const Variant& variant) {
    for (Inputs& inputs : inputs_) {
      if (inputs.suit(variant)) return inputs;
    }
    if (inputs_.size() == kKeptInputs) inputs_.pop_front();
    return inputs_.emplace_back(workload_, variant);
  }

  void measure(Result result, const TensorView& out, const SpotCheck& check,
               const Tolerance& tolerance, const measure::Call& call) const {
    const Variant& variant = *result.variant;
    SpotCheck::poison(out);
    if (settings_.timer) {
      result.timing = measure::time_call(variant.device, call, *settings_.timer);
    } else {
      call({});
      synchronize(variant.device);
    }
    result.out_dtype = out.spec.dtype;
    result.bytes += bytes_of(out.spec);
    result.agreement = check.compare(out, tolerance);
    sink_(result);
  }

  void run_plans(Result result) {
    const Variant& variant = *result.variant;
    const Problem problem = variant.problem(workload_);
    PlanOptions plan_options = variant.plan;
    plan_options.algorithm = result.requested;
    const std::vector<Choice> choices = choices_for(problem, plan_options, settings_);

    Inputs& inputs = inputs_for(variant);
    const PlacedTensor out(problem.output(), variant.offset_bytes);
    const SpotCheck check =
        variant.has_accumulator()
            ? SpotCheck(workload_, inputs, variant.options, out.spec, settings_.samples)
            : SpotCheck(inputs.samples(out.spec, settings_.samples), variant.options);
    Operands operands{inputs.x(), inputs.w(), inputs.bias()};
    if (const auto& codes = inputs.w_codes()) {
      operands.w = codes->codes();
      operands.w_scales = codes->scales();
    }
    std::optional<PreparedWeights> weights;
    if (plan_options.prepared_weights) {
      operands.w = weights.emplace(operands.w, operands.w_scales, Stream{}).view();
      operands.w_scales = weights->scales();
    }
    result.products = problem.products();
    result.bytes = bytes_of(problem.operands());
    note_lifting(problem, result);

    for (const Choice& choice : choices) {
      const Plan plan = make_plan(problem, choice);
      if (weights) plan.prepare(*weights);
      const Tensor workspace(TensorSpec::dense(
          DType::u8, {static_cast<std::int64_t>(plan.workspace_bytes())}, variant.device));
      result.algorithm = plan.algorithm();
      result.config = choice.candidate.config;
      result.launch_settings =
          choice.solver->describe != nullptr ? choice.solver->describe(result.config) : "";
      result.chosen = &choice == &choices.front();
      result.estimated_seconds = choice.candidate.seconds;
      result.workspace_bytes = plan.workspace_bytes();
      const auto call = [&](Stream stream) {
        plan.run(operands, out,
                 {stream,
                  {static_cast<std::byte*>(workspace.data), plan.workspace_bytes()},
                  weights ? &*weights : nullptr});
      };
      measure(result, out, check, tolerance_for(problem, result.algorithm, variant.device), call);
    }
  }

  void run_projection(Result result) {
    const Variant& variant = *result.variant;
    if (variant.options.multiplier.format() != OperandFormat::native) {
      throw InvalidArgument("a projection takes no multiplier");
    }
    Inputs& inputs = inputs_for(variant);
    const PlacedTensor out(inputs.x().spec, variant.offset_bytes);
    const Options options{.activation = variant.options.activation};
    result.algorithm = "project";
    result.bytes = 2 * bytes_of(out.spec);
    const SpotCheck check(inputs.samples(out.spec, settings_.samples), options);
    measure(result, out, check,
            tolerance_for(check.depth(), variant.dtype, out.spec.dtype, options.precision,
                          options.activation, result.algorithm),
            [&](Stream stream) {
              project(inputs.x(), inputs.w(), kProjectA, kProjectB, out, options.activation,
                      stream);
            });
  }

  void run_transform(Result result) {
    const Variant& variant = *result.variant;
    const WinogradTransforms transforms(variant.problem(workload_));
    Inputs& inputs = inputs_for(variant);
    const PlacedTensor out(transforms.v_spec(), variant.offset_bytes);
    result.algorithm = "input transform";
    result.bytes = bytes_of(inputs.x().spec);
    const SpotCheck check(inputs.samples(out.spec, settings_.samples), {});
    measure(result, out, check,
            tolerance_for(check.depth(), variant.dtype, out.spec.dtype, Precision::strict,
                          Activation::none, result.algorithm),
            [&](Stream stream) { transforms.transform_input(inputs.x(), out, stream); });
  }

  const Workload& workload_;
  const RunSettings& settings_;
  const ResultSink& sink_;
  std::list<Inputs> inputs_;
};

}  // namespace

void run_workload(const Workload& workload, const std::vector<Variant>& variants,
                  const RunSettings& settings, const ResultSink& sink) {
  Runner runner(workload, settings, sink);
  for (const Variant& variant : variants) {
    if (is_duplicate(workload, variant, variants)) continue;
    if (settings.algorithms.empty()) runner.run(variant, "");
    for (const std::string& algorithm : settings.algorithms) runner.run(variant, algorithm);
  }
}

}  // namespace anymul::cli
