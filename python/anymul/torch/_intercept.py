"""Catches the calls of a converted model's modules.

Models multiply through functions as often as through modules, so no module is replaced. Instead,
each gets stand-ins for a few of its methods, which run the originals under a torch function mode.
"""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import CodeType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import (
    _len_torch_function_stack,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as every_module
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_any

from anymul.torch import _adoption, _mode
from anymul.torch._checkpointing import wrap_checkpointing
from anymul.torch._conversion import Conversion, Tally
from anymul.torch._frame import Frame, joined
from anymul.torch._shortcuts import SHORTCUTS, WITHOUT_PRODUCTS
from anymul.torch._tracing import never_compiled_alone


def _release(kind: type, attributes: dict[str, Any], _module: object) -> None:
    """It reads no global, since those may be gone when the interpreter exits."""
    for name in [name for name, value in attributes.items() if isinstance(value, kind)]:
        del attributes[name]


class StandIn:
    """Takes the place of one method, among the attributes of one module.

    A reference to the module would be a cycle, and keep a dropped model in memory. Yet a method
    must outlive its module, as in `convert(...).forward(x)`. So this holds the module's attributes,
    and leaves them when the module dies.
    """

    attribute: str

    def _bind(self, module: nn.Module, original: Callable[..., Any] | None) -> None:
        """`original` is None for the method of the module's class."""
        self._attributes = vars(module)
        self._kind = type(module)
        self._module = weakref.ref(module)
        self._watcher = weakref.ref(module, partial(_release, StandIn, self._attributes))
        is_own = original == MethodType(getattr(type(module), self.attribute), module)
        self._original = None if is_own else original

    @property
    def module(self) -> nn.Module:
        module = self._module()
        if module is None:
            module = object.__new__(self._kind)
            vars(module).update(self._attributes)
        return module

    def _method(self, module: nn.Module) -> Callable[..., Any]:
        if self._original is not None:
            return self._original
        return partial(getattr(type(module), self.attribute), module)

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """`inspect.signature` follows this."""
        if self._original is not None:
            return self._original
        return MethodType(getattr(self._kind, self.attribute), self.module)

    @property
    def __code__(self) -> CodeType:
        """`torch.export` takes `forward` for a function."""
        return self.__wrapped__.__code__

    def __getstate__(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return public | {"module": self.module, "__wrapped__": self._original}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        module, original = state.pop("module"), state.pop("__wrapped__")
        vars(self).update(state)
        self._bind(module, original)


class Forward(StandIn):
    """Stands in for `forward`, and knows the module's place in the model."""

    attribute = "forward"
    is_new = False  # put in after `convert`, and not yet adopted
    computes_weights = False  # a parametrization

    def __init__(self, conversion: Conversion, name: str, module: nn.Module) -> None:
        self.conversion = conversion
        self.name = name
        self.is_layer = isinstance(module, (nn.Conv1d, nn.Conv2d, nn.Linear)) or any(
            not is_lazy(weight) and weight.dim() > 1
            for weight in (module._parameters.get("weight"), module._buffers.get("weight_mask"))
            if weight is not None
        )
        self.is_folded = False
        self._bind(module, module.forward)

    def _bind(self, module: nn.Module, original: Callable[..., Any] | None) -> None:
        super()._bind(module, original)
        wrap_checkpointing()
        if self.name == "":
            self.conversion.root = self._module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        may_be_plain = not is_dynamo_compiling() and len(args) == 1 and not kwargs
        if may_be_plain and (result := self._shortcut(module, args[0])) is not None:
            return result
        if self.is_folded and module.training and isinstance(module, nn.SyncBatchNorm):
            module.training = False  # in training it would not call batch_norm, which is skipped
            try:
                return self(*args, **kwargs)
            finally:
                module.training = True
        if self.computes_weights and _mode.running() is None:
            return self._method(module)(*args, **kwargs)
        return self.enter(module, self._frame, self._method(module), args, kwargs)

    @never_compiled_alone
    def _shortcut(self, module: nn.Module, x: object) -> Any:
        """Runs one of PyTorch's own modules outside the mode. None says that it has not."""
        kind = type(module)
        if kind not in SHORTCUTS and kind not in WITHOUT_PRODUCTS:
            return None
        if type(x) is not Tensor or self._original is not None or _len_torch_function_stack() != 1:
            return None
        mode = _pop_torch_function_stack()
        try:
            if type(mode) is not _mode.Interceptor or mode.frame.conversion is not self.conversion:
                return None
            if kind in WITHOUT_PRODUCTS:
                return kind.forward(module, x)
            frame = self._frame(module)
            frame.tally = mode.frame.tally
            if frame.exact_because is not None or mode.frame.observer is not None:
                return None
            return SHORTCUTS[kind](frame, module, x)
        finally:
            _push_on_torch_function_stack(mode)

    def _frame(self, module: nn.Module) -> Frame:
        frame = Frame(self.conversion, self.name, module, self.is_layer and self.name != "")
        frame.is_folded = self.is_folded
        if self.computes_weights:
            frame.exact_because = "it computes weights, in a parametrization"
        return frame

    def enter(
        self,
        module: nn.Module,
        make_frame: Callable[[nn.Module], Frame],
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
    ) -> Any:
        """Runs `function` in a new frame: within the model's present call, or as a call itself."""
        mode, conversion = _mode.running(), self.conversion
        if mode is not None and mode.frame.conversion is conversion:
            outer, frame = mode.frame, make_frame(module)
            frame.tally, frame.observer = outer.tally, outer.observer
            if isinstance(module, nn.Softmax):
                outer.has_probabilities = outer.has_scores
            return mode.run(frame, function, args, kwargs)
        if torch.compiler.is_compiling():
            if conversion.frozen:
                raise RuntimeError("a frozen model cannot be compiled or exported")
            return _mode.run(make_frame(module), function, args, kwargs)

        if module._modules or conversion.layout is None:
            _adoption.refresh(conversion)
        frame, watch = make_frame(module), conversion.watch
        # Another thread that calls a part of the model is taken to work for the watched call.
        if watch is not None and (self.name != "" or watch.thread == threading.get_ident()):
            frame.tally, frame.observer = watch.tally, watch.observer
        else:
            frame.tally = Tally()
        result = _mode.run(frame, function, args, kwargs)
        conversion.latest = frame.tally
        return result


class HookedCall(StandIn):
    """Stands in for the method that runs a module's hooks, whose own products stay exact."""

    attribute = "_call_impl"

    def __init__(self, forward: Forward, module: nn.Module) -> None:
        self.forward = forward
        self._bind(module, None)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        if (
            module._forward_hooks
            or module._forward_pre_hooks
            or every_module._global_forward_hooks
            or every_module._global_forward_pre_hooks
        ) and not self.forward.computes_weights:
            return self.forward.enter(module, self._frame, self._method(module), args, kwargs)
        return type(module)._call_impl(module, *args, **kwargs)

    def _frame(self, module: nn.Module) -> Frame:
        frame = Frame(self.forward.conversion, self.forward.name, module)
        frame.exact_because = "it is in a hook"
        return frame


class Method(StandIn):
    """Stands in for another method that multiplies, so that it can be called by itself."""

    def __init__(self, forward: Forward, module: nn.Module, attribute: str) -> None:
        self.forward = forward
        self.attribute = attribute
        self._bind(module, None)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module, mode, forward = self.module, _mode.running(), self.forward
        method = self._method(module)
        if mode is not None and mode.frame.conversion is forward.conversion:
            if mode.frame.tally is not None and mode.frame.exact_because is None:
                forward.conversion.positions[forward.name, self.attribute] = mode.frame.position()
            return method(*args, **kwargs)
        # Without activations it is upkeep, such as merging or initialising weights.
        if forward.computes_weights or not tree_any(_is_activation, (args, kwargs)):
            return method(*args, **kwargs)
        return forward.enter(module, self._frame, method, args, kwargs)

    def _frame(self, module: nn.Module) -> Frame:
        """The products have the names, and so the ranges, that they have within `forward`."""
        conversion, name = self.forward.conversion, self.forward.name
        frame = Frame(conversion, joined(name, self.attribute), module)
        if (name, self.attribute) in conversion.positions:
            frame.go_to(conversion.positions[name, self.attribute])
        return frame


def _is_activation(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, nn.Parameter)
