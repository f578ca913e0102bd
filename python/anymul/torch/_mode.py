"""The torch function mode under which a converted model runs. It knows the innermost module."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _get_function_stack_at, _len_torch_function_stack
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from anymul.torch import _experts
from anymul.torch._conversion import Position
from anymul.torch._frame import Frame
from anymul.torch._functions import CONVERTED
from anymul.torch._tracing import never_compiled_alone, warn
from anymul.torch._unconverted import ELEMENTWISE, SUMS, UNSUPPORTED, name_of, why_exact

# transformers calls the second where a device or a compiler lacks the first.
_GROUPED = frozenset({"_grouped_mm", "transformers::grouped_mm_fallback"})
_RAMPS = frozenset({"arange", "linspace", "logspace"})
_ROTATIONS = frozenset({"cos", "sin", "polar"})

_FOLLOWED = _GROUPED | _RAMPS | _ROTATIONS | {"softmax", "__getitem__", "tag_activation_checkpoint"}


@lru_cache(maxsize=4096)
def _interest_in(func: Callable[..., Any]) -> str | bool:
    """The name of an element-wise product, and otherwise whether anything follows from a call."""
    operation = name_of(func)
    if operation in ELEMENTWISE:
        return operation.strip("_")
    return func in CONVERTED or operation in _FOLLOWED or bool(why_exact(operation))


class Interceptor(TorchFunctionMode):
    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.frame = frame

    @never_compiled_alone
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        interest = is_dynamo_compiling() or _interest_in(func)
        if interest is False:
            return func(*args, **kwargs)
        if interest is not True and not self.frame.is_folded:
            result = func(*args, **kwargs)
            _count_elementwise(self.frame, interest, result)
            return result
        if func is Tensor.unflatten:  # Under a mode, Dynamo cannot trace this method's code.
            return torch.unflatten(*args, **kwargs)
        frame, operation = self.frame, name_of(func)
        restated = _experts.grouped if operation in _GROUPED else CONVERTED.get(func)
        if restated and frame.exact_because is None and _is_convertible(operation, args, kwargs):
            result = restated(frame, *args, **kwargs)
            if result is not None:
                return result
        if frame.is_folded and func is functional.batch_norm:
            return args[0]
        if operation == "tag_activation_checkpoint":
            return _compiled_checkpoint(frame, func, args, kwargs)
        result = func(*args, **kwargs)
        if operation == "softmax":
            frame.has_probabilities = frame.has_scores
        elif operation == "__getitem__":
            if _selects_experts(*args):
                frame.selection = (args[0], args[1], result)
        elif operation in _RAMPS:
            frame.has_ramp = True
        elif operation in _ROTATIONS:
            _warn_of_phases(frame)
        elif frame.tally is not None:
            _count_exact(frame, operation, args, result)
        return result

    def run(self, frame: Frame, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer, self.frame = self.frame, frame
        try:
            return function(*args, **kwargs)
        finally:
            self.frame = outer


def _compiled_checkpoint(
    frame: Frame, checkpoint: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The compiler traces its function outside the mode, and lets it change no outer object."""

    def body(*inputs: Any, **keywords: Any) -> tuple[Any, Position]:
        inner = frame.repetition()
        return run(inner, args[0], inputs, keywords), inner.position()

    result, position = checkpoint(body, *args[1:], **kwargs)
    frame.go_to(position)
    return result


def _is_convertible(operation: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if "out" in kwargs or ("out_dtype" in kwargs and operation not in _GROUPED):
        return False
    for operand in (*args[:3], *kwargs.values()):
        if isinstance(operand, Tensor):
            return operand.is_floating_point() and operand.layout == torch.strided
    return True


def _selects_experts(stack: Tensor, index: object) -> bool:
    if not (isinstance(index, Tensor) and isinstance(stack, nn.Parameter)):
        return False
    return stack.dim() == 3 and index.dim() <= 1 and index.dtype in (torch.int32, torch.int64)


def _warn_of_phases(frame: Frame) -> None:
    name = frame.outer_product
    if name and frame.tally is not None and not frame.conversion.datapath(name).is_exact:
        warn(f'{name!r} takes a multiplier, but seems to be phases: map it to "exact"')


def _count_elementwise(frame: Frame, operation: str, result: object) -> None:
    if frame.tally is not None and isinstance(result, Tensor) and result.is_floating_point():
        frame.count_elementwise(operation, result.numel())


def _count_exact(frame: Frame, operation: str, args: Sequence[Any], result: object) -> None:
    if operation in ELEMENTWISE:
        _count_elementwise(frame, operation.strip("_"), result)
    elif reason := why_exact(operation):
        is_unary = operation == "einsum" and isinstance(args[0], str) and "," not in args[0]
        if not is_unary:
            _list_as_exact(frame, operation, reason)


def _list_as_exact(frame: Frame, operation: str, reason: str) -> None:
    frame.list_as_exact(operation, frame.exact_because or reason)
    if frame.exact_because is None:
        place = repr(frame.name) if frame.name else "the model's own forward"
        warn(f"{operation} in {place} stays exact: {reason}")


class Auditor(Interceptor):
    """Also watches PyTorch's kernels, for products inside functions that no list names.

    That is too slow for every call, so only reports and calibration run under it.
    """

    function: Callable[..., Any] | None = None  # None in C++ extensions and TorchScript

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        outer, self.function = self.function, func
        try:
            return super().__torch_function__(func, types, args, kwargs)
        finally:
            self.function = outer

    def saw(self, kernel: str) -> None:
        if self.function is None:
            _list_as_exact(self.frame, kernel, "it was called from C++ or TorchScript")
            return
        operation = name_of(self.function)
        if not (self.function in CONVERTED or operation in SUMS or "::" in operation):
            _list_as_exact(self.frame, operation or kernel, UNSUPPORTED)


class KernelMode(TorchDispatchMode):
    """A dispatch mode that only looks on, and so lets compiled code run."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


class _Kernels(KernelMode):
    def __init__(self, auditor: Auditor) -> None:
        super().__init__()
        self._auditor = auditor

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kernel = name_of(func)
        if kernel in SUMS or "::" in kernel:
            self._auditor.saw(kernel)
        with torch._C.DisableTorchFunction():
            return func(*args, **(kwargs or {}))


def running() -> Interceptor | None:
    """The mode of the converted model that this thread is in."""
    for index in range(_len_torch_function_stack()):
        mode = _get_function_stack_at(index)
        if isinstance(mode, Interceptor):
            return mode
    return None


def run(frame: Frame, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls `function`, with its products going to `frame`."""
    mode = running()
    if mode is not None:
        return mode.run(frame, function, args, kwargs)
    if frame.observer is None:
        with Interceptor(frame):
            return function(*args, **kwargs)
    with Auditor(frame) as auditor, _Kernels(auditor):
        return function(*args, **kwargs)
