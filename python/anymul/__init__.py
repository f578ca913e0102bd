"""Convolutions and matrix products with any multiplier, exact or approximate.

`anymul.torch` converts PyTorch models, and `anymul.study` compares multipliers on them.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from anymul import memory
from anymul._accumulator import Accumulator, AccumulatorLike
from anymul._attention import attention
from anymul._core import cuda_device_count, num_threads
from anymul._core import version as __version__
from anymul._formats import Quantized, quantize
from anymul._multiplier import Multiplier, MultiplierLike
from anymul._multiply import multiply
from anymul._operations import (
    Algorithm,
    PreparedWeights,
    algorithms,
    conv2d,
    matmul,
    prepare,
    project,
    set_num_threads,
)
from anymul._plans import Quantization
from anymul._tensors import Array
from anymul._tuning import TuneResult, clear_tuning, load_tuning, save_tuning, tune
from anymul._winograd import WinogradTransforms

__all__ = [
    "Accumulator",
    "AccumulatorLike",
    "Algorithm",
    "Array",
    "Multiplier",
    "MultiplierLike",
    "PreparedWeights",
    "Quantization",
    "Quantized",
    "TuneResult",
    "WinogradTransforms",
    "__version__",
    "algorithms",
    "attention",
    "clear_tuning",
    "conv2d",
    "cuda_device_count",
    "load_tuning",
    "matmul",
    "memory",
    "multiply",
    "num_threads",
    "prepare",
    "project",
    "quantize",
    "save_tuning",
    "set_num_threads",
    "tune",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        # These need PyTorch, so they load at their first use.
        if name in ("study", "torch"):
            return importlib.import_module(f"anymul.{name}")
        raise AttributeError(f"module 'anymul' has no attribute {name!r}")
