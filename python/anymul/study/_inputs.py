"""The user's model and functions, from their names."""

from __future__ import annotations

import copy
import importlib
import os
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import nn

from anymul.study._text import language_model

Function: TypeAlias = Callable[..., Any] | str
"""A function, or its place: "file.py:name" or "module:name"."""

_FUNCTION = re.compile(r"(?P<place>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_]\w*)")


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
    """The same for the data, where any other text names a folder or a file."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and not _FUNCTION.fullmatch(data)):
        return Path(data).resolve()
    return anchored(data)


def is_name(model: nn.Module | Function) -> bool:
    """Whether a library is to find the model by this text."""
    return isinstance(model, str) and not _FUNCTION.fullmatch(model)


def anchored_model(model: Any, *, for_text: bool) -> Any:
    """The same for the model. A language model may be a folder."""
    if isinstance(model, os.PathLike) or (for_text and is_name(model) and Path(model).is_dir()):
        return str(Path(model).resolve())
    return anchored(model)


def _timm_model(name: str, device: torch.device) -> nn.Module:
    import timm

    try:
        model: nn.Module = timm.create_model(name, pretrained=True)
    except RuntimeError as error:
        raise ValueError(
            f"expected a timm model or file.py:function, since the data is not a text file: {error}"
        ) from None
    if device.type == "cuda":  # timm's models take this layout, which the GPU's solvers prefer.
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def load_model(model: nn.Module | Function, device: torch.device, *, for_text: bool) -> nn.Module:
    """A copy that the study may change."""
    if is_name(model):
        model = language_model(str(model)) if for_text else _timm_model(str(model), device)
    elif not isinstance(model, nn.Module):
        model = load_function(model)()
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model's function must return a Module, not {type(model).__name__}")
    return copy.deepcopy(model).to(device).eval()
