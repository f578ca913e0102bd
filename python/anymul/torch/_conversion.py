"""What a converted model knows beyond the original, and how it multiplies."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from anymul.torch import _eager
from anymul.torch._arithmetic import MEASURED, Arithmetic, portable_accumulator_key, portable_key
from anymul.torch._assignment import AccumulatorAssignment, Assignment, Datapath, FormatAssignment
from anymul.torch._frozen import Frozen
from anymul.torch._launch import speed_of
from anymul.torch._planning import Speed
from anymul.torch._products import Product
from anymul.torch._tracing import is_eager, is_exporting, warn
from anymul.torch._weights import Encoding, encoding_of

ATTRIBUTE = "_anymul_conversion"


class Ranges(NamedTuple):
    """Calibrated (least, most) values. They stay on the host, where the kernels want them."""

    x: tuple[float, float]
    w: tuple[float, float] | None  # None for weights
    # Whether x, and w, come from parameters alone. Training moves those, so each call measures.
    learned: tuple[bool, bool] = (False, False)


class Correction(NamedTuple):
    key: str  # of the datapath whose error it cancels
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
    speeds: list[Speed] | None = None  # the layer's, in a tally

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
    speeds: dict[str, list[Speed]] = field(default_factory=dict)  # of each layer's calls

    def __getstate__(self) -> dict[str, Any]:
        """Speeds hold for this process's devices alone."""
        return {name: value for name, value in vars(self).items() if name != "speeds"}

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
        self.x_formats, self.w_formats = FormatAssignment(None), FormatAssignment(None)
        self.accumulators = AccumulatorAssignment(None)
        self.frozen: dict[str, Encoding] = {}  # the layers whose floats are gone
        self.gradient = gradient
        self.ranges: dict[str, Ranges] = {}
        self.corrections: dict[str, Correction] = {}
        self.masked_by_hand: set[str] = set()  # as calibration found them
        self.positions: dict[tuple[str, str], Position] = {}  # where `forward` calls each method
        self.module_names: set[str] = set()  # also of those that have left
        self.latest: Tally | None = None

        # Follows from the assignments and ranges, so whoever changes those must clear it.
        self.resolved: dict[str, Arithmetic | None] = {}
        self.first_weights: dict[str, tuple[int, int]] = {}  # a parameter's id, and an offset
        self.watch_lock = threading.RLock()
        self.watch: Watch | None = None
        self.root: weakref.ref[nn.Module] | None = None
        self.originals: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        # Each parent, with the ids of its children. None asks for the modules to be named again.
        self.layout: list[tuple[weakref.ref[nn.Module], list[int]]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        local = ("resolved", "first_weights", "watch_lock", "watch", "root", "originals", "layout")
        return {name: value for name, value in vars(self).items() if name not in local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Conversion(state["gradient"])) | state)

    def datapath(self, layer: str) -> Datapath:
        return Datapath(
            self.assignment.of(layer),
            self.x_formats.of(layer),
            self.w_formats.of(layer),
            self.accumulators.of(layer),
        )

    def codes_of(self, layer: str) -> Encoding | None:
        return codes_of(self.datapath(layer))

    def multiply(self, call: Multiplication) -> Tensor:
        offsets = self._offsets(call) if self.corrections else None
        if offsets is None:
            return self.uncorrected(call, call.bias)
        return self.uncorrected(call, offsets if call.bias is None else call.bias + offsets)

    def stand_in(self, call: Multiplication) -> Tensor:
        """For a call that is only counted: the exact product, where its floats are left."""
        return self.multiply(call) if type(call.w) is Frozen else call.exact()

    def note_speed(self, call: Multiplication) -> None:
        """For an observer: notes the plan that `call` gets without one."""
        name, label, product, x, w, bias, _, keep, speeds = call
        if speeds is None or x.is_meta:
            return
        with suppress(TypeError, ValueError):  # A layer that cannot run is still counted.
            how = self.arithmetic(name, x)
            if how is not None and not (how.is_datapath and label in ("qk", "pv")):
                x = x.to(computing_dtype(name, x, w))
                speeds.append(speed_of(product.window, x, w, bias, how, keep))

    def uncorrected(self, call: Multiplication, bias: Tensor | None) -> Tensor:
        how = self.arithmetic(call.name, call.x)
        return call.exact() if how is None else self.compute(call, bias, how)

    def compute(self, call: Multiplication, bias: Tensor | None, how: Arithmetic) -> Tensor:
        name, _, product, x, w, _, _, keep, speeds = call
        if (dtype := computing_dtype(name, x, w)) != x.dtype:
            x = x.to(dtype)
        if type(w) is not Frozen and not (product.is_plain and is_eager(x, w)):
            return product.approximate(x, w, bias, how, self.gradient, keep)
        try:
            return _eager.multiply(product, x, w, bias, how, self.gradient, keep, speeds)
        except ValueError as error:
            raise named(error, name) from None

    def arithmetic(self, layer: str, x: Tensor) -> Arithmetic | None:
        """None for a layer that PyTorch computes."""
        is_compiling = torch.compiler.is_compiling()
        if not is_compiling and layer in self.resolved:
            return self.resolved[layer]
        datapath, how = self.datapath(layer), None
        if not datapath.is_exact:
            datapath.check_ports(layer)
            choice, (x_format, w_format) = datapath.choice, datapath.format_names
            key, sums = choice.key, None if datapath.sums is None else datapath.sums.key
            if is_exporting():
                key = portable_key(key)
                sums = None if sums is None else portable_accumulator_key(sums)
            x_range, w_range = self._limits(layer, datapath, x)
            if datapath.w is not None and w_range is None:
                w_format = datapath.w.dynamic_name
            how = Arithmetic(key, x_range, w_range, x_format, w_format, sums)
        if not is_compiling and not (layer in self.ranges and any(self.ranges[layer].learned)):
            self.resolved[layer] = how
        return how

    def _limits(
        self, layer: str, datapath: Datapath, operand: Tensor
    ) -> tuple[tuple[float, float] | None, tuple[float, float] | None]:
        of_x, of_w = datapath.calibrates
        if not (of_x or of_w):
            return None, None
        if layer not in self.ranges:
            needy = "a static format" if datapath.has_formats else datapath.choice.name
            raise ValueError(
                f"layer {layer!r} did not run during calibration, which {needy} "
                'needs: calibrate on inputs that reach it, or map it to "exact"'
            )
        x, w, (x_is_learned, w_is_learned) = self.ranges[layer]
        if (x_is_learned or w_is_learned) and _is_capturing(operand):
            warn(
                f"an operand of {layer!r} is computed from weights, but a CUDA graph keeps its "
                "calibrated range: calibrate and capture again when they change"
            )
        else:
            x, w = MEASURED if x_is_learned else x, MEASURED if w_is_learned else w
        return x if of_x else None, w if of_w else None

    def _offsets(self, call: Multiplication) -> Tensor | None:
        if call.name not in self.corrections:
            return None
        key, offsets = self.corrections[call.name]
        if key != self.datapath(call.name).key:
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


