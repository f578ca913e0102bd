"""A parameter of which only the codes are left."""

import copy
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_iter

from anymul.torch._weights import Axes, Encoded, Encoding, Weights

# By the view of the parameter that a layer multiplies by.
Views = dict[Hashable, tuple[Encoding, Weights]]

_aten = torch.ops.aten


def view_key(w: Tensor, axes: Axes) -> Hashable:
    return w.storage_offset(), tuple(w.shape), w.stride(), axes


class Frozen(Tensor):
    """It has the shape, type and device of the floats. Only views of it can be taken."""

    name_in_model: str
    views: Views
    _layout: Tensor  # on the meta device

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls: type["Frozen"], name: str, like: Tensor, device: Any, views: Views
    ) -> "Frozen":
        geometry = like.shape, like.stride(), like.storage_offset()
        self = Tensor._make_wrapper_subclass(cls, *geometry, dtype=like.dtype, device=device)
        self.name_in_model, self.views = name, views
        self._layout = torch.empty(0, dtype=like.dtype, device="meta").set_(
            torch.UntypedStorage(like.untyped_storage().nbytes(), device="meta"),
            geometry[2],
            *geometry[:2],
        )
        return self

    def weights(self, encoding: Encoding, axes: Axes) -> Weights:
        found = self.views.get(view_key(self, axes))
        if found is None or found[0] != encoding:
            raise self._refusal("a product for which it has no codes")
        return found[1]

    def t(self) -> Tensor:
        """A linear layer asks for this at each call, and dispatching takes long."""
        if self._base is not None:  # an expert, whose name comes from its base
            return super().t()
        if "_transposed" not in vars(self):
            vars(self)["_transposed"] = self._like(self._layout.t(), self.views)
        transposed: Tensor = vars(self)["_transposed"]
        return transposed

    def _like(self, layout: Tensor, views: Views) -> "Frozen":
        with torch.inference_mode(self.is_inference()):  # a view shares its base's version counter
            return Frozen(self.name_in_model, layout, self.device, views)

    def _refusal(self, use: str) -> RuntimeError:
        return RuntimeError(
            f"{self.name_in_model} is frozen, but {use} needs its floats: move, load, calibrate "
            "and train a model before anymul.torch.freeze"
        )

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self = next(value for value in tree_iter((args, kwargs)) if isinstance(value, Frozen))
        if func is _aten.copy_.default and args[0] is args[1]:
            return self
        # Under inference mode, `to` and its kin arrive whole, and may be views or copies.
        if (result := func.decompose(*args, **(kwargs or {}))) is not NotImplemented:
            return result
        if func is _aten.index.Tensor:  # a selection of experts, which anymul traces to its stack
            indices = [index if index is None else index.to("meta") for index in args[1]]
            return self._like(func(self._layout, indices), {})
        if not func.is_view or func is _aten.view.dtype:
            raise self._refusal(func.overloadpacket.__name__)
        result = func(self._layout, *args[1:], **(kwargs or {}))
        if isinstance(result, Tensor):
            return self._like(result, self.views)
        return [self._like(part, self.views) for part in result]

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Frozen({self.name_in_model}, size={tuple(self.shape)})"

    def __reduce_ex__(self, protocol: object) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        views = {key: (encoding, w.encoded) for key, (encoding, w) in self.views.items()}
        return frozen_parameter, (self.name_in_model, self._layout, views)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        rebuild, arguments = self.__reduce_ex__(None)
        copied: Self = rebuild(*copy.deepcopy(arguments, memo))
        return copied

    def entries(self) -> Iterator[tuple[str, Tensor]]:
        """What a `state_dict` holds in its place."""
        for index, (encoding, weights) in enumerate(self.views.values()):
            for part, tensor in weights.encoded._asdict().items():
                if tensor is not None:
                    yield f"{encoding}.{index}.{part}", tensor


def frozen_parameter(
    name: str, like: Tensor, encoded: dict[Any, tuple[Encoding, Encoded]]
) -> nn.Parameter:
    views: Views = {}
    codes = next(iter(encoded.values()))[1].codes
    assert codes is not None
    with torch.inference_mode(False):
        frozen = Frozen(name, like, codes.device, views)
    for key, (encoding, parts) in encoded.items():
        offset, shape, strides, _ = key
        view = Frozen(name, frozen._layout.as_strided(shape, strides, offset), codes.device, {})
        views[key] = encoding, Weights(view, parts)
    frozen._is_param = True  # as nn.Parameter marks a subclass
    return frozen  # type: ignore[return-value]


def _frozen_in(module: nn.Module) -> Iterator[tuple[str, Frozen]]:
    parameters: dict[str, Any] = module._parameters
    return ((name, p) for name, p in parameters.items() if isinstance(p, Frozen))


def save_codes(module: nn.Module, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    for name, frozen in _frozen_in(module):
        del state[prefix + name]
        state.update({f"{prefix}{name}.{entry}": tensor for entry, tensor in frozen.entries()})


def load_codes(module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for name, frozen in _frozen_in(module):
        entries = {f"{prefix}{name}.{entry}": tensor for entry, tensor in frozen.entries()}
        if not any(key == prefix + name or key.startswith(f"{prefix}{name}.") for key in state):
            continue
        for key, tensor in entries.items():
            if key not in state or state[key].shape != tensor.shape:
                raise ValueError(
                    f"{prefix}{name} is frozen, so the checkpoint must hold {key} of shape "
                    f"{tuple(tensor.shape)}: load any other before anymul.torch.freeze"
                )
        with torch.inference_mode():
            for key, tensor in entries.items():
                tensor.copy_(state.pop(key))
        for _encoding, weights in frozen.views.values():
            weights.drop_lifted()
        state[prefix + name] = frozen
