"""The output and the plan of one convolution or matrix product."""

from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

import anymul
from anymul import _core
from anymul._operations import describe
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._formats import fixed_scales, with_scales
from anymul.torch._quantization import Codes, is_integer
from anymul.torch._weights import FILTER_AXES, MATRIX_AXES, Encoded, Weights

# Stride, padding (top, bottom, left, right), dilation and groups. A matrix product has None.
Window: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]

WORKSPACE_BYTES = 1 << 30


class Ending(NamedTuple):
    """What a compiled model's layer does besides, after it has added any residual."""

    layout: torch.memory_format  # of a convolution's output, which x's codes may no longer tell
    relu: bool = False
    codes: anymul.Quantization | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"activation": "relu" if self.relu else None, "quantize_out": self.codes}


class Speed(NamedTuple):
    """The planner's choice for one call, and its estimate."""

    solver: str
    products: float
    seconds: float


def memory_format(*tensors: Tensor) -> torch.memory_format:
    """PyTorch's rule for a convolution: channels last, if either operand is."""
    if any(suggest_memory_format(tensor) == torch.channels_last for tensor in tensors):
        return torch.channels_last
    return torch.contiguous_format


def output_shape(window: Window | None, x: Tensor, w: Tensor) -> tuple[int, ...]:
    if window is None:
        batch = torch.broadcast_shapes(x.shape[:-2], w.shape[:-2]) if w.dim() > 2 else x.shape[:-2]
        return (*batch, x.size(-2), w.size(-1))
    stride, padding, dilation, _ = window
    padded = (x.size(2) + padding[0] + padding[1], x.size(3) + padding[2] + padding[3])
    sizes = [
        # A window that does not fit is left for anymul.conv2d to refuse.
        torch.sym_max((size - gap * (taps - 1) - 1) // step + 1, 0)
        for size, taps, step, gap in zip(padded, w.shape[2:], stride, dilation, strict=True)
    ]
    return (x.size(0), w.size(0), *sizes)


def real_dtype(x: Tensor) -> torch.dtype:
    """Only fp32 values are ever replaced by their codes."""
    return x.dtype if x.is_floating_point() else torch.float32


def output_of(window: Window | None, x: Tensor, w: Tensor, ending: Ending | None = None) -> Tensor:
    layout, _, to = ending or Ending(memory_format(x, w) if window else torch.contiguous_format)
    dtype = real_dtype(x) if to is None else Codes(to.min, to.max).dtype
    shape = output_shape(window, x, w)
    return torch.empty(shape, dtype=dtype, device=x.device, memory_format=layout)


def matmul_output(x: Tensor, w: Tensor, *_: object) -> Tensor:
    return x.new_empty(output_shape(None, x, w))


def _operands(
    window: Window | None, x: Tensor, w: Tensor, encoded: Encoded, how: Arithmetic
) -> dict[str, Any]:
    """The arguments that `anymul.conv2d` and `anymul.matmul` share."""
    operand: Any = w if encoded.codes is None else encoded.codes
    arguments = {"x": x, "w": operand, **how.units}
    if how.has_formats:
        if how.w_format is not None and encoded.codes is not None:
            operand = encoded.quantized(how.w_format, FILTER_AXES if window else MATRIX_AXES)
        return arguments | {
            "x": with_scales(x, fixed_scales(how.x_format, how.x_range, x)),
            "w": with_scales(operand, fixed_scales(how.w_format, how.w_range, x)),
            "x_format": how.x_format,
            "w_format": how.w_format,
        }
    if not is_integer(how.multiplier):
        return arguments
    for_x, for_w = how.x_quantization, how.w_quantization
    return arguments | {
        "quantize_x": for_x,
        "quantize_w": for_w,
        "alpha": 1 if how.is_watching else for_x.scale * (for_w.scale if for_w else 1),
        "scale": encoded.scales,
        "w_zero_point": encoded.zero_points,
    }


class Plan:
    """All that is the same from one call to the next. It holds no tensor."""

    def __init__(
        self,
        window: Window | None,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None,
        how: Arithmetic,
        weights: Weights,
        ending: Ending | None,
        residual: Tensor | None,
        is_kept: bool,
    ) -> None:
        self.x_layout: torch.memory_format | None = None  # if x must be copied
        out = output_of(window, x, w, ending)
        options: dict[str, Any] = {"bias": bias, "out": out, "workspace_limit": WORKSPACE_BYTES}
        if window is not None:
            stride, padding, dilation, groups = window
            layout = memory_format(x, w) if ending is None else ending.layout
            if not x.is_contiguous(memory_format=layout):
                self.x_layout, x = layout, x.contiguous(memory_format=layout)
            sides = padding[:2], padding[2:]
            options |= {"stride": stride, "padding": sides, "dilation": dilation, "groups": groups}
        options |= _operands(window, x, w, weights.encoded, how)
        operation: Any = anymul.conv2d if window else anymul.matmul

        def planned(**more: Any) -> _core.Repeat:
            return _core.Repeat(describe(operation, **options, **more).native, is_kept)

        self.repeat = planned() if ending is None else planned(residual=residual, **ending.options)
        self.leaves_ending = False
        if ending is not None and not how.takes_codes:
            # Other settings would add floats in another order. A tuning entry can cause that.
            plain = planned()
            if (plain.algorithm, plain.config) != (self.repeat.algorithm, self.repeat.config):
                self.repeat, self.leaves_ending = plain, True

        self._residual_at = 2 + (bias is not None) + (options.get("scale") is not None)
        self.shape, self.strides, self.dtype = tuple(out.shape), out.stride(), out.dtype
        self.workspace_bytes = self.repeat.workspace_bytes
        self.lifted_bytes = self.repeat.packed_bytes if is_kept else 0
        self.speed = Speed(
            self.repeat.algorithm, self.repeat.products, self.repeat.estimated_seconds
        )
        self.is_kept_as_floats = is_kept and weights.encoded.codes is None

    def with_residual(self, addresses: list[int], residual: Tensor | None) -> list[int]:
        if residual is None or self.leaves_ending:
            return addresses
        at = self._residual_at
        return [*addresses[:at], residual.data_ptr(), *addresses[at:]]
