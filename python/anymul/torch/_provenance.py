"""Tells which tensors a model computes from its parameters alone, whatever its input."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage, nn
from torch.nn.parameter import is_lazy

from anymul.torch._mode import KernelMode


class _Source(IntEnum):
    """A result has the greatest source among its arguments."""

    CONSTANTS = 0
    PARAMETERS = 1
    INPUT = 2


def _tensors(values: Any) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, (list, tuple)):
        for value in values:
            yield from _tensors(value)


def _storage(tensor: Tensor) -> UntypedStorage | None:
    if is_lazy(tensor) or not torch._C._has_storage(tensor):
        return None
    return tensor.untyped_storage()


class Provenance(KernelMode):
    """Follows storages, so that views and writes in place need no rules of their own."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._sources: WeakKeyDictionary[UntypedStorage, _Source] = WeakKeyDictionary()
        for module in model.modules():
            for tensor in _tensors([*module._buffers.values(), *vars(module).values()]):
                self._mark(tensor, _Source.CONSTANTS)
        for parameter in model.parameters():
            self._mark(parameter, _Source.PARAMETERS)

    def is_learned(self, tensor: Tensor) -> bool:
        return self._source(tensor) == _Source.PARAMETERS

    def _source(self, tensor: Tensor) -> _Source:
        storage = _storage(tensor)
        return _Source.INPUT if storage is None else self._sources.get(storage, _Source.INPUT)

    def _mark(self, tensor: Tensor, source: _Source) -> None:
        if (storage := _storage(tensor)) is not None:
            self._sources[storage] = source

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            result = func(*args, **kwargs)
            given = list(_tensors([args, *kwargs.values()]))
            source = max(map(self._source, given), default=_Source.CONSTANTS)
            if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
                source = _Source.INPUT
            writes = isinstance(func, torch._ops.OpOverload) and func._schema.is_mutable
            viewed = [] if writes else [_storage(tensor) for tensor in given]
            for tensor in _tensors(result):
                if _storage(tensor) not in viewed:
                    self._mark(tensor, source)
        return result
