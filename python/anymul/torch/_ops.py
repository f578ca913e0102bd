"""The custom ops `anymul::conv2d` and `anymul::matmul`, which compilers and tracers see.

Both take floats and give floats of x's type. `multiplier` is a key or a multiplier string. Without
formats, an integer multiplier quantises x over `x_range`, and w over `w_range` or, without one,
channel by channel. Among formats, only a static one has a range. A range of (0, 0) stands for the
operand's own extremes. `keep_weights` says that w will come again, so that keeping its codes pays.
`accumulator` is a key or an accumulator string.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from anymul.torch._arithmetic import Arithmetic
from anymul.torch._launch import conv2d_output, launch, matmul_output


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
    x_format: str | None = None,
    w_format: str | None = None,
    accumulator: str | None = None,
) -> Tensor:
    """`padding` is (top, bottom, left, right)."""
    window = (tuple(stride), tuple(padding), tuple(dilation), groups)
    how = Arithmetic.of(multiplier, x_range, w_range, x_format, w_format, accumulator)
    return launch(window, x, w, bias, how, keep_weights)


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
    x_format: str | None = None,
    w_format: str | None = None,
    accumulator: str | None = None,
) -> Tensor:
    """`x @ w + bias`, on operands of two or more axes."""
    how = Arithmetic.of(multiplier, x_range, w_range, x_format, w_format, accumulator)
    return launch(None, x, w, bias, how, keep_weights)


@conv2d.register_fake
def _conv2d_output(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return conv2d_output(x, w, *options[:3])


matmul.register_fake(matmul_output)
