"""Gives each module of a converted model its stand-ins and its name, also after surgery."""

import copy
import threading
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from anymul.torch import _intercept
from anymul.torch._assignment import ByLayer
from anymul.torch._conversion import ATTRIBUTE, Conversion, converted_root
from anymul.torch._folding import guard_folded
from anymul.torch._frame import joined
from anymul.torch._methods import multiplying_methods
from anymul.torch._tracing import warn

Value = TypeVar("Value")

# Under these names, PyTorch's wrappers hold a module that keeps its own place in the model.
_WRAPPED = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})
_lock = threading.RLock()


def conversion_of(model: nn.Module) -> Conversion:
    """That of a converted model, with the modules that it has now."""
    conversion: Conversion = getattr(converted_root(model), ATTRIBUTE)
    refresh(conversion)
    return conversion


def forward_of(module: nn.Module) -> "_intercept.Forward | None":
    """Also where the user has since wrapped `forward` in a function of their own."""
    call = vars(module).get("_call_impl")
    forward = (
        call.forward if isinstance(call, _intercept.HookedCall) else vars(module).get("forward")
    )
    return forward if isinstance(forward, _intercept.Forward) else None


def named_modules(module: nn.Module, name: str = "") -> dict[nn.Module, str]:
    """A shared module has the first of its names. Another converted model is left to itself."""
    names: dict[nn.Module, str] = {}
    pending, seen = [(module, name)], set()
    while pending:
        module, name = pending.pop()
        if module in seen or (name and ATTRIBUTE in vars(module)):
            continue
        seen.add(module)
        if _WRAPPED.isdisjoint(module._modules):
            names[module] = name
        if not isinstance(module, torch.jit.ScriptModule):
            pending += [
                (child, name if key in _WRAPPED else joined(name, key))
                for key, child in reversed(module._modules.items())
                if child is not None
            ]
    return names


def install(conversion: Conversion, name: str, module: nn.Module) -> "_intercept.Forward":
    """Gives `module` the stand-ins that it lacks."""
    attributes, forward = vars(module), forward_of(module)
    if forward is None:
        forward = attributes["forward"] = _intercept.Forward(conversion, name, module)
    forward.computes_weights = "parametrizations" in name.split(".")
    conversion.module_names.add(name)
    if "_call_impl" not in attributes:
        attributes["_call_impl"] = _intercept.HookedCall(forward, module)
    for method in multiplying_methods(module):
        if method not in attributes:
            attributes[method] = _intercept.Method(forward, module, method)
    if forward.is_folded:
        guard_folded(module)
    return forward


def _children(module: nn.Module | None) -> list[int]:
    return [] if module is None else [*map(id, module._modules.values())]


def refresh(conversion: Conversion) -> None:
    """Adopts new modules, and renames those that have moved. It is quick if there are none."""
    layout = conversion.layout
    if layout is not None and all(_children(parent()) == ids for parent, ids in layout):
        return
    with _lock:
        root = conversion.root() if conversion.root else None
        if root is None:  # only a part of the model is left
            conversion.layout = []
            return
        _unshare(conversion, root)
        names = named_modules(root)
        for module, name in names.items():
            _welcome(conversion, name, module)
        _rename(conversion, names)
        conversion.layout = [(weakref.ref(m), _children(m)) for m in root.modules() if m._modules]


def _belongs_elsewhere(conversion: Conversion, module: nn.Module) -> bool:
    forward = forward_of(module)
    if forward is None or ATTRIBUTE in vars(module):
        return module in conversion.originals
    other = forward.conversion
    root = other.root() if other is not conversion and other.root else None
    return root is not None and module in root.modules()


def _twin(module: nn.Module) -> nn.Module:
    """Another module with the same parameters and children, and without stand-ins."""
    twin = object.__new__(type(module))
    for name, value in vars(module).items():
        if not isinstance(value, _intercept.StandIn):
            vars(twin)[name] = copy.copy(value) if isinstance(value, (dict, set)) else value
    return twin


