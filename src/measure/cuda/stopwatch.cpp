#include "measure/cuda/stopwatch.hpp"

#include <memory>

#include "cuda/runtime.hpp"
#include "plan/backends.hpp"

namespace anymul::gpu {
namespace {

template <class Handle>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

Owner<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

Owner<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return {event, cudaEventDestroy};
}

Owner<cudaGraphExec_t> capture(const measure::Call& call, int repeats, cudaStream_t stream) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "beginning a capture");
  cudaGraph_t graph = nullptr;
  try {
    for (int i = 0; i < repeats; ++i) call({stream});
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "capturing a graph");
  const Owner<cudaGraph_t> owner(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph), "instantiating a graph");
  return {executable, cudaGraphExecDestroy};
}

}  // namespace

std::vector<double> time_graph_replays(Device device, const measure::Call& call, int repeats,
                                       int trials) {
  const DeviceScope scope(device);
  check(cudaDeviceSynchronize(), "the work before a timing");
  const auto stream = make_stream();
  const auto graph = capture(call, repeats, stream.get());
  check(cudaGraphUpload(graph.get(), stream.get()), "uploading a graph");

  std::vector<Owner<cudaEvent_t>> events;
  for (int i = 0; i <= trials; ++i) events.push_back(make_event());
  check(cudaEventRecord(events[0].get(), stream.get()), "recording an event");
  for (int i = 1; i <= trials; ++i) {
    check(cudaGraphLaunch(graph.get(), stream.get()), "replaying a graph");
    check(cudaEventRecord(events[i].get(), stream.get()), "recording an event");
  }
  check(cudaStreamSynchronize(stream.get()), "the timed call");

  std::vector<double> seconds(trials);
  for (int i = 0; i < trials; ++i) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()), "timing");
    seconds[i] = 1e-3 * milliseconds;
  }
  return seconds;
}

}  // namespace anymul::gpu
