"""Digests of the data, and of what a model does with it."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from anymul.study._batches import Batch
from anymul.study._content import Content, digest

_PYTORCH_NAMESPACES = "aten", "prims", "quantized"
_BYTES_WORTH_A_THREAD = 2**16


def sample_digests(batch: Batch, threads: ThreadPoolExecutor) -> list[bytes]:
    """One for each sample, so that they do not depend on how the samples are cut into batches."""
    kind = repr(batch.sample_type()).encode()
    contents = [
        tensor.cpu().contiguous().flatten().view(torch.uint8).view(len(batch), -1).numpy()
        for tensor in batch.tensors.values()
        if tensor.numel()
    ]

    def of(index: int) -> bytes:
        total = hashlib.sha256(kind)
        for content in contents:
            total.update(content[index].data)
        return total.digest()

    is_large = batch.nbytes > _BYTES_WORTH_A_THREAD * len(batch)
    return list((threads.map if is_large else map)(of, range(len(batch))))


class _Trace(TorchFunctionMode):
    """Lists PyTorch calls. A tensor is the step that made it, or else its content."""

    def __init__(self, content: Content) -> None:
        super().__init__()
        self.steps: list[Any] = []
        self._content = content
        self._origins = WeakIdKeyDictionary()

    def _describe(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value in self._origins:
            return self._origins[value]
        if isinstance(value, tuple | list):
            return [self._describe(item) for item in value]
        return self._content.of(value)

    def _name(self, func: Any) -> str:
        if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            namespace = str(func).partition(".")[0]
            if not (namespace in _PYTORCH_NAMESPACES or self._content.is_in_package(namespace)):
                self._content.obstacle = f"the custom operator {func}"
        return str(resolve_name(func) or getattr(func, "__name__", ""))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.steps.append([self._name(func), self._describe([args, list(kwargs.items())])])
        result = func(*args, **kwargs)
        for index, output in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(output, Tensor):
                self._origins[output] = len(self.steps), index
        return result


def behaviour_digest(model: nn.Module, probe: Batch, content: Content) -> str:
    """Covers the weights, and what the code does with `probe`, wherever that code is written."""
    weights = content.of([*model.named_parameters(), *model.named_buffers()])
    probe = probe.copy()
    with _Trace(content) as trace:
        probe.through(model)
    return digest(weights, trace.steps)
