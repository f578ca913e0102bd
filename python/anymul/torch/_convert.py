"""Converts a model, and changes its multipliers."""

import copy
import re
from collections.abc import Iterator
from itertools import chain
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_iter

import anymul
from anymul.torch._adoption import conversion_of, forward_of, install, named_modules
from anymul.torch._assignment import Assignment, Multipliers, matches_any
from anymul.torch._batches import Batches, each_batch
from anymul.torch._calibration import calibrate, correct_bias
from anymul.torch._conversion import ATTRIBUTE, Conversion, converted_root
from anymul.torch._folding import fold_batch_norms
from anymul.torch._frame import LABELS, joined
from anymul.torch._gradients import check_gradient
from anymul.torch._methods import multiplying_methods
from anymul.torch._state import add_state_hooks
from anymul.torch._warnings import warn_of_calibration

Model = TypeVar("Model", bound=nn.Module)


def convert(
    model: Model,
    multiplier: Multipliers,
    *,
    calibration: Batches | None = None,
    percentile: float | None = None,
    fold_batch_norm: bool = False,
    bias_correction: bool = False,
    gradient: Literal["straight_through", "slope", "approximate"] = "straight_through",
) -> Model:
    """Returns a copy of `model` whose convolutions and matrix products use `multiplier`.

    Args:
        model: Any module. It is not changed.
        multiplier: One for all layers, or a mapping as `set_multiplier` takes it.
        calibration: Input batches, which integer multipliers and the next three options need. A
            batch is a tensor, a mapping of keyword arguments, or a sequence such as
            (images, labels), of which the model gets as many items as it requires.
        percentile: Clips the rarest activations, as in `calibrate`.
        fold_batch_norm: Merges each batch norm into the layer before it, where that is possible.
        bias_correction: Cancels each channel's mean error, as in `correct_bias`.
        gradient: "straight_through" differentiates the exact product, and "slope" the multiplier's
            smoothed table. "approximate" is straight-through with the multiplier's own products,
            for float multipliers.
    """
    _check_convertible(model)
    assignment = Assignment(multiplier)
    _check_assignment(assignment, gradient, is_calibrated=calibration is not None)
    if calibration is None and (percentile is not None or fold_batch_norm or bias_correction):
        raise ValueError("percentile, fold_batch_norm and bias_correction need calibration=batches")

    converted = _copy(model)
    if calibration is None:
        _install(converted, model, gradient, folded=[])
        set_multiplier(converted, multiplier)
        return converted

    # Bias correction reads the batches again, which an iterator would not allow.
    if bias_correction and isinstance(calibration, Iterator):
        calibration = list(calibration)
    batches = each_batch(calibration)
    first = next(batches)
    folded = fold_batch_norms(converted, first) if fold_batch_norm else []
    _install(converted, model, gradient, folded)
    calibrate(converted, chain([first], batches), percentile=percentile)
    set_multiplier(converted, multiplier)
    if bias_correction:
        correct_bias(converted, calibration)
    return converted


def set_multiplier(model: nn.Module, multiplier: Multipliers) -> None:
    """Changes the multipliers of a converted model in place, and keeps its calibration.

    The keys of a mapping are layer names, or patterns such as "*.conv1", and also cover all that
    lies inside a module that they match. A layer's own name wins, then the pattern with the most
    literal characters, then the last one. Layers that no key matches are exact.
    """
    conversion = conversion_of(model)
    assignment = Assignment(multiplier)
    _check_assignment(assignment, conversion.gradient, is_calibrated=bool(conversion.ranges))

    modules = named_modules(converted_root(model))
    known = {*modules.values(), *conversion.ranges}
    for key, choice in assignment.choices.items():
        if matches_any(key, known):
            continue
        # Calibration saw the layers that can take a multiplier, but others may be named as exact.
        may_be_unseen = not conversion.ranges or choice.is_exact
        if not (may_be_unseen and matches_any(key, _possible_layers(modules, key))):
            raise ValueError(f"no layer matches {key!r}; anymul.torch.report lists their names")
    conversion.assignment = assignment
    warn_of_calibration(conversion)


def _possible_layers(modules: dict[nn.Module, str], key: str) -> list[str]:
    """Before a model has run, any of its modules might call any function, any number of times."""
    calls = [label + count for label in LABELS for count in ("", *re.findall(r"_\d+$", key))]
    layers = []
    for module, name in modules.items():
        places = [name, *(joined(name, method) for method in multiplying_methods(module))]
        stacks = [own for own, p in module.named_parameters(recurse=False) if len(p.size()) == 3]
        layers += [joined(place, call) for place in places for call in calls]
        layers += [joined(name, stack) for stack in stacks]
    return layers


def _check_assignment(assignment: Assignment, gradient: str, *, is_calibrated: bool) -> None:
    check_gradient(gradient, anymul.Multiplier("exact"))
    for choice in assignment.choices.values():
        check_gradient(gradient, choice.multiplier)
        if choice.is_integer and not is_calibrated:
            raise ValueError(
                f"{choice.name} takes integers, so the model needs calibration: "
                "give convert some inputs as calibration=batches"
            )


def _check_convertible(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        place = f"module {name!r}" if name else "the model"
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError(f"{place} is TorchScript, which hides its multiplications")
        if hasattr(module, "_orig_mod") or module._compiled_call_impl is not None:
            raise TypeError(f"{place} is compiled: convert first, then call torch.compile")
        if forward_of(module) is not None:
            raise ValueError(f"{place} is converted already: use anymul.torch.set_multiplier")


def _copy(model: Model) -> Model:
    """PyTorch copies no tensor that has a history, such as the `weight` that pruning computes."""
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in tree_iter(vars(module))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)


def _install(model: nn.Module, original: nn.Module, gradient: str, folded: list[nn.Module]) -> None:
    conversion = Conversion(gradient)
    conversion.originals.update(original.modules())
    setattr(model, ATTRIBUTE, conversion)
    add_state_hooks(model)
    for module, name in named_modules(model).items():
        install(conversion, name, module).is_folded = module in folded
