"""Tensors in a format: `quantize`, `Quantized`, and how each reaches a call."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from anymul import _checks, _core
from anymul._own_codes import checked_codes, checked_scales
from anymul._small_types import as_floats, codes_of, is_small
from anymul._streams import StreamLike
from anymul._tensors import Framework, TensorLike, framework_of

AxisLike: TypeAlias = int | Sequence[int]
Scales: TypeAlias = tuple[TensorLike | None, TensorLike | None, TensorLike | None]

_parsed = functools.lru_cache(maxsize=256)(_core.Format)


def _format(text: str) -> _core.Format:
    return _parsed(_checks.string(text, "format"))


def _axes(axis: AxisLike, shape: Sequence[int]) -> tuple[int, ...]:
    given = [
        _checks.integer(one, "axis", 32) for one in (axis if isinstance(axis, Sequence) else [axis])
    ]
    if not given or any(not -len(shape) <= one < len(shape) for one in given):
        raise ValueError(f"axis is {axis}, but the tensor has shape {tuple(shape)}")
    return tuple(one % len(shape) for one in given)


def scale_views(framework: Framework, scales: Scales | None) -> tuple[Any, ...] | None:
    if scales is None:
        return None
    return tuple(None if one is None else framework.view(one, "scales") for one in scales)


class Quantized:
    """A tensor as codes and scales, to be given as x or w. Its values are
    `(element - zero_points) * scales * tensor_scale`.

    The codes of a float format are its elements' bit patterns. `axis` is the one that products sum
    over, or (1, 2, 3) for a convolution. Making one checks the codes, and so waits for the GPU.
    """

    codes: TensorLike
    format: str
    scales: TensorLike | None
    zero_points: TensorLike | None
    tensor_scale: TensorLike | None
    axis: tuple[int, ...]
    _holds_lowest = False
    """-2^(N-1), which only a user's own codes can be."""

    def __init__(
        self,
        codes: TensorLike,
        format: str,
        scales: TensorLike | None = None,
        zero_points: TensorLike | None = None,
        axis: AxisLike = -1,
        *,
        tensor_scale: TensorLike | None = None,
    ) -> None:
        parsed = _format(format)
        self.codes, self.format = checked_codes(codes, parsed), parsed.name
        self.axis = _axes(axis, self.shape)
        self.scales, self.zero_points, self.tensor_scale = checked_scales(
            self.codes, parsed, self.axis, (scales, zero_points, tensor_scale)
        )
        if not (parsed.is_float or parsed.is_unsigned):
            self._holds_lowest = bool((self.codes < -int(parsed.largest)).any())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    @property
    def mT(self) -> Quantized:
        """A view with the last two axes exchanged, as a linear layer's weight needs."""
        last = len(self.shape) - 1
        view = copy.copy(self)
        view.codes, view.scales, view.zero_points = (
            None if one is None else one.swapaxes(-1, -2)
            for one in (self.codes, self.scales, self.zero_points)
        )
        view.axis = tuple({last: last - 1, last - 1: last}.get(one, one) for one in self.axis)
        return view

    def values(self, *, stream: StreamLike | None = None) -> TensorLike:
        """What the codes stand for, in float32."""
        framework = framework_of(self.codes, stream)
        view = framework.view
        out = framework.empty(_core.dense_like(view(self.codes, "codes")).with_dtype("float32"))
        framework.launch(
            _core.dequantize,
            view(self.codes, "codes"),
            scale_views(framework, (self.scales, self.zero_points, self.tensor_scale)),
            _parsed(self.format),
            self.axis,
            view(out, "out"),
            framework.stream,
        )
        return out

    def __repr__(self) -> str:
        return f"anymul.Quantized(shape={self.shape}, format={self.format!r}, axis={self.axis})"


def trusted(
    codes: TensorLike,
    format: str,
    scales: TensorLike | None = None,
    zero_points: TensorLike | None = None,
    axis: AxisLike = -1,
    *,
    tensor_scale: TensorLike | None = None,
) -> Quantized:
    """A `Quantized` of tensors that already have the types and axes of `quantize`'s."""
    made = Quantized.__new__(Quantized)
    made.codes, made.format, made.axis = codes, _format(format).name, _axes(axis, codes.shape)
    made.scales, made.zero_points, made.tensor_scale = scales, zero_points, tensor_scale
    return made


class Calibrated(NamedTuple):
    """Floats, with the float32 scale and the int32 zero point of a static format."""

    values: TensorLike
    scale: TensorLike
    zero_point: TensorLike | None


def _values_of(tensor: TensorLike | Calibrated) -> tuple[TensorLike, Scales | None]:
    if isinstance(tensor, Calibrated):
        return tensor.values, (tensor.scale, tensor.zero_point, None)
    return as_floats(tensor), None


