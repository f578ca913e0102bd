"""From a call's settings and tensors to a cached plan, and its execution."""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple, TypeAlias

from anymul import _core
from anymul._tensors import Framework, Spec, TensorLike

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[Pair, Pair] | Literal["same"]


class Quantization(NamedTuple):
    """code = clamp(round_to_even(value / scale) + zero_point, min, max), in fp32."""

    scale: float
    zero_point: int = 0
    min: int = -128
    max: int = 127


class Window(NamedTuple):
    stride: Pair
    dilation: Pair
    padding: Padding
    groups: int
    pad_value: int
    flip: bool


class Settings(NamedTuple):
    """Everything about a call but its tensors. A matrix product has no window."""

    window: Window | None
    multiplier: _core.Multiplier
    precision: str
    activation: str | None
    alpha: float
    beta: float
    out_dtype: str | None
    quantize_x: Quantization | None
    quantize_w: Quantization | None
    quantize_out: Quantization | None
    algorithm: str | None
    workspace_limit: int | None


def _same_padding(window: Window, tensors: _core.Signature, axis: int) -> Pair:
    """Gives ceil(size / stride) outputs. An odd element goes after the image, as in PyTorch."""
    x, w, stride = tensors.x.shape, tensors.w.shape, window.stride[axis]
    if len(x) != 4 or len(w) != 4 or stride < 1:
        return 0, 0  # The library names the fault.
    reach = (w[2 + axis] - 1) * window.dilation[axis] + 1
    total = max(reach - 1 - (x[2 + axis] - 1) % stride, 0)
    return total // 2, total - total // 2


def _native_window(window: Window, tensors: _core.Signature) -> _core.Window:
    padding = window.padding
    if padding == "same":
        padding = _same_padding(window, tensors, 0), _same_padding(window, tensors, 1)
    return _core.Window(
        window.stride, window.dilation, padding, window.groups, window.pad_value, window.flip
    )


def describe(
    settings: Settings, tensors: _core.Signature
) -> tuple[_core.Problem, _core.PlanOptions]:
    options = _core.Options(
        settings.multiplier,
        settings.precision,
        settings.activation,
        settings.alpha,
        settings.beta,
        settings.out_dtype,
        settings.quantize_x,
        settings.quantize_w,
        settings.quantize_out,
    )
    window = settings.window and _native_window(settings.window, tensors)
    pool_limit = _core.memory_statistics(_core.Device(tensors.x.device))[-1]
    limit = min((n for n in (settings.workspace_limit, pool_limit) if n is not None), default=None)
    return (
        _core.Problem(tensors, options, window),
        _core.PlanOptions(settings.algorithm or "", limit, tensors.prepared),
    )


@functools.lru_cache(maxsize=1024)
def cached_plan(settings: Settings, tensors: _core.Signature) -> tuple[_core.Plan, Spec]:
    problem, options = describe(settings, tensors)
    return _core.Plan(problem, options), Spec.of(problem.output)


# A CUDA graph reads a plan's constants at each replay, long after the cache may have dropped it.
_captured_plans: set[_core.Plan] = set()


class Call(NamedTuple):
    """One convolution or matrix product, ready to run."""

    settings: Settings
    inputs: _core.Inputs
    framework: Framework
    out: TensorLike | None

    def run(self) -> TensorLike:
        settings, inputs, framework, out = self
        plan, output = cached_plan(settings, inputs.signature())
        if framework.is_capturing():
            _captured_plans.add(plan)
        view = None
        if out is None:
            out = framework.empty(output)
            view = framework.view(out, "out")
        size = plan.workspace_bytes
        workspace = framework.workspace(size) if size else None
        framework.launch(plan.run, inputs, view, workspace, framework.stream)
        return out
