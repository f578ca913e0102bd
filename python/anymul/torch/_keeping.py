"""Keeps each parameter's encoded weights until it changes.

No single sign reveals every change, so there are three. A tensor's version counter misses writes
through `.data`. The copy-on-write flag of its storage catches those, and costs no copy once the
clone that set it is gone. Fused optimisers on a GPU evade both, so their steps are hooked.
"""

import threading
from collections.abc import Hashable
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch._C import _data_address, _is_cow_tensor  # type: ignore[attr-defined]
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from anymul.torch._weights import Axes, Encoding, Weights, encode

_lock = threading.Lock()
# For each view of each live storage: the latest weights, and what they were made for.
_kept: WeakKeyDictionary[UntypedStorage, dict[Hashable, tuple[Hashable, Weights]]]
_kept = WeakKeyDictionary()
_versions: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()  # as `follow` saw them
_unwatchable: WeakSet[UntypedStorage] = WeakSet()


def kept_weights(w: Tensor, encoding: Encoding, axes: Axes, stream: int) -> Weights | None:
    """None if a change of w would go unseen."""
    storage = w.untyped_storage()
    # Each stream has its own, which no other is still reading when it is replaced.
    view = (w.storage_offset(), w.shape, w.stride(), w.dtype, axes, stream)
    purpose = (0 if w.is_inference() else w._version, _data_address(w), encoding)
    with _lock:
        views = _kept.get(storage)
        if views is None or not _is_cow_tensor(w):
            if storage in _unwatchable:
                return None
            views = _kept[storage] = {}
        if (found := views.get(view)) is not None and found[0] == purpose:
            return found[1]

        found = None
        views.pop(view, None)
        weights = Weights(w, encode(w, encoding, axes))
        if not watch(w):
            return None
        views[view] = (purpose, weights)
        return weights


def follow(parameter: Tensor | None) -> None:
    """For views of `parameter` that do not share its version counter, as Inductor's do not."""
    if parameter is None or parameter.is_inference():
        return
    storage = parameter.untyped_storage()
    with _lock:
        if _versions.get(storage) != parameter._version:
            _versions[storage] = parameter._version
            _kept.pop(storage, None)


def watch(w: Tensor) -> bool:
    """Sets the copy-on-write flag, which taking w's address clears as a write does."""
    try:
        torch._lazy_clone(w.detach())
    except RuntimeError:  # memory that others can write: NumPy's, a mapped file, shared memory
        _unwatchable.add(w.untyped_storage())
        return False
    return True


def forget(w: Tensor, *, for_good: bool = False) -> None:
    storage = w.untyped_storage()
    with _lock:
        _kept.pop(storage, None)
        if for_good:
            _unwatchable.add(storage)


def _forget_stepped(optimizer: Optimizer, *_: object) -> None:
    if torch.compiler.is_compiling() or not _kept:
        return
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.is_cuda and parameter.layout == torch.strided:
                forget(parameter)


register_optimizer_step_post_hook(_forget_stepped)