def quantize(
    tensor: TensorLike, format: str, axis: AxisLike = -1, *, stream: StreamLike | None = None
) -> Quantized:
    """The codes and scales of float values, found on their device.

    `axis` is the one that products sum over: -1 for x and -2 for w of `matmul`, and (1, 2, 3) for
    either of `conv2d`.
    """
    values, given = _values_of(tensor)
    framework, parsed = framework_of(values, stream), _format(format)
    view = framework.view
    viewed = _core.Borrowed(view(values, "the tensor"), "the tensor")
    axes = _axes(axis, _core.dense_like(viewed).shape)
    codes, scales, zero_points, tensor_scale = (
        None if spec is None else framework.empty(spec)
        for spec in _core.quantized_specs(viewed, parsed, axes)
    )
    framework.launch(
        _core.quantize,
        viewed,
        scale_views(framework, given),
        parsed,
        axes,
        view(codes, "codes"),
        scale_views(framework, (scales, zero_points, tensor_scale)),
        framework.stream,
    )
    return trusted(codes, format, scales, zero_points, axes, tensor_scale=tensor_scale)


def quantize_into(
    tensor: TensorLike | Calibrated, format: str, axis: AxisLike, out: TensorLike
) -> None:
    """Writes the codes, or to floats what the codes stand for. `out` may have any strides."""
    values, given = _values_of(tensor)
    framework = framework_of(values, None)
    framework.launch(
        _core.quantize,
        framework.view(values, "the tensor"),
        scale_views(framework, given),
        _format(format),
        _axes(axis, values.shape),
        framework.view(out, "out"),
        None,
        framework.stream,
    )


def round_trip(tensor: TensorLike | Calibrated, format: str, axis: AxisLike = -1) -> TensorLike:
    """`quantize(...).values()` in one pass, in the tensor's own type and layout."""
    values, _ = _values_of(tensor)
    framework = framework_of(values, None)
    out = framework.empty(_core.dense_like(framework.view(values, "the tensor")))
    quantize_into(tensor, format, axis, out)
    return out


def in_format(tensor: TensorLike, name: str) -> TensorLike | Quantized:
    """A tensor of a narrow type as its unscaled elements, and any other as it is."""
    if not is_small(tensor):
        return tensor
    codes, element = codes_of(tensor, name)
    return trusted(codes, f"{element}:per=none")


class Coding(NamedTuple):
    """What a call must know of an operand's codes."""

    format: str
    axis: int
    holds_lowest: bool

    @staticmethod
    def of(quantized: Quantized) -> Coding:
        return Coding(
            quantized.format, quantized.axis[0] - len(quantized.shape), quantized._holds_lowest
        )

    def apply(self, name: str, summed: int, options: dict[str, Any]) -> None:
        """Gives `options` the format, if the codes suit a sum over axis `summed`, from the end."""
        format, asked = _parsed(self.format), options.get(f"{name}_format")
        if asked is not None and _parsed(asked).name != format.name:
            raise ValueError(f"{name} is quantised to {format.name}, but {name}_format is {asked}")
        if format.per in ("row", "group") and self.axis != summed:
            raise ValueError(
                f"{name} is quantised along axis {self.axis}, but the sum runs over axis {summed}; "
                f"quantise it with axis={summed}"
            )
        multiplier = options["multiplier"]
        if (
            self.holds_lowest
            and multiplier.format == _core.OperandFormat.signmag
            and getattr(multiplier, f"{name}_bits") < format.bits
        ):
            raise ValueError(
                f"{name} holds the code {-int(format.largest) - 1}, whose magnitude has more bits "
                "than the multiplier takes"
            )
        options[f"{name}_format"] = format.name


def operand_of(
    given: TensorLike | Quantized | Calibrated,
    name: str,
    is_convolution: bool,
    options: dict[str, Any],
) -> tuple[TensorLike, Scales | None]:
    """The tensor and the scales that C++ takes. Adds the operand's own format to `options`."""
    if not isinstance(given, (Quantized, Calibrated)):
        if options.get(f"{name}_format") is not None:
            return as_floats(given), None
        given = in_format(given, name)
    if isinstance(given, Calibrated):
        return _values_of(given)
    if not isinstance(given, Quantized):
        return given, None
    Coding.of(given).apply(name, summed_axis(name, is_convolution, len(given.shape)), options)
    return given.codes, (given.scales, given.zero_points, given.tensor_scale)


def summed_axis(name: str, is_convolution: bool, rank: int) -> int:
    if is_convolution:
        return 1 - rank
    return -2 if name == "w" and rank > 1 else -1
