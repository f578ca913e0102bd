"""Runs a model on batches as data loaders give them."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

Batches = Iterable[Any] | Tensor


def each_batch(batches: Batches) -> Iterator[Any]:
    """A tensor or a mapping is one batch. There must be at least one."""
    iterator = iter([batches] if isinstance(batches, (Tensor, Mapping)) else batches)
    try:
        first = next(iterator)
    except StopIteration:
        raise ValueError("the calibration data holds no batch") from None
    return chain([first], iterator)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients, after which each module has its own mode again."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def _input_count(function: Callable[..., Any]) -> int | None:
    """How many positional arguments it requires; None if it takes any number."""
    function = function.forward if isinstance(function, nn.Module) else function
    parameters = inspect.signature(function).parameters.values()
    required = sum(
        parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        for parameter in parameters
    )
    if not required and any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    return max(required, 1)


def run(model: nn.Module, batch: Any, method: Callable[..., Any] | None = None) -> Any:
    """Calls `model`, or a method, on its device. Items that it does not require are left."""
    function = model if method is None else method
    device = next((tensor.device for tensor in chain(model.parameters(), model.buffers())), None)

    def moved(value: Any) -> Any:
        return value.to(device) if isinstance(value, Tensor) else value

    if isinstance(batch, Mapping):
        return function(**{name: moved(value) for name, value in batch.items()})
    inputs = batch[: _input_count(function)] if isinstance(batch, (tuple, list)) else [batch]
    return function(*map(moved, inputs))
