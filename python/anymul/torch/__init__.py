"""Runs a PyTorch model's convolutions and matrix products through any multiplier."""

from anymul.torch._calibration import calibrate, correct_bias
from anymul.torch._convert import convert, set_multiplier
from anymul.torch._freezing import freeze
from anymul.torch._quantization import exact_like
from anymul.torch._report import Layer, Report, report

__all__ = [
    "Layer",
    "Report",
    "calibrate",
    "convert",
    "correct_bias",
    "exact_like",
    "freeze",
    "report",
    "set_multiplier",
]
