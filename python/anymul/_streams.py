"""CUDA streams, as callers name them and as PyTorch and CuPy keep them."""

from __future__ import annotations

import operator
import sys
from typing import Any, NamedTuple, TypeAlias

StreamLike: TypeAlias = Any
"""A CUDA stream's handle, or a stream object of PyTorch, CuPy or cuda.core."""

UNORDERED = -1
"""In DLPack: the consumer orders the streams itself."""
LEGACY = 1
"""CUDA's other name for the default stream, and the only one that DLPack allows."""
PER_THREAD = 2
"""Another stream in each thread. The default stream waits for them all, and they for it."""


class Stream(NamedTuple):
    handle: int
    owner: Any = None
    """The caller's object, without which the handle may dangle."""


DEFAULT = Stream(0)


def stream_of(stream: StreamLike) -> Stream:
    if hasattr(stream, "__cuda_stream__"):
        number = stream.__cuda_stream__()[1]
    else:  # older PyTorch and CuPy
        number = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    try:
        handle = operator.index(number)
    except TypeError:
        raise TypeError(f"stream must be a CUDA stream or its handle, not {stream!r}") from None
    if handle < 0:
        raise ValueError(f"stream must be a CUDA stream or its handle, not {handle}")
    return Stream(0 if handle == LEGACY else handle, stream)


def torch_stream(gpu: int) -> Stream:
    """PyTorch's current stream."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return DEFAULT
    stream = torch.cuda.current_stream(gpu)
    return Stream(stream.cuda_stream, stream)


def cupy_stream(gpu: int) -> Stream:
    """CuPy's current stream."""
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return DEFAULT
    stream = cupy.cuda.get_current_stream(gpu)
    return Stream(0 if stream.ptr == LEGACY else stream.ptr, stream)


def is_made_by_torch(stream: Stream) -> bool:
    """PyTorch never destroys its own streams. It numbers those of others by their handles."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(stream.owner, torch.cuda.Stream):
        return False
    return bool(stream.handle == 0 or stream.owner.stream_id != stream.handle)


def lasting_stream(handle: int, gpu: int) -> Stream | None:
    """The stream behind a DLPack consumer's handle, if it can be kept from being destroyed."""
    if handle in (0, LEGACY, PER_THREAD):
        return DEFAULT
    stream = torch_stream(gpu)
    if stream.handle == handle and is_made_by_torch(stream):
        return stream
    stream = cupy_stream(gpu)
    if stream.handle == handle and isinstance(stream.owner, sys.modules["cupy"].cuda.Stream):
        return stream
    return None
