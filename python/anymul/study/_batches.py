"""Batches of samples, and picking samples out of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Inputs: TypeAlias = Tensor | dict[str, Tensor]
Mask: TypeAlias = NDArray[np.bool_]

# Neither can be the name of a keyword argument.
_POSITIONAL = "<input>"
_TARGETS = "<targets>"


@dataclass(frozen=True)
class Batch:
    """A model's inputs and maybe their targets. The first axis of each tensor counts samples."""

    tensors: dict[str, Tensor]

    @staticmethod
    def of(item: Any) -> Batch:
        """From inputs or (inputs, targets), where inputs are a tensor or keyword arguments."""
        parts = list(item) if isinstance(item, tuple | list) else [item]
        if len(parts) not in (1, 2):
            raise ValueError(f"a batch must be inputs or (inputs, targets), not {len(parts)} parts")
        inputs, targets = [*parts, None][:2]
        named = dict(inputs) if isinstance(inputs, Mapping) else {_POSITIONAL: inputs}
        if targets is not None:
            named[_TARGETS] = targets
        tensors = {name: torch.as_tensor(value).detach() for name, value in named.items()}
        sizes = {tensor.shape[:1] for tensor in tensors.values()}
        if len(sizes) != 1 or () in sizes:
            shapes = [tuple(tensor.shape) for tensor in tensors.values()]
            raise ValueError(f"a batch's tensors must share their first axis, but are {shapes}")
        return Batch(tensors)

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values())))

    @property
    def inputs(self) -> Inputs:
        named = {name: tensor for name, tensor in self.tensors.items() if name != _TARGETS}
        return named.get(_POSITIONAL, named)

    @property
    def targets(self) -> Tensor | None:
        return self.tensors.get(_TARGETS)

    def with_targets(self, targets: Tensor) -> Batch:
        return Batch(self.tensors | {_TARGETS: targets})

    def through(self, model: nn.Module) -> Any:
        inputs = self.inputs
        return model(inputs) if isinstance(inputs, Tensor) else model(**inputs)

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        return Batch({name: change(tensor) for name, tensor in self.tensors.items()})

    def copy(self) -> Batch:
        """For a model, a metric or a loader that may write to its tensors."""
        return self.map(Tensor.clone)

    def rows(self, index: slice | Tensor) -> Batch:
        return self.map(lambda tensor: tensor[index])

    def to(self, device: torch.device) -> Batch:
        return self.map(lambda tensor: tensor.to(device))

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def sample_type(self) -> list[tuple[str, torch.dtype, torch.Size]]:
        return [(name, tensor.dtype, tensor.shape[1:]) for name, tensor in self.tensors.items()]


def _joined(pieces: list[Batch]) -> Batch:
    names = pieces[0].tensors
    return Batch({name: torch.cat([piece.tensors[name] for piece in pieces]) for name in names})


def regrouped(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The samples in new batches of `size`, as far as their shapes allow."""
    for _, alike in itertools.groupby(filter(len, batches), Batch.sample_type):
        waiting: list[Batch] = []
        for batch in alike:
            while len(batch):
                room = size - sum(map(len, waiting))
                waiting.append(batch.rows(slice(room)))
                if len(batch) >= room:
                    yield _joined(waiting)
                    waiting = []
                batch = batch.rows(slice(room, None))
        if waiting:
            yield _joined(waiting)


def picked(batches: Iterable[Batch], chosen: Mask) -> Iterator[Batch]:
    """`chosen` counts the samples through all the batches. Any beyond its end are kept."""
    start = 0
    for batch in batches:
        mask, start = chosen[start : start + len(batch)], start + len(batch)
        yield batch.rows(torch.from_numpy(mask)) if len(mask) == len(batch) else batch
