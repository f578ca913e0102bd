"""The array functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypedDict, Unpack

from anymul import _checks, _core
from anymul._accumulator import AccumulatorLike
from anymul._checks import PaddingLike, PairLike
from anymul._formats import Coding, Quantized, in_format, operand_of, scale_views, summed_axis
from anymul._multiplier import Multiplier, MultiplierLike
from anymul._plans import Call, Quantization, Window
from anymul._streams import StreamLike
from anymul._tensors import TensorLike, framework_of

P = ParamSpec("P")

_EXACT = Multiplier("exact")


class PreparedWeights:
    """Constant weights, as `prepare` returns them."""

    def __init__(
        self,
        native: _core.PreparedWeights,
        multiplier: Multiplier | None,
        coding: Coding | None = None,
    ) -> None:
        self._native = native
        self._coding = coding
        self.multiplier = multiplier
        self.shape = tuple(native.spec.shape)

    def __repr__(self) -> str:
        return f"anymul.PreparedWeights(shape={self.shape}, multiplier={self.multiplier!r})"


def prepare(
    w: TensorLike | Quantized,
    multiplier: MultiplierLike | None = None,
    *,
    stream: StreamLike | None = None,
) -> PreparedWeights:
    """Copies constant weights, so that they are lifted and packed only once, at their first use.

    Give the result as `w`. With a `multiplier`, calls use that one and refuse any other.
    """
    chosen = None if multiplier is None else Multiplier(multiplier)
    w, scales, coding = in_format(w, "w"), None, None
    if isinstance(w, Quantized):
        w, scales, coding = w.codes, (w.scales, w.zero_points, w.tensor_scale), Coding.of(w)
    framework = framework_of(w, stream)
    native = framework.launch(
        _core.PreparedWeights,
        framework.view(w, "w"),
        scale_views(framework, scales),
        framework.stream,
    )
    return PreparedWeights(native, chosen, coding)


class Options(TypedDict, total=False):
    """The keyword arguments that `conv2d` and `matmul` share."""

    multiplier: MultiplierLike | None
    x_format: str | None
    w_format: str | None
    accumulator: AccumulatorLike | None
    start: TensorLike | None
    activation: str | None
    precision: str
    algorithm: str | None
    alpha: float
    beta: float
    scale: TensorLike | None
    residual: TensorLike | None
    w_zero_point: TensorLike | None
    quantize_x: Quantization | None
    quantize_w: Quantization | None
    quantize_out: Quantization | None
    out_dtype: Any
    out: TensorLike | None
    workspace_limit: int | None
    stream: StreamLike | None


def _multiplier(given: MultiplierLike | None, w: TensorLike) -> Multiplier:
    prepared = w.multiplier if isinstance(w, PreparedWeights) else None
    if given is None:
        return prepared or _EXACT
    chosen = Multiplier(given)
    if prepared is not None and chosen != prepared:
        raise ValueError(f"w was prepared for {prepared.name}, but the multiplier is {chosen.name}")
    return chosen


def _call(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None,
    window: Window | None,
    *,
    multiplier: MultiplierLike | None = None,
    algorithm: str | None = None,
    scale: TensorLike | None = None,
    residual: TensorLike | None = None,
    w_zero_point: TensorLike | None = None,
    start: TensorLike | None = None,
    out: TensorLike | None = None,
    workspace_limit: int | None = None,
    stream: StreamLike | None = None,
    **given: Any,
) -> Call:
    options = _checks.options(given)
    options["multiplier"] = _multiplier(multiplier, w)._native
    if out is None and options.get("beta", 0) != 0:
        raise ValueError("a beta other than 0 needs out")
    x, x_scales = operand_of(x, "x", window is not None, options)
    w, w_scales = operand_of(w, "w", window is not None, options)
    if isinstance(w, PreparedWeights) and w._coding is not None:
        w._coding.apply("w", summed_axis("w", window is not None, len(w.shape)), options)
    framework = framework_of(x, stream)
    view = framework.view
    tensors = (
        view(x, "x"),
        w._native if isinstance(w, PreparedWeights) else view(w, "w"),
        None if bias is None else view(bias, "bias"),
        None if scale is None else view(scale, "scale"),
        None if residual is None else view(residual, "residual"),
        None if w_zero_point is None else view(w_zero_point, "w_zero_point"),
        scale_views(framework, x_scales),
        scale_views(framework, w_scales),
        None if out is None else framework.output_view(out),
        None if start is None else view(start, "start"),
    )
    native = _core.Call(
        tensors,
        window,
        options,
        "" if algorithm is None else _checks.string(algorithm, "algorithm"),
        None if workspace_limit is None else _checks.size(workspace_limit, "workspace_limit"),
        framework.stream,
    )
    return Call(native, framework, out)


def _operation(build: Callable[P, Call]) -> Callable[P, TensorLike]:
    """Runs the call that `build` describes. `algorithms` and `tune` reach the description."""

    @functools.wraps(build, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def operation(*args: P.args, **kwargs: P.kwargs) -> TensorLike:
        return build(*args, **kwargs).run()

    return operation


@_operation
def conv2d(
    x: TensorLike | Quantized,
    w: TensorLike | Quantized | PreparedWeights,
    bias: TensorLike | None = None,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    *,
    pad_value: int = 0,
    flip: bool = False,
    **options: Unpack[Options],
) -> Call:
    """activation(alpha * scale[k] * conv(x, w) + bias[k] + beta * out + residual).

    x is NCHW and w is KCRS, with any strides; the result is x's kind of tensor, in x's layout.
    `padding` is n, (h, w), ((top, bottom), (left, right)), "same" or "valid". Under an integer
    multiplier the padding holds the code `pad_value`. `flip` asks for true convolution.

    Further keywords: multiplier, x_format, w_format, accumulator, start, activation, precision,
    algorithm, alpha, beta, scale, residual, w_zero_point, quantize_x, quantize_w, quantize_out,
    out_dtype, out, workspace_limit, stream.
    """
    window = Window(
        _checks.pair(stride, "stride"),
        _checks.pair(dilation, "dilation"),
        _checks.padding(padding),
        _checks.integer(groups, "groups"),
        _checks.integer(pad_value, "pad_value", 32),
        bool(flip),
    )
    return _call(x, w, bias, window, **options)


@_operation
def matmul(
    x: TensorLike | Quantized,
    w: TensorLike | Quantized | PreparedWeights,
    *,
    bias: TensorLike | None = None,
    **options: Unpack[Options],
) -> Call:
    """activation(alpha * scale[k] * (x @ w) + bias[k] + beta * out + residual).

    Leading axes broadcast as in NumPy. x is the multiplier's first operand.

    Further keywords: multiplier, x_format, w_format, accumulator, start, activation, precision,
    algorithm, alpha, beta, scale, residual, w_zero_point, quantize_x, quantize_w, quantize_out,
    out_dtype, out, workspace_limit, stream.
    """
    return _call(x, w, bias, None, **options)


def project(
    x: TensorLike,
    y: TensorLike,
    a: float,
    b: float,
    *,
    activation: str | None = None,
    out: TensorLike | None = None,
    stream: StreamLike | None = None,
) -> TensorLike:
    """activation(a * x + b * y) in one pass, on floats of one type and shape, in place too."""
    framework = framework_of(x, stream)
    if out is None:
        out = framework.empty(_core.dense_like(framework.view(x, "x")))
    framework.launch(
        _core.project,
        framework.view(x, "x"),
        framework.view(y, "y"),
        _checks.real(a, "a"),
        _checks.real(b, "b"),
        framework.output_view(out),
        None if activation is None else _checks.string(activation, "activation"),
        framework.stream,
    )
    return out


class Algorithm(NamedTuple):
    """One solver's answer to a call. `declined` says why it does not apply, or is empty."""

    name: str
    declined: str
    estimated_seconds: float
    workspace_bytes: int


def describe(operation: Callable[P, TensorLike], /, *args: P.args, **kwargs: P.kwargs) -> Call:
    if operation not in (conv2d, matmul):
        raise TypeError(f"the operation must be anymul.conv2d or anymul.matmul, not {operation!r}")
    call: Call = operation.__wrapped__(*args, **kwargs)  # type: ignore[attr-defined]
    return call


def describe_call(
    operation: Callable[P, TensorLike], /, *args: P.args, **kwargs: P.kwargs
) -> tuple[_core.Problem, _core.PlanOptions]:
    return describe(operation, *args, **kwargs).native.describe()


def algorithms(
    operation: Callable[P, TensorLike], /, *args: P.args, **kwargs: P.kwargs
) -> list[Algorithm]:
    """Every solver's answer to `operation(*args, **kwargs)`, with the planner's choice first."""
    return [Algorithm(*row) for row in _core.algorithms(*describe_call(operation, *args, **kwargs))]


def set_num_threads(count: int) -> None:
    """Sets how many threads the CPU solvers use. The default is one per available core."""
    _core.set_num_threads(_checks.integer(count, "count", 32))
