"""Checks a user's own codes and scales, and brings them into the form that C++ takes."""

from __future__ import annotations

import math

from anymul import _core
from anymul._small_types import codes_of, converted, is_small, library_of
from anymul._tensors import TensorLike, dtype_name, is_torch

_E4M3_SIGNIFICANDS = 16


def _integers(tensor: TensorLike, name: str, least: int, most: int, dtype: str) -> TensorLike:
    if math.prod(tensor.shape) > 0:
        # PyTorch cannot compare its wider unsigned types.
        wide = (
            converted(tensor, "int64")
            if dtype_name(tensor.dtype) in ("uint16", "uint32")
            else tensor
        )
        low, high = float(wide.min()), float(wide.max())
        if not least <= low <= high <= most:
            raise ValueError(f"{name} run from {low:g} to {high:g}; expected {least} to {most}")
    result = converted(tensor, dtype)
    if "float" in dtype_name(tensor.dtype) and (converted(result, "float64") != tensor).any():
        raise ValueError(f"{name} must be whole numbers")
    return result


def checked_codes(codes: TensorLike, format: _core.Format) -> TensorLike:
    library_of(codes)
    name = f"the codes of {format.element}"
    if is_small(codes):
        codes, element = codes_of(codes, "codes")
        if (format.is_float or "int" not in element) and element != format.element:
            raise TypeError(f"the codes are {element}, but the format is {format.name}")
    if not format.is_float:
        most = int(format.largest)
        return _integers(
            codes, name, 0 if format.is_unsigned else -most - 1, most, format.code_dtype
        )
    if "float" in dtype_name(codes.dtype):
        raise TypeError(
            f"{name} are its bit patterns, not {dtype_name(codes.dtype)}; "
            f'anymul.quantize(elements, "{format.element}:per=none").codes gives them'
        )
    is_whole_word = format.bits == 32
    least, most = (-(2**31), 2**31 - 1) if is_whole_word else (0, 2**format.bits - 1)
    return _integers(codes, name, least, most, format.code_dtype)


def _beside(codes: TensorLike, given: TensorLike) -> TensorLike:
    """`given` as a tensor of the library and the device of `codes`."""
    if is_torch(codes):
        return library_of(codes).as_tensor(given, device=codes.device).detach()
    return library_of(codes).asarray(given)


def _shaped(tensor: TensorLike, finest: tuple[int, ...], name: str) -> TensorLike:
    """Puts back the axes of one element that users leave out."""
    shape = tuple(tensor.shape)
    if math.prod(shape) == 1:
        return tensor.reshape((1,) * len(finest))
    long_axes = [[size for size in sizes if size != 1] for sizes in (shape, finest)]
    if len(shape) != len(finest) and long_axes[0] == long_axes[1]:
        return tensor.reshape(finest)
    if len(shape) != len(finest) or any(
        size not in (1, most) for size, most in zip(shape, finest, strict=True)
    ):
        raise ValueError(f"{name} have shape {shape}; expected {finest}")
    return tensor


def _finest(shape: tuple[int, ...], format: _core.Format, axes: tuple[int, ...]) -> tuple[int, ...]:
    if format.per == "row":
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    if format.per == "group":
        groups = max(math.ceil(shape[axes[0]] / format.group), 1)
        return (*shape[: axes[0]], groups, *shape[axes[0] + 1 :])
    return (1,) * len(shape)


def _check_scales(scales: TensorLike, format: _core.Format) -> None:
    """Such scales are multiplied into bf16 factors, which must lose nothing."""
    significands, _ = library_of(scales).frexp(scales)
    known = scales == scales
    if format.by_powers_of_two and (known & (significands != 0.5)).any():
        raise ValueError(f"the scales of {format.name} must be powers of two")
    if format.name == "nvfp4" and (known & (significands * _E4M3_SIGNIFICANDS % 1 != 0)).any():
        raise ValueError("the scales of nvfp4 must be e4m3 values; tensor_scale takes the rest")


def checked_scales(
    codes: TensorLike,
    format: _core.Format,
    axes: tuple[int, ...],
    given: tuple[TensorLike | None, TensorLike | None, TensorLike | None],
) -> tuple[TensorLike | None, TensorLike | None, TensorLike | None]:
    """Takes and returns the scales, the zero points and the tensor's scale."""
    scales, zero_points, tensor_scale = given
    if (scales is None) != (format.per == "none"):
        expected = "scales, or per=none" if scales is None else "no scales"
        raise ValueError(f"codes of {format.name} need {expected}")
    if zero_points is not None and (scales is None or not format.is_unsigned):
        raise ValueError(f"{format.name} has no zero points; only scaled unsigned formats do")
    if tensor_scale is not None and format.name != "nvfp4":
        raise ValueError(f"{format.name} has no tensor_scale; only nvfp4 does")
    if scales is None:
        return None, None, None

    finest = _finest(tuple(codes.shape), format, axes)
    scales = _beside(codes, scales)
    if format.by_powers_of_two and dtype_name(scales.dtype) == "uint8":
        raise TypeError("the scales are uint8; give their values, or view them as float8_e8m0fnu")
    scales = _shaped(converted(scales, "float32"), finest, "the scales")
    _check_scales(scales, format)
    if format.name == "nvfp4":
        tensor_scale = _beside(codes, 1.0 if tensor_scale is None else tensor_scale)
        tensor_scale = _shaped(
            converted(tensor_scale, "float32"), (1,) * len(finest), "tensor_scale's elements"
        )
    if zero_points is not None:
        zero_points = _shaped(_beside(codes, zero_points), finest, "the zero points")
        zero_points = _integers(zero_points, "the zero points", 0, 2**format.bits, "int32")
        # The two must lie alike in memory.
        library = library_of(codes)
        shape = library.broadcast_shapes(scales.shape, zero_points.shape)
        scales, zero_points = (
            library.broadcast_to(one, shape).flatten().reshape(shape) + 0
            for one in (scales, zero_points)
        )
    return scales, zero_points, tensor_scale
