"""A call's description, and the steps from it to a result. Pickles name this module."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from anymul import _core
from anymul._tensors import Framework, TensorLike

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


class Call(NamedTuple):
    """One convolution or matrix product, ready to run."""

    native: _core.Call
    framework: Framework
    out: TensorLike | None

    def run(self) -> TensorLike:
        native, framework, out = self
        plan = native.plan()
        view = None
        if out is None:
            out = framework.empty(plan.output)
            view = framework.view(out, "out")
        size = plan.workspace_bytes
        framework.launch(native.run, plan, view, framework.workspace(size) if size else None)
        return out
