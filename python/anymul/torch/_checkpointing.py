"""Gives activation checkpointing's second pass the arithmetic of its first.

That pass runs during backward, when the model's call has ended. PyTorch carries autocast and the
random state over to it, but has no hook for more, so its two implementations are wrapped here.
Outside a converted model the wrappers change nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch.utils import checkpoint

from anymul.torch import _mode


def _repeatable(function: Callable[..., Any]) -> Callable[..., Any]:
    mode = _mode.running()
    if mode is None:
        return function
    start = mode.frame.repetition()
    return lambda *args, **kwargs: _mode.run(start.repetition(), function, args, kwargs)


@functools.cache
def wrap_checkpointing() -> None:
    reentrant = checkpoint.CheckpointFunction.forward
    generator = checkpoint._checkpoint_without_reentrant_generator

    @functools.wraps(reentrant)
    def forward(ctx: Any, function: Callable[..., Any], /, *args: Any) -> Any:
        again = _repeatable(function)
        result = reentrant(ctx, function, *args)
        ctx.run_function = again
        return result

    @functools.wraps(generator)
    def without_reentrant(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return generator(_repeatable(function), *args, **kwargs)  # only the second pass calls it

    checkpoint.CheckpointFunction.forward = staticmethod(forward)  # type: ignore[method-assign]
    checkpoint._checkpoint_without_reentrant_generator = without_reentrant  # type: ignore[assignment]
