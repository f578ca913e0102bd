"""Winograd's transforms on their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from anymul import _core
from anymul._checks import PaddingLike
from anymul._operations import conv2d, describe_call
from anymul._streams import StreamLike
from anymul._tensors import TensorLike, framework_of


class WinogradTransforms:
    """The three transforms of one 3x3 convolution, for callers who bring their own matrix product.

    With P = 36, or 16 for `tile=2`, and all three of V, U and M dense float32:

        x -> V[P][tiles][channels]      w -> U[P][channels][filters]
        M = V @ U                       M[P][tiles][filters] -> the convolution

    Later calls may give any x and w that are laid out like these. `bias` is kept and read later.
    """

    def __init__(
        self,
        x: TensorLike,
        w: TensorLike,
        bias: TensorLike | None = None,
        padding: PaddingLike = 0,
        *,
        tile: Literal[2, 4] = 4,
        activation: str | None = None,
        flip: bool = False,
    ) -> None:
        if tile not in (2, 4):
            raise ValueError(f"tile must be 2 or 4, not {tile!r}")
        problem, _ = describe_call(
            conv2d, x, w, bias, padding=padding, activation=activation, flip=flip
        )
        self._native = _core.WinogradTransforms(problem, tile)
        self._output = problem.output
        self._bias = bias

    def transform_input(
        self, x: TensorLike, *, out: TensorLike | None = None, stream: StreamLike | None = None
    ) -> TensorLike:
        return _apply(self._native.transform_input, self._native.v_spec, {"x": x}, out, stream)

    def transform_filters(
        self, w: TensorLike, *, out: TensorLike | None = None, stream: StreamLike | None = None
    ) -> TensorLike:
        return _apply(self._native.transform_filters, self._native.u_spec, {"w": w}, out, stream)

    def transform_output(
        self, m: TensorLike, *, out: TensorLike | None = None, stream: StreamLike | None = None
    ) -> TensorLike:
        """Applies the bias and the activation too."""
        inputs = {"m": m, "bias": self._bias}
        return _apply(self._native.transform_output, self._output, inputs, out, stream)


def _apply(
    transform: Callable[..., None],
    output: _core.TensorSpec,
    inputs: dict[str, Any],
    out: TensorLike | None,
    stream: StreamLike | None,
) -> TensorLike:
    framework = framework_of(next(iter(inputs.values())), stream)
    views = {name: framework.view(t, name) for name, t in inputs.items() if t is not None}
    if out is None:
        out = framework.empty(output)
    framework.launch(
        partial(transform, **views, out=framework.output_view(out), stream=framework.stream)
    )
    return out