def _unshare(conversion: Conversion, parent: nn.Module) -> None:
    """Adopting a module of the original, or of another converted model, would change that too."""
    if isinstance(parent, torch.jit.ScriptModule):
        return
    for key, child in parent._modules.items():
        if child is not None and ATTRIBUTE not in vars(child):
            if _belongs_elsewhere(conversion, child):
                child = parent._modules[key] = _twin(child)
            _unshare(conversion, child)


def _welcome(conversion: Conversion, name: str, module: nn.Module) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        warn(f"module {name!r} is TorchScript, so it stays exact: use the plain module")
        return
    forward = forward_of(module)
    is_new = forward is None or forward.conversion is not conversion
    forward = install(conversion, name, module)
    if is_new:
        forward.conversion, forward.name, forward.is_new = conversion, name, True


def _rename(conversion: Conversion, names: dict[nn.Module, str]) -> None:
    """Lets ranges, corrections, multipliers, formats and accumulators follow their modules.

    A new module has no calibration, except that a layer which takes another's place has the same
    input, and so the same range.
    """
    forwards = {forward: name for m, name in names.items() if (forward := forward_of(m))}
    new = {name: forward for forward, name in forwards.items() if forward.is_new}
    kept = {forward.name: name for forward, name in forwards.items() if not forward.is_new}
    if not new and all(before == now for before, now in kept.items()):
        return

    def moved(layers: dict[str, Value]) -> Iterator[tuple[str, Value]]:
        for layer, value in layers.items():
            # It is named after its module, perhaps with a method and a function behind that.
            owner = next(o for o in _prefixes(layer) if o in kept or o in conversion.module_names)
            if owner in kept:
                rest = layer.removeprefix(owner).removeprefix(".")
                yield (joined(kept[owner], rest) if rest else kept[owner]), value

    inherited = {
        name: conversion.ranges[name]
        for name, forward in new.items()
        if forward.is_layer and name in conversion.ranges and name.rpartition(".")[0] not in new
    }
    ran = [name for name, _ in conversion.latest.layers] if conversion.latest else []
    known = [*conversion.ranges, *ran, *(f.name for f in forwards if f.is_layer and not f.is_new)]
    assignments: list[ByLayer[Any]]
    assignments = [
        conversion.assignment,
        conversion.x_formats,
        conversion.w_formats,
        conversion.accumulators,
    ]
    for each in assignments:
        before = dict(moved({layer: each.of(layer) for layer in known}))
        each.keep({name: was for name, was in before.items() if was is not each.of(name)})
    conversion.frozen, conversion.resolved = dict(moved(conversion.frozen)), {}
    conversion.ranges = inherited | dict(moved(conversion.ranges))
    conversion.corrections = dict(moved(conversion.corrections))
    conversion.masked_by_hand = {
        name for name, _ in moved(dict.fromkeys(conversion.masked_by_hand))
    }
    conversion.positions, conversion.latest = {}, None
    for forward, name in forwards.items():
        forward.name, forward.is_new = name, False


def _prefixes(layer: str) -> Iterator[str]:
    while layer:
        yield layer
        layer = layer.rpartition(".")[0]
    yield ""


def _on_registration(parent: nn.Module, key: str, module: nn.Module | None) -> nn.Module | None:
    """Converts a module as it is put in, since it may be called or compiled before the model is."""
    forward = forward_of(parent)
    if forward is None or module is None or ATTRIBUTE in vars(module):
        return None
    conversion = forward.conversion
    conversion.layout = None
    if _belongs_elsewhere(conversion, module):
        module = _twin(module)
    _unshare(conversion, module)
    for inner, name in named_modules(module, joined(forward.name, key)).items():
        _welcome(conversion, name, inner)

    # SyncBatchNorm.convert_sync_batchnorm makes new norms around the old ones' tensors.
    replaced = parent._modules.get(key)
    if replaced is not None and (old := forward_of(replaced)) and (new := forward_of(module)):
        mean = module._buffers.get("running_mean")
        new.is_folded |= old.is_folded and mean is replaced.running_mean
    return module


register_module_module_registration_hook(_on_registration)  # type: ignore[arg-type]
