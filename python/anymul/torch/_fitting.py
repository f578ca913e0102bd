"""Whether a layer's multiplier, formats and accumulator fit together, before it has run."""

import torch

import anymul
from anymul import _core
from anymul._operations import describe
from anymul.torch._assignment import Datapath
from anymul.torch._conversion import named
from anymul.torch._quantization import Codes


def check_datapath(datapath: Datapath, layer: str, *, is_calibrated: bool) -> None:
    datapath.check_ports(layer)
    x, w = datapath.format_names
    try:
        if x or w:
            _core.check_elements(datapath.choice.multiplier._native, x or "bf16", w or "bf16")
        elif datapath.choice.is_integer and not is_calibrated:
            raise ValueError(f"{datapath.choice.name} needs calibration or formats")
        if datapath.sums is not None:
            _check_accumulator(datapath, datapath.sums.accumulator)
    except ValueError as error:
        raise named(error, layer) from None


def _check_accumulator(datapath: Datapath, accumulator: anymul.Accumulator) -> None:
    """A model's type may yet change, so the accumulator need only fit one."""
    multiplier = datapath.choice.multiplier
    x, w = (None if each is None else each.dynamic_name for each in (datapath.x, datapath.w))
    dtypes = [torch.float32, torch.float16, torch.bfloat16]
    if datapath.choice.is_integer and not datapath.has_formats:
        dtypes = [Codes.of(multiplier.format, max(multiplier.x_bits, multiplier.w_bits)).dtype]
    refusals = []
    for dtype in dtypes:
        zero = torch.zeros(1, 1, dtype=dtype, device="cpu")
        try:
            describe(
                anymul.matmul,
                zero,
                zero,
                multiplier=multiplier,
                x_format=x,
                w_format=w,
                accumulator=accumulator,
            ).native.describe()
        except ValueError as error:
            refusals.append(error)
        else:
            return
    raise refusals[0]
