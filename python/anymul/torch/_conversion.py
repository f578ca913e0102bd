"""What a converted model knows beyond the original, and how it multiplies."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from anymul.torch._arithmetic import MEASURED, Arithmetic, portable_key
from anymul.torch._assignment import Assignment, Choice
from anymul.torch._products import Product
from anymul.torch._tracing import warn

ATTRIBUTE = "_anymul_conversion"


class Ranges(NamedTuple):
    """Calibrated (least, most) values. They stay on the host, where the kernels want them."""

    x: tuple[float, float]
    w: tuple[float, float] | None  # None for weights
    # Whether x, and w, come from parameters alone. Training moves those, so each call measures.
    learned: tuple[bool, bool] = (False, False)


class Correction(NamedTuple):
    key: str  # of the multiplier whose error it cancels
    offsets: Tensor  # one per output channel


class Multiplication(NamedTuple):
    """One convolution or matrix product that a model asks for."""

    name: str
    label: str
    product: Product
    x: Tensor
    w: Tensor
    bias: Tensor | None
    has_weights: bool  # w is not an activation
    keep_weights: bool

    def exact(self) -> Tensor:
        return self.product.exact(self.x, self.w, self.bias)


Observer = Callable[[Multiplication], Tensor]


@dataclass
class Tally:
    """The products of one call, by (name, operation). Tensors spare the wait for a device."""

    layers: dict[tuple[str, str], int | Tensor] = field(default_factory=dict)
    others: dict[tuple[str, str], int | None] = field(default_factory=dict)
    reasons: dict[tuple[str, str], str] = field(default_factory=dict)  # of sums that stayed exact
    # The layers that multiply by the result of a softmax, and whether some of that was zero.
    written_out: dict[str, Tensor] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Tally()) | state)

    def masked_by_hand(self) -> list[str]:
        return [name for name, has_zeros in self.written_out.items() if has_zeros]


class Watch(NamedTuple):
    """A call whose multiplications `observer` computes instead."""

    observer: Observer
    tally: Tally
    thread: int


class Position(NamedTuple):
    """How far one call of a module has come in naming its products."""

    name: str
    name_is_free: bool
    uses: dict[str, int]


class Conversion:
    """Shared by all modules of one converted model. It holds none of them, so it makes no cycle."""

    def __init__(self, gradient: str) -> None:
        self.assignment = Assignment("exact")
        self.gradient = gradient
        self.ranges: dict[str, Ranges] = {}
        self.corrections: dict[str, Correction] = {}
        self.masked_by_hand: set[str] = set()  # as calibration found them
        self.positions: dict[tuple[str, str], Position] = {}  # where `forward` calls each method
        self.module_names: set[str] = set()  # also of those that have left
        self.latest: Tally | None = None

        self.first_weights: dict[str, tuple[int, int]] = {}  # a parameter's id, and an offset
        self.watch_lock = threading.RLock()
        self.watch: Watch | None = None
        self.root: weakref.ref[nn.Module] | None = None
        self.originals: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        # Each parent, with the ids of its children. None asks for the modules to be named again.
        self.layout: list[tuple[weakref.ref[nn.Module], list[int]]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        local = ("first_weights", "watch_lock", "watch", "root", "originals", "layout")
        return {name: value for name, value in vars(self).items() if name not in local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Conversion(state["gradient"])) | state)

    def multiply(self, call: Multiplication) -> Tensor:
        offsets = self._offsets(call)
        if offsets is None:
            return self.uncorrected(call, call.bias)
        return self.uncorrected(call, offsets if call.bias is None else call.bias + offsets)

    def uncorrected(self, call: Multiplication, bias: Tensor | None) -> Tensor:
        choice = self.assignment.of(call.name)
        if choice.is_exact:
            return call.exact()
        key = portable_key(choice.key) if torch.compiler.is_exporting() else choice.key
        limits = self._limits(call, choice) if choice.is_integer else (None, None)
        x = call.x.to(_computing_dtype(call))
        return call.product.approximate(
            x, call.w, bias, Arithmetic(key, *limits), self.gradient, call.keep_weights
        )

    def _limits(
        self, call: Multiplication, choice: Choice
    ) -> tuple[tuple[float, float], tuple[float, float] | None]:
        if call.name not in self.ranges:
            raise ValueError(
                f"layer {call.name!r} did not run during calibration, which {choice.name} "
                'needs: calibrate on inputs that reach it, or map it to "exact"'
            )
        x, w, (x_is_learned, w_is_learned) = self.ranges[call.name]
        if (x_is_learned or w_is_learned) and _is_capturing(call.x):
            warn(
                f"an operand of {call.name!r} is computed from weights, but a CUDA graph keeps its "
                "calibrated range: calibrate and capture again when they change"
            )
            return x, w
        return MEASURED if x_is_learned else x, MEASURED if w_is_learned else w

    def _offsets(self, call: Multiplication) -> Tensor | None:
        if call.name not in self.corrections:
            return None
        key, offsets = self.corrections[call.name]
        if key != self.assignment.of(call.name).key:
            return None
        if offsets.device != call.x.device:
            offsets = offsets.to(call.x.device)
            self.corrections[call.name] = Correction(key, offsets)
        return offsets


def _is_capturing(tensor: Tensor) -> bool:
    """Whether a CUDA graph is being recorded, which cannot wait for a measurement."""
    if torch.compiler.is_compiling():
        return False
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _computing_dtype(call: Multiplication) -> torch.dtype:
    """The type in which PyTorch would have multiplied."""
    if call.x.dtype == torch.float64:
        raise TypeError(f"layer {call.name!r} is in float64; expected float32, float16 or bfloat16")
    device = call.x.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    if call.x.dtype != call.w.dtype:
        raise TypeError(f"layer {call.name!r} multiplies {call.x.dtype} by {call.w.dtype}")
    return call.x.dtype


def converted_root(model: nn.Module) -> nn.Module:
    """The module that `convert` returned, also inside DistributedDataParallel or a compiled one."""
    roots = [module for module in model.modules() if ATTRIBUTE in vars(module)]
    if len(roots) != 1:
        raise ValueError(
            f"expected one model from anymul.torch.convert, but this {type(model).__name__} "
            f"holds {len(roots)}"
        )
    return roots[0]
