"""The backward pass of the custom ops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import anymul
from anymul.torch import _ops, _slopes
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._formats import format_of, round_trip, values_in
from anymul.torch._products import STRAIGHT_THROUGH, Convolution, MatrixProduct, Product
from anymul.torch._quantization import Quantized, is_integer
from anymul.torch._tracing import is_eager
from anymul.torch._weights import FILTER_AXES, MATRIX_AXES, Axes

SLOPE = "slope"
APPROXIMATE = "approximate"


def check_gradient(
    gradient: str,
    multiplier: anymul.Multiplier,
    has_formats: bool = False,
    has_accumulator: bool = False,
) -> None:
    if gradient not in (STRAIGHT_THROUGH, SLOPE, APPROXIMATE):
        raise ValueError(
            f"gradient is {gradient!r}; expected {STRAIGHT_THROUGH!r}, {SLOPE!r} or {APPROXIMATE!r}"
        )
    if (has_formats or has_accumulator) and gradient != STRAIGHT_THROUGH:
        needy = "formats" if has_formats else "accumulators"
        raise ValueError(f"gradient is {gradient!r}, but {needy} need {STRAIGHT_THROUGH!r}")
    if gradient == APPROXIMATE and is_integer(multiplier):
        raise ValueError(
            f"gradient={gradient!r} needs a float multiplier, but {multiplier.name} takes integers"
        )
    if (
        gradient == SLOPE
        and multiplier.format != "native"
        and max(multiplier.x_bits, multiplier.w_bits) > _slopes.MAX_BITS
    ):
        raise ValueError(
            f"gradient={gradient!r} needs a multiplier of at most {_slopes.MAX_BITS} bits, "
            f"but {multiplier.name} has {multiplier.x_bits} x {multiplier.w_bits}"
        )


def _in_format(
    values: Tensor, text: str | None, axes: Axes, limits: Sequence[float] | None = None
) -> Tensor:
    if text is None:
        return values
    return (values_in if is_eager(values) else round_trip)(values.detach(), text, axes, limits)


def in_range(values: Tensor, to: anymul.Quantization) -> Tensor:
    steps = (values.float() / to.scale).round_()
    return steps.clamp_(to.min - to.zero_point, to.max - to.zero_point).mul_(to.scale)


@dataclass(frozen=True)
class Backward:
    product: Product
    arithmetic: Arithmetic
    gradient: str
    hidden: Tensor | None = None  # the elements of x that made no product

    def __call__(
        self, grad: Tensor, x: Tensor, w: Tensor, needed: tuple[bool, ...]
    ) -> tuple[Tensor | None, Tensor | None]:
        arithmetic = self.arithmetic.measured(x, w)
        if arithmetic is not self.arithmetic:
            return replace(self, arithmetic=arithmetic)._differentiate(grad, x, w, needed)
        return self._differentiate(grad, x, w, needed)

    def with_bias(
        self, grad: Tensor, x: Tensor, w: Tensor, needed: tuple[bool, ...]
    ) -> tuple[Tensor | None, ...]:
        grad_bias = None
        if needed[2]:
            channels = self.product.out_channel_axis % grad.dim()
            others = [axis for axis in range(grad.dim()) if axis != channels]
            grad_bias = grad.sum(others, dtype=torch.promote_types(grad.dtype, torch.float32))
        return (*self(grad, x, w, needed), grad_bias)

    def _differentiate(
        self, grad: Tensor, x: Tensor, w: Tensor, needed: tuple[bool, ...]
    ) -> tuple[Tensor | None, Tensor | None]:
        product = self.product
        # PyTorch's adjoints pad both sides alike, and with 0, which a slope's a(0) is not.
        if (
            isinstance(product, Convolution)
            and any(product.padding)
            and (self.gradient != STRAIGHT_THROUGH or not product.is_symmetric)
        ):
            unpadded = Backward(product.unpadded(), self.arithmetic, self.gradient)
            grad_x, grad_w = unpadded(grad, product.pad(x), w, needed)
            return None if grad_x is None else product.crop(grad_x), grad_w

        codes = self._quantize(x, w) if self.gradient == SLOPE else None
        values = (codes[0].values(), codes[1].values()) if codes else self._values(x, w)
        operands = (values[0].to(grad.dtype), values[1].to(grad.dtype))

        grads: list[Tensor | None] = [None, None]
        for along, operand in enumerate((x, w)):
            if needed[along]:
                result = self._adjoint(along, grad, *operands)
                if codes:
                    result = result + self._slope_excess(along, grad, codes)
                grads[along] = self.arithmetic.clip(along, result, operand).to(operand.dtype)
        return grads[0], grads[1]

    def _values(self, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        """What the operands' codes stand for."""
        how, product = self.arithmetic, self.product
        w_axes = FILTER_AXES if isinstance(product, Convolution) else MATRIX_AXES
        if how.has_formats:
            return self._x_in_format(x), _in_format(w, how.w_format, w_axes, how.w_range)
        if not is_integer(how.multiplier):
            return x, w
        if for_w := how.w_quantization:
            w = in_range(w, for_w)
        elif how.w_codes.format and w.dim() == len(w_axes) + 1:
            w = _in_format(w, how.w_codes.format, w_axes)
        else:
            w = how.w_codes.per_channel(w, product.w_channel_axis).values()
        return in_range(x, how.x_quantization), w

    def _x_in_format(self, x: Tensor) -> Tensor:
        text, limits, product = self.arithmetic.x_format, self.arithmetic.x_range, self.product
        if not isinstance(product, Convolution):
            return _in_format(x, text, (-1,), limits)
        if text is None or product.groups == 1 or not format_of(text).is_grouped:
            return _in_format(x, text, FILTER_AXES, limits)
        # Groups of scales start anew in each of the convolution's.
        by_groups = x.unflatten(1, (product.groups, -1))
        return _in_format(by_groups, text, (2, 3, 4)).flatten(1, 2)

    def _quantize(self, x: Tensor, w: Tensor) -> tuple[Quantized, Quantized]:
        how = self.arithmetic
        if not is_integer(how.multiplier):
            return (
                Quantized.significands(x, how.multiplier.x_bits),
                Quantized.significands(w, how.multiplier.w_bits),
            )
        if for_w := how.w_quantization:
            quantized_w = Quantized.per_tensor(w, for_w)
        else:
            quantized_w = how.w_codes.per_channel(w, self.product.w_channel_axis)
        return Quantized.per_tensor(x, how.x_quantization), quantized_w

    def _adjoint(self, along: int, grad: Tensor, x: Tensor, w: Tensor) -> Tensor:
        adjoint = self.product.x_adjoint if along == 0 else self.product.w_adjoint
        return adjoint(grad, x, w, self.arithmetic.key if self.gradient == APPROXIMATE else None)

    def _slope_excess(
        self, along: int, grad: Tensor, codes: tuple[Quantized, Quantized]
    ) -> Tensor | float:
        """What the multiplier's own slope adds to the straight-through gradient."""
        key, other = self.arithmetic.key, 1 - along
        total: Tensor | float = 0.0
        for term in range(_slopes.term_count(key, along)):
            factors = [_slopes.factor(codes[i].codes, key, along, i, term) for i in (0, 1)]
            factors[other] = factors[other] * codes[other].scale
            if self.hidden is not None:
                factors[0] = factors[0].masked_fill(self.hidden, 0)
            x, w = (factor.to(grad.dtype) for factor in factors)
            total = total + factors[along] * self._adjoint(along, grad, x, w)
        return total


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, w, _bias, *window = inputs[:-10]
    key, x_range, w_range, gradient, _keep, x_format, w_format, sums = inputs[-10:-2]
    product: Product = MatrixProduct()
    if window:
        stride, padding, dilation, groups = window
        product = Convolution(tuple(stride), tuple(padding), tuple(dilation), groups)
    arithmetic = Arithmetic.of(key, x_range, w_range, x_format, w_format, sums)
    check_gradient(gradient, arithmetic.multiplier, arithmetic.has_formats, sums is not None)
    if arithmetic.multiplier.format == "native":
        gradient = STRAIGHT_THROUGH
    ctx.formula = Backward(product, arithmetic, gradient)
    ctx.save_for_backward(x, w)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad
    return (*ctx.formula.with_bias(grad, *ctx.saved_tensors, needed), *[None] * (len(needed) - 3))


_ops.conv2d.register_autograd(_backward, setup_context=_save)
_ops.matmul.register_autograd(_backward, setup_context=_save)
