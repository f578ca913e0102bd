#include "cuda/cuda_core/netlist/gates.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "cuda/context.hpp"
#include "cuda/runtime.hpp"

namespace anymul::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kMostBlockRows = 65535;

// A thread takes one sum, and the runs of its row of blocks. It finds its lines as `SlicedCall`
// does. Steps are in bytes, from one plane to the next.
constexpr std::string_view kPtx = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry gates(.param .u64 x_planes, .param .u64 w_planes, .param .u64 products,
                      .param .u64 groups, .param .u64 pixels, .param .u64 filters,
                      .param .u64 first, .param .u64 count, .param .u32 runs)
.maxntid {threads}, 1, 1
{{
.reg .pred %done;
.reg .b32 %n<{nodes}>, %a, %b, %run, %runs, %rows;
.reg .b64 %x, %w, %to, %groups, %pixels, %filters, %sum, %count, %own, %line, %filter, %group;
.reg .b64 %x_step, %w_step, %to_step, %at, %planes;
ld.param.u64 %x, [x_planes];
ld.param.u64 %w, [w_planes];
ld.param.u64 %to, [products];
ld.param.u64 %groups, [groups];
ld.param.u64 %pixels, [pixels];
ld.param.u64 %filters, [filters];
ld.param.u64 %sum, [first];
ld.param.u64 %count, [count];
ld.param.u32 %runs, [runs];
cvta.to.global.u64 %x, %x;
cvta.to.global.u64 %w, %w;
cvta.to.global.u64 %to, %to;
mov.u32 %a, %ctaid.x;
mov.u32 %b, %tid.x;
cvt.u64.u32 %own, %b;
mad.wide.u32 %own, %a, {threads}, %own;
setp.ge.u64 %done, %own, %count;
@%done ret;
add.u64 %sum, %sum, %own;
div.u64 %line, %sum, %filters;
rem.u64 %filter, %sum, %filters;
div.u64 %group, %line, %pixels;
mad.lo.u64 %filter, %group, %filters, %filter;
mad.lo.u64 %x, %line, 4, %x;
mad.lo.u64 %w, %filter, 4, %w;
mad.lo.u64 %to, %own, 4, %to;
mul.lo.u64 %groups, %groups, 4;
mul.lo.u64 %x_step, %groups, %pixels;
mul.lo.u64 %w_step, %groups, %filters;
mul.lo.u64 %to_step, %count, 4;
mov.u32 %run, %ctaid.y;
mov.u32 %rows, %nctaid.y;
mov.b32 %n0, 0;
each_run:
.pragma "nounroll";
{body}add.u32 %run, %run, %rows;
setp.ge.u32 %done, %run, %runs;
@!%done bra each_run;
ret;
}}
)";

/// The instructions for one run. The driver's compiler merges gates into those of three inputs.
class Body {
 public:
  explicit Body(const Netlist& netlist) {
    int node = 1;
    for (const auto& [side, bits] : {std::pair{"x", netlist.x_bits}, {"w", netlist.w_bits}}) {
      seek(side, bits + 1);
      for (int bit = 0; bit < bits; ++bit) {
        add("ld.global.nc.b32 %n{}, [%at]", node++);
        add("add.u64 %at, %at, %{}_step", side);
      }
    }
    for (const Gate& gate : netlist.gates) {
      const std::string a = read(gate.a, "%a");
      const std::string b = read(gate.b, "%b");
      add("{}.b32 %n{}, {}, {}", gate.kind == GateKind::conjunction ? "and" : "xor", node++, a, b);
    }
    seek("to", static_cast<int>(netlist.outputs.size()));
    for (const Literal output : netlist.outputs) {
      add("st.global.b32 [%at], {}", read(output, "%a"));
      add("add.u64 %at, %at, %to_step");
    }
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  template <class... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Values>(values)...);
    text_ += ";\n";
  }

  /// To the run's first plane.
  void seek(const char* side, int planes_per_run) {
    add("mul.wide.u32 %planes, %run, {}", planes_per_run);
    add("mad.lo.u64 %at, %planes, %{0}_step, %{0}", side);
  }

  std::string read(Literal literal, const char* spare) {
    if (!is_inverted(literal)) return fmt::format("%n{}", node_of(literal));
    add("not.b32 {}, %n{}", spare, node_of(literal));
    return spare;
  }

  std::string text_;
};

#define ANYMUL_DRIVER_FUNCTION(member, name) \
  decltype(name)* member = reinterpret_cast<decltype(name)*>(driver_function(#name))

struct Driver {
  ANYMUL_DRIVER_FUNCTION(load_module, cuModuleLoadData);
  ANYMUL_DRIVER_FUNCTION(find_function, cuModuleGetFunction);
  ANYMUL_DRIVER_FUNCTION(launch, cuLaunchKernel);
  ANYMUL_DRIVER_FUNCTION(describe, cuGetErrorString);

  void check(CUresult status, std::string_view what) const {
    if (status == CUDA_SUCCESS) return;
    const char* reason = nullptr;
    describe(status, &reason);
    fail<DeviceError>("{} failed: {}", what, reason != nullptr ? reason : "an unknown error");
  }
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

/// A module stays until its context goes, since a captured graph may outlive its plan.
CUfunction compiled(std::string ptx) {
  static std::mutex mutex;
  static auto& functions = *new std::map<std::pair<std::uint64_t, std::string>, CUfunction>;
  std::pair key(context_id(), std::move(ptx));
  const std::scoped_lock lock(mutex);
  if (const auto found = functions.find(key); found != functions.end()) return found->second;

  const OutsideCapture outside;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  driver().check(driver().load_module(&module, key.second.c_str()), "compiling a netlist");
  driver().check(driver().find_function(&function, module, "gates"), "loading a netlist");
  functions.emplace(std::move(key), function);
  return function;
}

}  // namespace

std::string gates_ptx(const Netlist& netlist) {
  return fmt::format(fmt::runtime(kPtx), fmt::arg("threads", kThreads),
                     fmt::arg("nodes", netlist.first_gate() + netlist.gates.size()),
                     fmt::arg("body", Body(netlist).text()));
}

GateKernel::GateKernel(const Netlist& netlist) : function_(compiled(gates_ptx(netlist))) {}

void GateKernel::run(const netlist::SlicedCall& call, const SumBatch& batch, Stream stream) const {
  // A few runs share the divisions at the start.
  constexpr int kRunsPerThread = 4;
  netlist::Sliced x = call.x;
  netlist::Sliced w = call.w;
  SumBatch sums = batch;
  int runs = x.runs();
  void* parameters[] = {&x.planes, &w.planes,   &sums.products, &x.groups, &x.lines,
                        &w.lines,  &sums.first, &sums.count,    &runs};
  const auto columns = static_cast<unsigned>(ceil_div<std::int64_t>(sums.count, kThreads));
  const auto rows = static_cast<unsigned>(std::min(ceil_div(runs, kRunsPerThread), kMostBlockRows));
  driver().check(driver().launch(function_, columns, rows, 1, kThreads, 1, 1, 0, native(stream),
                                 parameters, nullptr),
                 "the netlist's kernel");
}

}  // namespace anymul::gpu
