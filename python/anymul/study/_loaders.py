"""The user's own batches: a loader, a dataset, one pair, or a function that returns one of them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from anymul.study._batches import Batch, Mask, picked
from anymul.study._chance import RandomState
from anymul.study._inputs import load_function

_SAMPLES_PER_READ = 256


def _is_one_batch(data: Any) -> bool:
    if isinstance(data, tuple) and len(data) == 2:
        return isinstance(data[0], Tensor | np.ndarray | Mapping)
    return isinstance(data, Tensor | np.ndarray | Mapping)


class Loader:
    def __init__(self, data: Any, limit: int | None, decoders: int) -> None:
        self._limit = limit or sys.maxsize
        self._function = load_function(data) if isinstance(data, str) or callable(data) else None
        self._state = RandomState.now()
        self._items = data if self._function is None else self._function()
        self._is_used = False
        if isinstance(self._items, Dataset):
            self._items = DataLoader(self._items, _SAMPLES_PER_READ, num_workers=decoders)
        elif _is_one_batch(self._items):
            self._items = [self._items]
        if not isinstance(self._items, Iterable):
            raise TypeError(f"the data must be batches, not {type(self._items).__name__}")
        self.count: int | None = None
        self.is_repeatable = self._function is not None or not isinstance(self._items, Iterator)

    def read(self, chosen: Mask | None = None) -> Iterator[Batch]:
        return self._all() if chosen is None else picked(self._all(), chosen)

    def _all(self) -> Iterator[Batch]:
        if self._is_used and self._function is not None and isinstance(self._items, Iterator):
            self._state.restore()
            self._items = self._function()
        self._is_used = True
        left = self._limit
        for item in self._items:
            batch = Batch.of(item).rows(slice(left))
            left -= len(batch)
            # A loader may fill the same memory with its next batch.
            yield batch if isinstance(self._items, list) else batch.copy()
            if left == 0:
                return
