"""The custom ops `anymul::conv2d` and `anymul::matmul`, which compilers and tracers see.

Both take floats and give floats of x's type. `multiplier` is a key or a multiplier string. Without
formats, an integer multiplier quantises x over `x_range`, and w over `w_range` or, without one,
channel by channel. Among formats, only a static one has a range. A range of (0, 0) stands for the
operand's own extremes. `keep_weights` says that w will come again, so that keeping its codes pays.
`accumulator` is a key or an accumulator string. The last two are from `for_the_compiler`.

Inductor replaces the calls that have a stamp by `anymul::fused`, after autograd has seen them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import anymul
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._keeping import follow
from anymul.torch._launch import launch
from anymul.torch._planning import Ending, Window, matmul_output, output_of, output_shape
from anymul.torch._tracing import is_exporting, untraced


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
    fusion: str | None = None,
    parameter: Tensor | None = None,
) -> Tensor:
    """`padding` is (top, bottom, left, right)."""
    window = (tuple(stride), tuple(padding), tuple(dilation), groups)
    how = Arithmetic.of(multiplier, x_range, w_range, x_format, w_format, accumulator)
    follow(parameter)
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
    fusion: str | None = None,
    parameter: Tensor | None = None,
) -> Tensor:
    """`x @ w + bias`, on operands of two or more axes."""
    how = Arithmetic.of(multiplier, x_range, w_range, x_format, w_format, accumulator)
    follow(parameter)
    return launch(None, x, w, bias, how, keep_weights)


@conv2d.register_fake
def _conv2d_output(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return output_of(options[:4], x, w)


matmul.register_fake(matmul_output)


def for_the_compiler(w: Tensor, keep_weights: bool) -> tuple[str | None, Tensor | None]:
    """Under `torch.compile`, the stamp that turns fusing on, and the parameter that w views."""
    if not torch.compiler.is_dynamo_compiling() or is_exporting():
        return None, None
    return _stamp(), w._base if keep_weights else None


@untraced
def _stamp() -> str:
    from anymul.torch._inductor import STAMP  # Importing Inductor takes seconds.

    return STAMP


def _window(sizes: Sequence[int] | None) -> Window | None:
    if sizes is None:
        return None
    return tuple(sizes[:2]), tuple(sizes[2:6]), tuple(sizes[6:8]), sizes[8]


def _ending(channels_last: bool, relu: bool, scale: float, codes: Sequence[int] | None) -> Ending:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return Ending(layout, relu, None if codes is None else anymul.Quantization(scale, *codes))


@torch.library.custom_op("anymul::fused", mutates_args=())
def fused(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    window: Sequence[int] | None,
    channels_last: bool,
    relu: bool,
    out_scale: float,
    out_codes: Sequence[int] | None,
    keep_weights: bool,
    multiplier: str,
    x_range: Sequence[float] | None,
    w_range: Sequence[float] | None,
    x_format: str | None,
    w_format: str | None,
    accumulator: str | None,
    parameter: Tensor | None,
) -> Tensor:
    """Either product, then the residual, relu and quantising. It has no gradient.

    x and w may be their codes. `window` is a convolution's stride, padding, dilation and groups,
    and `out_codes` the zero point, least and most code. The residual has the output's elements.
    """
    how = Arithmetic.of(multiplier, x_range, w_range, x_format, w_format, accumulator)
    ending, sizes = _ending(channels_last, relu, out_scale, out_codes), _window(window)
    if residual is not None:
        residual = residual.reshape(output_shape(sizes, x, w))
    follow(parameter)
    return launch(sizes, x, w, bias, how, keep_weights, None, ending, residual)


@fused.register_fake
def _fused_output(
    x: Tensor, w: Tensor, bias: object, residual: object, window: Any, *options: Any
) -> Tensor:
    return output_of(_window(window), x, w, _ending(*options[:4]))


@torch.library.custom_op("anymul::stored", mutates_args=())
def stored(codes: Tensor) -> Tensor:
    """Makes Inductor keep a result in memory. It would compute a cheap one for each reader."""
    return codes.clone()


stored.register_fake(torch.empty_like)
