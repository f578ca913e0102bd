"""The narrow types of PyTorch and ml_dtypes, which C++ takes as a format's codes."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from anymul._tensors import TensorLike, dtype_name, is_torch

_ELEMENTS = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e3m4": "e3m4",
    "float6_e2m3fn": "e2m3",
    "float6_e3m2fn": "e3m2",
    "float4_e2m1fn": "e2m1",
    **{name: name for name in ("int2", "int4", "uint2", "uint4")},
}
_ADDED_TO_NUMPY = 2  # in `dtype.isbuiltin`


def is_small(tensor: TensorLike) -> bool:
    if isinstance(tensor, np.ndarray):
        return bool(tensor.dtype.isbuiltin == _ADDED_TO_NUMPY)
    return is_torch(tensor) and tensor.dtype.itemsize == 1 and bool(tensor.dtype.is_floating_point)


def library_of(tensor: TensorLike) -> Any:
    """The module whose functions take `tensor`."""
    if isinstance(tensor, np.ndarray):
        return np
    for name in ("torch", "cupy"):
        if type(tensor).__module__.partition(".")[0] == name or (
            name == "torch" and is_torch(tensor)
        ):
            return sys.modules[name]
    if not hasattr(tensor, "__array_namespace__"):
        raise TypeError(f"expected a NumPy, PyTorch or CuPy tensor, not {type(tensor).__name__}")
    return tensor.__array_namespace__()


def converted(tensor: TensorLike, dtype: str) -> TensorLike:
    if dtype_name(tensor.dtype) == dtype:
        return tensor
    to = getattr(library_of(tensor), dtype)
    return tensor.to(to) if is_torch(tensor) else tensor.astype(to)


def codes_of(tensor: TensorLike, name: str) -> tuple[TensorLike, str]:
    """The codes of a tensor that `is_small`, and their element format."""
    dtype = dtype_name(tensor.dtype)
    if dtype not in _ELEMENTS:
        raise TypeError(f"{name} is {dtype}, which is no format's; expected {', '.join(_ELEMENTS)}")
    if "int" in dtype:
        return converted(tensor, "uint8" if dtype.startswith("u") else "int8"), dtype
    unsigned = getattr(library_of(tensor), f"uint{8 * tensor.dtype.itemsize}")
    return tensor.view(unsigned), _ELEMENTS[dtype]


def as_floats(tensor: TensorLike) -> TensorLike:
    """The same values, in a type that C++ takes."""
    return converted(tensor, "float32") if is_small(tensor) else tensor
