"""Makes shuffling loaders and random weights the same in every run and on every worker."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

Item = TypeVar("Item")


class RandomState(NamedTuple):
    """Of the global generators of Python, NumPy and PyTorch's CPU."""

    python: Any
    numpy: Any
    torch: torch.Tensor

    @staticmethod
    def now() -> RandomState:
        return RandomState(random.getstate(), np.random.get_state(), torch.get_rng_state())  # noqa: NPY002

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)  # noqa: NPY002
        torch.set_rng_state(self.torch)


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)


@contextmanager
def _undone() -> Iterator[None]:
    before = RandomState.now()
    try:
        yield
    finally:
        before.restore()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _undone():
        seed_all(seed)
        yield


def replayed(items: Iterator[Item], state: RandomState) -> Iterator[Item]:
    """Makes the items from `state` on, whatever is drawn between two of them."""
    while True:
        with _undone():
            state.restore()
            try:
                item = next(items)
            except StopIteration:
                return
            state = RandomState.now()
        yield item
