"""Runs a converted model on a batch, with an observer computing its multiplications."""

import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from torch import nn

from anymul.torch._adoption import conversion_of, forward_of
from anymul.torch._batches import evaluating, run
from anymul.torch._conversion import Conversion, Observer, Tally, Watch, converted_root
from anymul.torch._intercept import StandIn

# A converted model, or one of its methods.
Callee: TypeAlias = nn.Module | Callable[..., Any]


class Subject:
    def __init__(self, callee: Callee) -> None:
        self.is_whole = isinstance(callee, nn.Module)
        self.conversion: Conversion
        if isinstance(callee, nn.Module):
            self.module = converted_root(callee)
            self.conversion = conversion_of(self.module)
            self._function: Callable[..., Any] = self.module
            return
        owner = callee.module if isinstance(callee, StandIn) else getattr(callee, "__self__", None)
        forward = forward_of(owner) if isinstance(owner, nn.Module) else None
        if owner is None or forward is None:
            raise TypeError(f"expected a converted model or one of its methods, not {callee!r}")
        self.module, self.conversion, self._function = owner, forward.conversion, callee

    def watch(self, batch: Any, observer: Observer) -> Tally:
        """Calls that other threads make of the whole model meanwhile keep their multipliers."""
        tally = Tally()
        with self.conversion.watch_lock, evaluating(self.module):
            self.conversion.watch = Watch(observer, tally, threading.get_ident())
            try:
                run(self.module, batch, self._function)
            finally:
                self.conversion.watch = None
        return tally
