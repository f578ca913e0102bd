"""Converts a model, and changes its multipliers, formats and accumulators."""

import copy
import re
from collections.abc import Iterator
from itertools import chain
from types import EllipsisType
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_iter

import anymul
from anymul.torch._adoption import conversion_of, forward_of, install, named_modules
from anymul.torch._assignment import (
    AccumulatorAssignment,
    Accumulators,
    Assignment,
    ByLayer,
    Choice,
    Datapath,
    FormatAssignment,
    Formats,
    Multipliers,
    matches_any,
)
from anymul.torch._batches import Batches, each_batch
from anymul.torch._calibration import calibrate, correct_bias
from anymul.torch._conversion import ATTRIBUTE, Conversion, codes_of, converted_root
from anymul.torch._fitting import check_datapath
from anymul.torch._folding import fold_batch_norms
from anymul.torch._frame import LABELS, joined
from anymul.torch._gradients import check_gradient
from anymul.torch._methods import multiplying_methods
from anymul.torch._state import add_state_hooks
from anymul.torch._warnings import warn_of_calibration

Model = TypeVar("Model", bound=nn.Module)
_Assignments = tuple[Assignment, FormatAssignment, FormatAssignment, AccumulatorAssignment]

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d)


def convert(
    model: Model,
    multiplier: Multipliers,
    *,
    x_format: Formats = None,
    w_format: Formats = None,
    accumulator: Accumulators = None,
    inplace: bool = False,
    calibration: Batches | None = None,
    percentile: float | None = None,
    fold_batch_norm: bool = False,
    bias_correction: bool = False,
    gradient: Literal["straight_through", "slope", "approximate"] = "straight_through",
) -> Model:
    """Returns a copy of `model` whose convolutions and matrix products use `multiplier`.

    Args:
        model: Any module. It is not changed, unless `inplace` is set.
        multiplier: One for all layers, or a mapping as `set_multiplier` takes it.
        x_format, w_format: Of each product's first and second operand, such as "int8" or "mxfp4":
            one for all layers, or a mapping. Scales are found at each call.
        accumulator: How products add, such as "saturate:bits=16" or "h100": one for all layers, or
            a mapping. Sums are exact by default, and always in the backward pass.
        inplace: Converts `model` itself and returns it, so that no second model exists.
        calibration: Input batches, which static formats, integer multipliers without formats and
            the next three options need. A batch is a tensor, a mapping of keyword arguments, or a
            sequence such as (images, labels), of which the model gets as many items as it requires.
        percentile: Clips the rarest activations, as in `calibrate`.
        fold_batch_norm: Merges each batch norm into the layer before it, where that is possible.
        bias_correction: Cancels each channel's mean error, as in `correct_bias`.
        gradient: "straight_through" differentiates the exact product, and "slope" the multiplier's
            smoothed table. "approximate" is straight-through with the multiplier's own products,
            for float multipliers. Formats and accumulators take only the first.
    """
    _check_convertible(model)
    assignments = (
        Assignment(multiplier),
        FormatAssignment(x_format),
        FormatAssignment(w_format),
        AccumulatorAssignment(accumulator),
    )
    layers = [name for module, name in named_modules(model).items() if isinstance(module, _LAYERS)]
    _check_assignments(assignments, layers, gradient, is_calibrated=calibration is not None)
    if calibration is None and (percentile is not None or fold_batch_norm or bias_correction):
        raise ValueError("percentile, fold_batch_norm and bias_correction need calibration=batches")

    converted = model if inplace else _copy(model)
    if calibration is None:
        _install(converted, model, gradient, folded=[])
        _assign(converted, assignments)
        return converted

    # Bias correction reads the batches again, which an iterator would not allow.
    if bias_correction and isinstance(calibration, Iterator):
        calibration = list(calibration)
    batches = each_batch(calibration)
    first = next(batches)
    folded = fold_batch_norms(converted, first) if fold_batch_norm else []
    _install(converted, model, gradient, folded)
    calibrate(converted, chain([first], batches), percentile=percentile)
    _assign(converted, assignments)
    if bias_correction:
        correct_bias(converted, calibration)
    return converted


def set_multiplier(
    model: nn.Module,
    multiplier: Multipliers,
    *,
    x_format: Formats | EllipsisType = ...,
    w_format: Formats | EllipsisType = ...,
    accumulator: "Accumulators | EllipsisType" = ...,
) -> None:
    """Changes the multipliers of a converted model in place, and keeps its calibration.

    The keys of a mapping are layer names, or patterns such as "*.conv1", and also cover all that
    lies inside a module that they match. A layer's own name wins, then the pattern with the most
    literal characters, then the last one. Layers that no key matches are exact.

    Formats and accumulators stay as they are unless they are given. They take the same mappings,
    and None removes them. Both apply under the multiplier "exact" too.
    """
    conversion = conversion_of(model)
    x_formats = conversion.x_formats if x_format is ... else FormatAssignment(x_format)
    w_formats = conversion.w_formats if w_format is ... else FormatAssignment(w_format)
    sums = conversion.accumulators if accumulator is ... else AccumulatorAssignment(accumulator)
    _assign(model, (Assignment(multiplier), x_formats, w_formats, sums))


