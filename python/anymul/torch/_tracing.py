"""What `torch.compile` cannot trace."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """The compiler calls `function` once, and keeps the result.

    This is `torch.compiler.assume_constant_result`, without the seconds of importing Dynamo.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@untraced
def warn(message: str) -> None:
    """Also in code that PyTorch compiles by itself, as it does `flex_attention`."""
    warnings.warn(f"anymul: {message}", stacklevel=2)
