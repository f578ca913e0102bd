"""Frees the floats of a converted model's weights."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from anymul.torch import _keeping
from anymul.torch._adoption import named_modules
from anymul.torch._conversion import Conversion, Multiplication
from anymul.torch._frame import EXPERTS, joined
from anymul.torch._frozen import Frozen, frozen_parameter, load_codes, save_codes, view_key
from anymul.torch._products import Convolution
from anymul.torch._watching import Subject
from anymul.torch._weights import FILTER_AXES, MATRIX_AXES, encode

# For each parameter, by its id: the layer that multiplies by each view of it.
_Uses = dict[int, dict[Any, list[str]]]


class _Place(NamedTuple):
    module: nn.Module
    attribute: str
    name: str


def freeze(model: nn.Module, batch: Any = None) -> None:
    """Keeps the codes of a converted model's weights and frees their floats, for inference only.

    This covers `Linear`, `Conv1d` and `Conv2d` modules. With a `batch`, it covers every parameter
    that the model uses as weights on it, such as a stack of experts. Weights without a format stay
    floats, unless their multiplier takes integers, and so does an embedding that is tied to them.
    Afterwards, `set_multiplier` takes any multiplier that reads the same codes.
    """
    subject = Subject(model)
    modules, conversion = named_modules(subject.module), subject.conversion
    uses = _uses_of_modules(modules) if batch is None else _uses_in_call(subject, batch)
    places: dict[int, list[_Place]] = {}
    for module, name in modules.items():
        if not isinstance(module, (nn.Embedding, nn.EmbeddingBag)):
            for attribute, key in [(a, id(p)) for a, p in module._parameters.items()]:
                places.setdefault(key, []).append(_Place(module, attribute, name))
    for key in uses.keys() & places.keys():
        _freeze_parameter(conversion, places[key], uses[key])
    if not conversion.frozen:
        raise ValueError(
            "no layer keeps its weights as codes: give convert a w_format, or give freeze a batch "
            "if the weights are not those of Linear, Conv1d or Conv2d modules"
        )
    subject.module.eval().requires_grad_(False)


def _uses_of_modules(modules: dict[nn.Module, str]) -> _Uses:
    uses: _Uses = {}
    for module, name in modules.items():
        w = module._parameters.get("weight")
        if w is None or not isinstance(module, (nn.Linear, nn.Conv1d, nn.Conv2d)):
            continue
        if isinstance(module, nn.Linear):
            label, key = "linear", view_key(w.t(), MATRIX_AXES)
        else:
            label, key = (
                f"conv{w.dim() - 2}d",
                view_key(w if w.dim() == 4 else w.unsqueeze(2), FILTER_AXES),
            )
        uses.setdefault(id(w), {}).setdefault(key, []).append(name or label)
    return uses


def _uses_in_call(subject: Subject, batch: Any) -> _Uses:
    uses: _Uses = {}

    def note(call: Multiplication) -> Tensor:
        w, base = call.w, call.w if call.w._base is None else call.w._base
        if call.keep_weights:
            axes = FILTER_AXES if isinstance(call.product, Convolution) else MATRIX_AXES
            offsets = [w.storage_offset()]
            if call.label == EXPERTS:  # this batch need not reach them all
                offsets = [expert.storage_offset() for expert in base]
            for offset in offsets:
                key = view_key(w.as_strided(w.shape, w.stride(), offset), axes)
                uses.setdefault(id(base), {}).setdefault(key, []).append(call.name)
        return subject.conversion.stand_in(call)

    subject.watch(batch, note)
    return uses


@torch.no_grad()
def _freeze_parameter(
    conversion: Conversion, places: list[_Place], views: dict[Any, list[str]]
) -> None:
    module, attribute, name = places[0]
    w = module._parameters[attribute]
    assert w is not None
    encodings = {layer: conversion.codes_of(layer) for each in views.values() for layer in each}
    encoding = next(iter(encodings.values()))
    if isinstance(w, Frozen) or encoding is None or len(set(encodings.values())) > 1:
        return
    _keeping.forget(w)
    encoded = {}
    for key in views:
        offset, shape, strides, axes = key
        encoded[key] = encoding, encode(w.as_strided(shape, strides, offset), encoding, axes)
    frozen = frozen_parameter(joined(name, attribute), w, encoded)
    for module, attribute, _ in places:
        if not any(isinstance(parameter, Frozen) for parameter in module._parameters.values()):
            module.register_state_dict_post_hook(save_codes)
            module.register_load_state_dict_pre_hook(load_codes)
        module._parameters[attribute] = frozen
    conversion.frozen.update(dict.fromkeys(encodings, encoding))
