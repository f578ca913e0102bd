"""Where one step's time goes, on the GPU and on the host."""

import cProfile
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

_LINES = 14


def print_profile(step: Callable[[], object], device: torch.device) -> None:
    if device.type == "cuda":
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            step()
            torch.cuda.synchronize(device)
        kernels = sorted(trace.key_averages(), key=lambda each: -each.self_device_time_total)
        total = sum(kernel.self_device_time_total for kernel in kernels)
        print(f"    GPU kernels, {total / 1000:.2f} ms in all")
        for kernel in kernels[:_LINES]:
            milliseconds = kernel.self_device_time_total / 1000
            print(f"    {milliseconds:9.2f} ms {kernel.count:6} calls  {kernel.key[:140]}")

    with cProfile.Profile() as host:
        step()
    entries = sorted(host.getstats(), key=lambda each: -each.inlinetime)
    total = sum(entry.inlinetime for entry in entries)
    print(f"    host functions under the profiler, {1000 * total:.2f} ms in all")
    for entry in entries[:_LINES]:
        name = entry.code if isinstance(entry.code, str) else entry.code.co_qualname
        print(f"    {1000 * entry.inlinetime:9.2f} ms {entry.callcount:6} calls  {name[:140]}")
