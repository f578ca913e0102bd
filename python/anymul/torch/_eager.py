"""A product in eager mode, which spares the custom ops' dispatcher."""

from typing import Any

import torch
from torch import Tensor

from anymul.torch._arithmetic import Arithmetic
from anymul.torch._frozen import Frozen
from anymul.torch._gradients import Backward
from anymul.torch._launch import launch
from anymul.torch._planning import Speed
from anymul.torch._products import Product


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None,
        formula: Backward,
        keep: bool,
        speeds: list[Speed] | None,
    ) -> Tensor:
        ctx.formula = formula
        ctx.save_for_backward(x, w)
        return launch(formula.product.window, x, w, bias, formula.arithmetic, keep, speeds)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = ctx.formula.with_bias(grad, *ctx.saved_tensors, ctx.needs_input_grad)
        return (*grads, None, None, None)


def multiply(
    product: Product,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    how: Arithmetic,
    gradient: str,
    keep: bool,
    speeds: list[Speed] | None,
) -> Tensor:
    if not torch.is_grad_enabled() or not (
        x.requires_grad or w.requires_grad or (bias is not None and bias.requires_grad)
    ):
        return launch(product.window, x, w, bias, how, keep, speeds)
    if type(w) is Frozen:
        raise RuntimeError(
            f"{w.name_in_model} is frozen, so it gives no gradients: call the model under "
            "torch.no_grad(), or train it before anymul.torch.freeze"
        )
    out: Tensor = _Differentiable.apply(x, w, bias, Backward(product, how, gradient), keep, speeds)
    return out