def _assign(model: nn.Module, assignments: _Assignments) -> None:
    conversion, modules = conversion_of(model), named_modules(converted_root(model))
    ran = [name for name, _ in conversion.latest.layers] if conversion.latest else []
    layers = [name for module, name in modules.items() if isinstance(module, _LAYERS)]
    layers += [*conversion.ranges, *ran]
    _check_assignments(
        assignments, layers, conversion.gradient, is_calibrated=bool(conversion.ranges)
    )

    known = {*modules.values(), *conversion.ranges}
    present = (
        conversion.assignment,
        conversion.x_formats,
        conversion.w_formats,
        conversion.accumulators,
    )
    changed: list[ByLayer[Any]] = [each for each in assignments if each not in present]
    for key, choice in (item for each in changed for item in each.choices.items()):
        if matches_any(key, known):
            continue
        # Calibration saw the layers that can take a multiplier, but others may be named as exact.
        is_exact = choice is None or (isinstance(choice, Choice) and choice.is_exact)
        may_be_unseen = not conversion.ranges or is_exact
        if not (may_be_unseen and matches_any(key, _possible_layers(modules, key))):
            raise ValueError(f"no layer matches {key!r}; anymul.torch.report lists their names")
    for layer, encoding in conversion.frozen.items():
        if (wanted := codes_of(_datapath(assignments, layer))) != encoding:
            raise ValueError(
                f"layer {layer!r} is frozen with codes of {encoding}, but this needs "
                f"{wanted or 'its floats'}: convert the original model again"
            )
    conversion.assignment, conversion.x_formats, conversion.w_formats = assignments[:3]
    conversion.accumulators = assignments[3]
    conversion.resolved = {}
    if conversion.latest is not None:
        conversion.latest.speeds = {}
    warn_of_calibration(conversion)


def _datapath(assignments: _Assignments, layer: str) -> Datapath:
    multipliers, x_formats, w_formats, sums = assignments
    return Datapath(multipliers.of(layer), x_formats.of(layer), w_formats.of(layer), sums.of(layer))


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


def _check_assignments(
    assignments: _Assignments, layers: list[str], gradient: str, *, is_calibrated: bool
) -> None:
    """`layers` are those that are known ahead. Any other is checked when it runs."""
    multipliers, x_formats, w_formats, accumulators = assignments
    has_sums = any(accumulators.choices.values())
    formats = [each for each in (*x_formats.choices.values(), *w_formats.choices.values()) if each]
    check_gradient(gradient, anymul.Multiplier("exact"), bool(formats), has_sums)
    for choice in multipliers.choices.values():
        check_gradient(gradient, choice.multiplier)
        if choice.is_integer and not (is_calibrated or formats):
            raise ValueError(
                f"{choice.name} takes integers, so the model needs calibration or formats: give "
                "convert some inputs as calibration=batches, or x_format and w_format"
            )
    for each in formats:
        if each.is_static and not is_calibrated:
            raise ValueError(
                f"{each.name} needs calibration: give convert some inputs as calibration=batches"
            )
    if not (formats or has_sums or any(choice.ports for choice in multipliers.choices.values())):
        return
    datapaths = {_datapath(assignments, name): name for name in reversed(layers) if name}
    for datapath, layer in datapaths.items():
        check_datapath(datapath, layer, is_calibrated=is_calibrated)


def _check_convertible(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        place = f"module {name!r}" if name else "the model"
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError(f"{place} is TorchScript, which hides its multiplications")
        if hasattr(module, "_orig_mod") or module._compiled_call_impl is not None:
            raise TypeError(f"{place} is compiled: convert first, then call torch.compile")
        for parameter in module.parameters(recurse=False):
            if type(parameter).__module__.partition(".")[0] == "torchao":
                raise TypeError(
                    f"{place} is quantised by torchao, as {type(parameter).__name__}: convert the "
                    'float model, with formats such as x_format="int8", w_format="int8"'
                )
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
    if original is not model:
        conversion.originals.update(original.modules())
    setattr(model, ATTRIBUTE, conversion)
    add_state_hooks(model)
    for module, name in named_modules(model).items():
        install(conversion, name, module).is_folded = module in folded