def codes_of(datapath: Datapath) -> Encoding | None:
    """The encoding of a layer's weights, unless they stay floats."""
    if datapath.w is not None:
        return datapath.w.dynamic_name
    encoding = encoding_of(Arithmetic(datapath.choice.key, None, None), torch.float32)
    return None if isinstance(encoding, torch.dtype) else encoding


def named(error: Exception, *layers: str) -> ValueError:
    return ValueError(f"layer {' or '.join(map(repr, layers))}: {error}")


def computing_dtype(layer: str, x: Tensor, w: Tensor) -> torch.dtype:
    """The type in which PyTorch would have multiplied."""
    dtype = x.dtype
    if dtype == torch.float64:
        raise TypeError(f"layer {layer!r} is in float64; expected float32, float16 or bfloat16")
    device = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and not x.is_meta:
        return torch.get_autocast_dtype(device)
    if dtype != w.dtype:
        raise TypeError(f"layer {layer!r} multiplies {dtype} by {w.dtype}")
    return dtype


def converted_root(model: nn.Module) -> nn.Module:
    """The module that `convert` returned, also inside DistributedDataParallel or a compiled one."""
    roots = [module for module in model.modules() if ATTRIBUTE in vars(module)]
    if len(roots) != 1:
        raise ValueError(
            f"expected one model from anymul.torch.convert, but this {type(model).__name__} "
            f"holds {len(roots)}"
        )
    return roots[0]
