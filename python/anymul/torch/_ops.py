"""The custom ops `anymul::conv2d` and `anymul::matmul`.

Both take floats and give floats of x's type. `multiplier` is a key or a multiplier string. An
integer multiplier quantises x over `x_range`, and w over `w_range` or, without one, channel by
channel. A range of (0, 0) stands for the operand's own extremes. `keep_weights` says that w will
come again, so that preparing it pays.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

import anymul
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._quantization import is_integer
from anymul.torch._weights import weights_of


def memory_format(*tensors: Tensor) -> torch.memory_format:
    """PyTorch's rule for a convolution: channels last, if either operand is."""
    if any(suggest_memory_format(tensor) == torch.channels_last for tensor in tensors):
        return torch.channels_last
    return torch.contiguous_format


def _operands(
    x: Tensor, w: Tensor, bias: Tensor | None, axis: int, arithmetic: Arithmetic, keep: bool
) -> dict[str, Any]:
    """The arguments that `anymul.conv2d` and `anymul.matmul` share."""
    arithmetic = arithmetic.measured(x, w)
    weights = weights_of(w, axis, arithmetic, x.dtype, keep=keep)
    arguments = {"x": x, "w": weights.operand, "multiplier": arithmetic.multiplier}
    if not is_integer(arithmetic.multiplier):
        return arguments | {"bias": None if bias is None else bias.to(x.dtype)}
    for_x, for_w = arithmetic.x_quantization, arithmetic.w_quantization
    return arguments | {
        "bias": None if bias is None else bias.float(),
        "quantize_x": for_x,
        "quantize_w": for_w,
        "alpha": for_x.scale * (for_w.scale if for_w else 1),
        "scale": weights.scale,
        "w_zero_point": weights.zero_point,
    }


def _conv2d_output(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    *_: object,
) -> Tensor:
    padded = (x.size(2) + padding[0] + padding[1], x.size(3) + padding[2] + padding[3])
    sizes = [
        # A window that does not fit is left for anymul.conv2d to refuse.
        torch.sym_max((size - gap * (taps - 1) - 1) // step + 1, 0)
        for size, taps, step, gap in zip(padded, w.shape[2:], stride, dilation, strict=True)
    ]
    shape = (x.size(0), w.size(0), *sizes)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=memory_format(x, w))


@torch.library.custom_op("anymul::conv2d", mutates_args=())
def conv2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    multiplier: str,
    x_range: Sequence[float] | None,
    w_range: Sequence[float] | None,
    gradient: str,
    keep_weights: bool,
) -> Tensor:
    """`padding` is (top, bottom, left, right)."""
    out = _conv2d_output(x, w, bias, stride, padding, dilation)
    x = x.contiguous(memory_format=memory_format(x, w))
    anymul.conv2d(
        **_operands(x, w, bias, 0, Arithmetic(multiplier, x_range, w_range), keep_weights),
        stride=(stride[0], stride[1]),
        padding=((padding[0], padding[1]), (padding[2], padding[3])),
        dilation=(dilation[0], dilation[1]),
        groups=groups,
        out=out,
    )
    return out


def matmul_output(x: Tensor, w: Tensor, *_: object) -> Tensor:
    batch = torch.broadcast_shapes(x.shape[:-2], w.shape[:-2]) if w.dim() > 2 else x.shape[:-2]
    return x.new_empty((*batch, x.size(-2), w.size(-1)))


@torch.library.custom_op("anymul::matmul", mutates_args=())
def matmul(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    multiplier: str,
    x_range: Sequence[float] | None,
    w_range: Sequence[float] | None,
    gradient: str,
    keep_weights: bool,
) -> Tensor:
    """`x @ w + bias`, on operands of two or more axes."""
    out = matmul_output(x, w)
    arithmetic = Arithmetic(multiplier, x_range, w_range)
    anymul.matmul(**_operands(x, w, bias, -1, arithmetic, keep_weights), out=out)
    return out


conv2d.register_fake(_conv2d_output)
matmul.register_fake(matmul_output)
