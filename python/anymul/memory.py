"""The memory pool. Each device has its own.

It holds workspaces and each `anymul.Array`. Calls on PyTorch's tensors use its allocator instead.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from anymul import _core
from anymul._checks import size
from anymul._tensors import TensorLike, framework_of

__all__ = ["Statistics", "release", "reserve", "set_arena", "set_limit", "statistics"]

DeviceLike: TypeAlias = object
"""'cpu', 'cuda', 'cuda:1', or a `torch.device`."""

_arenas: dict[str, TensorLike] = {}


class Statistics(NamedTuple):
    reserved_bytes: int
    used_bytes: int
    peak_used_bytes: int
    allocations: int
    """Blocks handed out so far."""
    device_allocations: int
    """Times that the pool has grown."""
    limit: int | None


def _settled(device: DeviceLike) -> _core.Device:
    """The device, once the arrays that only queued work still needs are back in its pool."""
    native = _core.Device(str(device))
    _core.release_all(native)
    return native


def statistics(device: DeviceLike) -> Statistics:
    native = _core.Device(str(device))
    _core.release_finished(native)
    return Statistics(*_core.memory_statistics(native))


def set_limit(device: DeviceLike, limit: int | None) -> None:
    """Sets the most bytes that the pool may hold, and that a plan's workspace may take."""
    limit = None if limit is None else size(limit, "limit")
    _core.set_memory_limit(_settled(device), limit)


def reserve(device: DeviceLike, block: int) -> None:
    """Makes sure that a block of that many bytes can be had without growing."""
    _core.reserve_memory(_settled(device), size(block, "block"))


def release(device: DeviceLike) -> None:
    """Waits for the device, and gives back all the memory that is not in use."""
    _core.release_memory(_settled(device))


def set_arena(device: DeviceLike, arena: TensorLike | None) -> None:
    """Makes the pool draw on one contiguous 1-D tensor alone, until it is given None."""
    native = _settled(device)
    view = None if arena is None else framework_of(arena, None).output_view(arena, "the arena")
    _core.set_memory_arena(native, view)
    _arenas[str(native)] = arena
