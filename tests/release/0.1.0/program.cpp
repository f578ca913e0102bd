// A program written for release 0.1.0, which uses every public function, and every struct both by
// position and by name. It must build and pass against each later release as it stands.
//
// `program --save FILE` writes its multiplier of terms.
#include <anymul/anymul.hpp>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

namespace {

using namespace anymul;

int failures = 0;

void check(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::printf("line %d fails\n", line);
  ++failures;
}

template <class Failure, class Work>
bool throws(const Work& work) {
  try {
    work();
  } catch (const Failure&) {
    return true;
  }
  return false;
}

template <class Value>
TensorView view(std::vector<Value>& values, DType dtype, const Shape& shape) {
  return {values.data(), TensorSpec::dense(dtype, shape)};
}

/// x * w, less the product of their last bits.
Multiplier from_terms() {
  std::vector<Term> terms{{1, std::vector<std::int32_t>(512), std::vector<std::int32_t>(16)},
                          {.scale = -1}};
  std::iota(terms[0].x.begin(), terms[0].x.end(), 0);
  std::iota(terms[0].w.begin(), terms[0].w.end(), 0);
  for (const int x : terms[0].x) terms[1].x.push_back(x & 1);
  for (const int w : terms[0].w) terms[1].w.push_back(w & 1);
  return Multiplier::from_terms(terms, 9, 4, OperandFormat::unsigned_int);
}

void names() {
  check(parse_dtype("bfloat16") == DType::bf16 && to_string(DType::u16) == "uint16");
  check(is_float(DType::f16) && !is_float(DType::i64) && size_of(DType::f64) == 8);
  check(parse_activation("gelu") == Activation::gelu && to_string(Activation::silu) == "silu");
  check(parse_precision("tf32") == Precision::tf32 && to_string(Precision::fast) == "fast");
  check(to_string(OperandFormat::sign_magnitude) == "signmag");
  check(Device::parse("cuda:1") == Device::cuda(1) && to_string(Device::cpu()) == "cpu");
  check(Device{Device::Kind::cpu, 0} == Device::cpu() && !device_name(Device::cpu()).empty());
  check(cuda_device_count() >= 0);
  set_num_threads(1);
  check(num_threads() == 1);
  synchronize(Device::cpu(), Stream{nullptr});

  check(throws<InvalidType>([] { parse_dtype("float7"); }));
  check(throws<InvalidArgument>([] { return Multiplier("trunc"); }));
  check(throws<FileError>([] { load_npy("missing.npy"); }));
  static_assert(std::is_base_of_v<Error, OutOfMemory> && std::is_base_of_v<Error, DeviceError>);
}

void multipliers(const std::filesystem::path& folder) {
  const Multiplier odd = Multiplier::from_function(
      [](std::int64_t x, std::int64_t w) { return x * (w | 1); }, 2, 3, OperandFormat::signed_int);
  check(odd.x_bits() == 2 && odd.w_bits() == 3 && odd.format() == OperandFormat::signed_int);
  check(Multiplier::from_table(odd.table(), 2, 3, odd.format()).fingerprint() == odd.fingerprint());
  check(odd.swapped().x_bits() == 3 && odd.terms() == 1 && odd.reading().empty());
  const ErrorMetrics errors = odd.metrics();
  check(errors.mae == 0.5 && errors.wce == 2 && errors.ep == 0.375 && errors.mse == 0.75);
  check(errors.bias == -0.25 && errors.mre > 0 && !errors.commutative && errors.exhaustive);

  const CircuitCosts costs{.power_mw = 1, .area_um2 = 2, .delay_ns = 3};
  odd.with_name("odd").with_costs(costs).save(folder / "odd.anymul");
  const Multiplier loaded(multiplier_files(folder).at(0));
  check(loaded.name() == "odd" && loaded.costs() == CircuitCosts{1, 2, 3});
  check(Multiplier::from_bytes(from_terms().to_bytes()).table()[5 * 16 + 3] == 14);
  check(Multiplier().name() == Multiplier(std::string_view("exact")).name());
}

void tensors(const std::filesystem::path& folder) {
  std::vector<float> values{1, 2, 3, 4};
  const Tensor image(TensorSpec::dense(DType::f32, {1, 2, 1, 2}, {}, Layout::channels_last));
  copy(view(values, DType::f32, {1, 2, 1, 2}), image, Stream{});
  check(image.spec == TensorSpec{DType::f32, {1, 2, 1, 2}, {4, 1, 4, 2}, Device::cpu(), 16});
  check(image.spec.elements() == 4 && static_cast<float*>(image.to(Device::cpu()).data)[1] == 3);
  save_npy(folder / "image.npy", image);
  const Tensor loaded = load_npy(folder / "image.npy");
  project(loaded, loaded, 1, -3, loaded, Activation::none, Stream{});
  check(static_cast<float*>(loaded.data)[1] == -4);
}

void memory() {
  set_memory_limit(Device::cpu(), 1 << 20);
  reserve_memory(Device::cpu(), 1 << 10);
  const auto [reserved, used, peak, blocks, growths, limit] = memory_statistics(Device::cpu());
  check(reserved >= 1 << 10 && used == 0 && peak > 0 && blocks > 0 && growths > 0);
  check(limit == 1 << 20);
  set_memory_limit(Device::cpu(), std::nullopt);
  release_memory(Device::cpu());
  std::vector<std::byte> arena(1 << 12);
  set_memory_arena(Device::cpu(), arena);
  check(throws<OutOfMemory>([] { return Tensor(TensorSpec::dense(DType::f32, {1 << 12})); }));
  set_memory_arena(Device::cpu(), {});
}

void quantized_product() {
  std::vector<float> x{1, -0.5F}, w{0.75F, 0.25F}, bias{1}, scale{2}, residual{0.5F};
  std::vector<std::int8_t> out(1);
  const Operands operands{view(x, DType::f32, {1, 2}),        view(w, DType::f32, {2, 1}),
                          view(bias, DType::f32, {1}),        view(scale, DType::f32, {1}),
                          view(residual, DType::f32, {1, 1}), std::nullopt};
  const Options options{"trunc:bits=8,cut=0",
                        Precision::strict,
                        Activation::relu,
                        0.125,
                        0,
                        DType::i8,
                        Quantization{0.5F, 4, 0, 255},
                        Quantization{.scale = 0.25F, .zero_point = 1, .min = 0, .max = 255},
                        Quantization{0.25F}};
  matmul(operands, view(out, DType::i8, {1, 1}), options, {Stream{}, "", nullptr, std::nullopt});
  check(out[0] == 11);
}

void planned_convolution(const std::filesystem::path& folder) {
  std::vector<std::uint8_t> x{1, 2, 3, 4}, w{1, 2, 3, 4};
  std::vector<std::int32_t> zero_point{1}, sums(2);
  const Window window{{1, 1}, {1, 1}, {0, 0, 1, 0}, 1, 9, true};
  const PreparedWeights weights(view(w, DType::u8, {1, 1, 2, 2}), Stream{});
  const Operands operands{.x = view(x, DType::u8, {1, 1, 2, 2}),
                          .w = weights.view(),
                          .w_zero_point = view(zero_point, DType::i32, {1})};
  const Options options{.multiplier = "trunc:bits=8,cut=0", .out_dtype = DType::i32};
  const Problem problem = Problem::conv2d(specs_of(operands), window, options);
  check(problem.products() == 8 && problem.operands().w.dtype == DType::u8);
  check(problem.to_string().starts_with("conv2d cpu"));

  const PlanOptions planning{"reference", 1 << 20, true};
  const Algorithm first = algorithms(problem, planning).at(0);
  check(first.name == "reference" && first.declined.empty() && first.estimated_seconds > 0);
  const Plan plan(problem, planning);
  check(plan.algorithm() == first.name && plan.workspace_bytes() == first.workspace_bytes);
  std::vector<std::byte> workspace(plan.workspace_bytes());
  const TensorView out(sums.data(), plan.problem().output());
  plan.prepare(weights, Stream{});
  plan.run(operands, out, {Stream{}, workspace, &weights});
  check(sums == std::vector{38, 10});
  sums.assign(2, 0);
  conv2d(operands, out, window, options, {.algorithm = "reference", .weights = &weights});
  check(sums == std::vector{38, 10});

  const auto [algorithm, seconds, untuned_seconds, untuned_algorithm, candidates] =
      tune(problem, TuneOptions{.plan = planning, .seconds = 0.01});
  check(algorithm == untuned_algorithm && seconds == untuned_seconds && candidates == 1);
  check(save_tuning(folder / "tuning.json").entries == 1);
  clear_tuning();
  const TuningReport report = load_tuning(folder / "tuning.json");
  check(report.entries == 1 && report.ignored.empty());
}

/// A plan keeps the alpha and beta of its problem.
void planned_product() {
  std::vector<double> x{3}, w{5}, out{7};
  const Operands operands{view(x, DType::f64, {1, 1}), view(w, DType::f64, {1, 1})};
  const TensorView result = view(out, DType::f64, {1, 1});
  const Plan plan(Problem::matmul(specs_of(operands), {.alpha = 2, .beta = -1}, result.spec));
  std::vector<std::byte> workspace(plan.workspace_bytes());
  plan.run(operands, result, {.workspace = workspace});
  check(out[0] == 23);
}

void winograd() {
  std::vector<float> ones(9, 1), out(1);
  const TensorView x = view(ones, DType::f32, {1, 1, 3, 3});
  const Window window{.padding = Padding::all(0)};
  const WinogradTransforms stages(Problem::conv2d({x.spec, x.spec}, window), WinogradTile::two);
  const Tensor v(stages.v_spec()), u(stages.u_spec()), m(stages.m_spec());
  stages.transform_input(x, v);
  stages.transform_filters(x, u);
  matmul({v, u}, m);
  stages.transform_output(m, {x, x}, view(out, DType::f32, {1, 1, 1, 1}));
  check(std::abs(out[0] - 9) < 1e-5F);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == "--save") {
    from_terms().save(argv[2]);
    return 0;
  }
  const std::filesystem::path folder = "released_program_files";
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  names();
  multipliers(folder);
  tensors(folder);
  memory();
  quantized_product();
  planned_convolution(folder);
  planned_product();
  winograd();
  return failures == 0 ? 0 : 1;
}
