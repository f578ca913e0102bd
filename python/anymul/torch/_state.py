"""Calibration and bias corrections in a `state_dict`, as tensors beside the model's own.

anymul.version                                   1
anymul.LAYER.range                               x's least and most value, then w's if any
anymul.LAYER.learned                             whether x, and w, come from parameters, if one does
anymul.LAYER.masked_by_hand                      true, where attention is written out with a mask
anymul.LAYER.correction.DATAPATH                 one offset per output channel
"""

import math
import re
from typing import Any

import torch
from torch import Tensor, nn

from anymul.torch._adoption import conversion_of
from anymul.torch._conversion import Correction, Ranges
from anymul.torch._warnings import warn_of_calibration

_VERSION = 1
_ENTRY = re.compile(
    r"(?P<layer>.+)\.(?P<kind>range|learned|masked_by_hand|correction\.(?P<key>[^.]+))"
)


def add_state_hooks(model: nn.Module) -> None:
    model.register_state_dict_post_hook(_save)
    model.register_load_state_dict_pre_hook(_load)


def _save(model: nn.Module, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    conversion = conversion_of(model)
    if conversion.ranges or conversion.corrections:
        state[f"{prefix}anymul.version"] = torch.tensor(_VERSION, device="cpu")
    for layer, ranges in conversion.ranges.items():
        limits = torch.tensor([*ranges.x, *(ranges.w or ())], dtype=torch.float32, device="cpu")
        state[f"{prefix}anymul.{layer}.range"] = limits
        if any(ranges.learned):
            state[f"{prefix}anymul.{layer}.learned"] = torch.tensor(ranges.learned, device="cpu")
        if layer in conversion.masked_by_hand:
            state[f"{prefix}anymul.{layer}.masked_by_hand"] = torch.tensor(True, device="cpu")
    for layer, (key, offsets) in conversion.corrections.items():
        state[f"{prefix}anymul.{layer}.correction.{key}"] = offsets


def _ranges(entry: str, limits: Tensor) -> Ranges:
    values = limits.flatten().tolist()
    if len(values) not in (2, 4) or not all(map(math.isfinite, values)):
        raise ValueError(f"{entry} must hold 2 or 4 finite numbers")
    return Ranges((values[0], values[1]), (values[2], values[3]) if values[2:] else None)


def _load(model: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    conversion = conversion_of(model)
    prefix += "anymul."
    if f"{prefix}version" not in state:
        return  # the original model's checkpoint: the calibration stays
    version = int(state.pop(f"{prefix}version"))
    if version != _VERSION:
        raise ValueError(f"{prefix}version is {version}, but this release reads {_VERSION}")

    ranges, corrections, learned, masked_by_hand = {}, {}, {}, set()
    for entry in list(state):
        if entry.startswith(prefix) and (match := _ENTRY.fullmatch(entry, len(prefix))):
            layer, value = match["layer"], state.pop(entry)
            if match["kind"] == "range":
                ranges[layer] = _ranges(entry, value)
            elif match["kind"] == "learned":
                learned[layer] = (bool(value[0]), bool(value[1]))
            elif match["kind"] == "masked_by_hand":
                masked_by_hand.add(layer)
            else:
                corrections[layer] = Correction(match["key"], value.clone())
    conversion.ranges = {
        layer: limits._replace(learned=learned.get(layer, limits.learned))
        for layer, limits in ranges.items()
    }
    conversion.corrections, conversion.masked_by_hand = corrections, masked_by_hand
    conversion.resolved = {}
    warn_of_calibration(conversion)
