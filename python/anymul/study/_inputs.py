"""The user's model, data and metric, from names, folders and functions."""

from __future__ import annotations

import importlib
import logging
import os
import random
import re
import runpy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from anymul.study._batches import Batch

Function: TypeAlias = Callable[..., Any] | str
"""A function, or its place: "file.py:name" or "module:name"."""

_FUNCTION = re.compile(r"(?P<place>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_]\w*)")
_SAMPLES_PER_READ = 256
_log = logging.getLogger("anymul.study")


def load_function(function: Function) -> Callable[..., Any]:
    if callable(function):
        return function
    match = _FUNCTION.fullmatch(function)
    if match is None:
        raise ValueError(f"expected file.py:function or module:function, not {function!r}")
    place, name = match.groups()
    if place.endswith(".py"):
        folder = str(Path(place).resolve().parent)
        if folder not in sys.path:
            sys.path.insert(0, folder)  # As when the file is run: it may import its neighbours.
        names = runpy.run_path(place)
    else:
        names = vars(importlib.import_module(place))
    found: Callable[..., Any] | None = names.get(name)
    if not callable(found):
        raise ValueError(f"{place} has no function named {name}")
    return found


def anchored(source: Any) -> Any:
    """Gives "file.py:name" the file's full path, for workers in another directory."""
    match = _FUNCTION.fullmatch(source) if isinstance(source, str) else None
    if match and match["place"].endswith(".py"):
        return f"{Path(match['place']).resolve()}:{match['name']}"
    return source


def anchored_data(data: Any) -> Any:
    """The same for the data, where any other text names a folder."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and not _FUNCTION.fullmatch(data)):
        return Path(data).resolve()
    return anchored(data)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Makes shuffling loaders and random weights the same in every run and on every worker."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002


def load_model(model: nn.Module | Function) -> nn.Module:
    if isinstance(model, str) and not _FUNCTION.fullmatch(model):
        import timm

        try:
            model = timm.create_model(model, pretrained=True)
        except RuntimeError as error:
            raise ValueError(f"expected a timm model or file.py:function: {error}") from None
    elif not isinstance(model, nn.Module):
        model = load_function(model)()
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model's function must return a Module, not {type(model).__name__}")
    return model


def _is_one_batch(data: Any) -> bool:
    if isinstance(data, tuple) and len(data) == 2:
        return isinstance(data[0], Tensor | np.ndarray | Mapping)
    return isinstance(data, Tensor | np.ndarray | Mapping)


def load_batches(
    data: Any,
    model: nn.Module,
    transform: Function | None,
    limit: int | None,
    *,
    has_own_metric: bool,
) -> Iterator[Batch]:
    """The samples of an image folder, a loader or a function's loader, at most `limit` of them."""
    if isinstance(data, Path):
        if not data.is_dir():
            raise ValueError(f"the data {data} is neither a folder nor file.py:function")
        from anymul.study._images import image_batches  # timm takes seconds to import.

        prepare = None if transform is None else load_function(transform)
        yield from image_batches(data, model, prepare, limit, has_own_metric=has_own_metric)
        return
    if transform is not None:
        _log.warning("the transform is not used, as the data is not a folder of images")
    if isinstance(data, str) or callable(data):
        data = load_function(data)()
    if isinstance(data, torch.utils.data.Dataset):
        data = torch.utils.data.DataLoader(data, _SAMPLES_PER_READ)
    if not isinstance(data, Iterable):
        raise TypeError(f"the data must be batches, not {type(data).__name__}")
    left = sys.maxsize if limit is None else limit
    items = [data] if _is_one_batch(data) else data
    for item in items:
        batch = Batch.of(item).rows(slice(left))
        left -= len(batch)
        # A loader may fill the same memory with its next batch.
        yield batch if isinstance(items, list) else batch.copy()
        if left == 0:
            return
