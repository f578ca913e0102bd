"""Says where a model's calibration and its multipliers together may mislead."""

import warnings

from anymul.torch._arithmetic import MEASURED
from anymul.torch._conversion import Conversion
from anymul.torch._masking import zero_has_products

MASKED_BY_HAND = (
    "attention is written out with softmax, so its masked positions are multiplied and counted: "
    'call scaled_dot_product_attention, or in transformers set attn_implementation="sdpa"'
)
UNCALIBRATED = (
    "calibration saw no values there, or only zeros, so each call is quantised over its own "
    "range: calibrate on inputs that reach it"
)


def uncalibrated(conversion: Conversion) -> list[str]:
    return [
        name
        for name, (x, w, learned) in conversion.ranges.items()
        if ((x == MEASURED and not learned[0]) or (w == MEASURED and not learned[1]))
        and any(conversion.datapath(name).calibrates)
    ]


def warn_of_calibration(conversion: Conversion) -> None:
    choices = {name: conversion.assignment.of(name) for name in sorted(conversion.masked_by_hand)}
    leaking = [name for name, choice in choices.items() if zero_has_products(choice.multiplier)]
    for layers, advice in (uncalibrated(conversion), UNCALIBRATED), (leaking, MASKED_BY_HAND):
        if layers:
            warnings.warn(f"anymul: in {', '.join(map(repr, layers))}, {advice}", stacklevel=3)
