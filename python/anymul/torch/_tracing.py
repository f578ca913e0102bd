"""What `torch.compile` cannot trace, and whether anything is tracing."""

import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._C._dynamo.eval_frame import (
    _FrameAction,
    _FrameExecStrategy,
    get_eval_frame_callback,
    set_code_exec_strategy,
)

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """The compiler calls `function` once, and keeps the result.

    This is `torch.compiler.assume_constant_result`, without the seconds of importing Dynamo.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def never_compiled_alone(function: Function) -> Function:
    """Dynamo may trace through `function`, but does not take it up, or its callees, after a break.

    Its guards cannot tell one property's getter from another's, and it knows nothing of addresses.
    """
    skip = _FrameAction.SKIP
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(skip, skip))
    return function


@untraced
def is_exporting() -> bool:
    """Traced, PyTorch's function is true under `torch.compile` too."""
    return torch.compiler.is_exporting()


def is_eager(*tensors: Tensor) -> bool:
    """Whether these are plain tensors, and no compiler, tracer or transform needs to see an op."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        kind = type(tensor)
        if (kind is not Tensor and kind is not nn.Parameter) or tensor.is_meta or tensor.is_neg():
            return False
    return not (
        get_eval_frame_callback()  # after a graph break, Dynamo may take up any function
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def is_rehearsing(device: torch.device, stream: int) -> bool:
    """Whether Inductor runs code before it records it as a CUDA graph, on a stream of its own.

    Memory then comes from the graph's pool, where nothing may outlive the run.
    """
    if not stream or not torch._C._is_key_in_tls("tree_manager_containers"):
        return False
    trees = sys.modules["torch._inductor.cudagraph_trees"]  # It has set that key.
    manager = trees.get_manager(device.index, create_if_none_exists=False)
    return manager is not None and manager.stream.cuda_stream == stream


@untraced
def warn(message: str) -> None:
    """Also in code that PyTorch compiles by itself, as it does `flex_attention`."""
    warnings.warn(f"anymul: {message}", stacklevel=2)
