"""PyTorch's own small modules, whose code is known and so needs no interception.

Small networks wait for Python, and each function that the mode sees costs microseconds.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from anymul.torch._frame import Frame
from anymul.torch._frozen import Frozen
from anymul.torch._launch import launch
from anymul.torch._products import Convolution, MatrixProduct, Product
from anymul.torch._tracing import is_eager

# It takes the module's frame, the module and its input. None asks for the ordinary way.
Shortcut = Callable[[Frame, Any, Tensor], Tensor | None]

_MATRIX_PRODUCT = MatrixProduct()


@lru_cache(maxsize=1024)
def _convolution(stride: Any, padding: Any, dilation: Any, groups: int) -> Convolution | None:
    if any(type(sizes) is not tuple or len(sizes) != 2 for sizes in (stride, padding, dilation)):
        return None
    return Convolution(stride, (padding[0], padding[0], padding[1], padding[1]), dilation, groups)


def _operands(module: nn.Module, x: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """Pruning and the like put plain attributes in the parameters' place."""
    parameters = module._parameters
    w = parameters.get("weight")
    if w is None or "bias" not in parameters or not x.is_floating_point():
        return None
    return (w, parameters["bias"]) if x.layout is torch.strided else None


def _inferred(
    frame: Frame, label: str, product: Product, x: Tensor, w: Tensor, bias: Tensor | None
) -> Tensor | None:
    """`frame.multiply` for a layer that has run and needs no gradient, cast or correction."""
    conversion = frame.conversion
    how = conversion.resolved.get(frame.name)
    if how is None or torch.is_grad_enabled() or torch._C._is_any_autocast_enabled():
        return None
    if frame.name in conversion.corrections or x.dtype is not w.dtype or x.dtype is torch.float64:
        return None
    if not (type(w) in (nn.Parameter, Frozen) and is_eager(x)):
        return None
    window = product.window
    w = w if window else w.t()
    try:
        out = launch(window, x, w, bias, how, True, frame.speeds(frame.name))
    except ValueError:  # the ordinary way names the layer
        return None
    frame.count(frame.name, label, product.count(out, w))
    return out


def _conv2d(frame: Frame, module: nn.Conv2d, x: Tensor) -> Tensor | None:
    operands = _operands(module, x)
    if operands is None or x.dim() != 4 or module.padding_mode != "zeros":
        return None
    try:
        product = _convolution(module.stride, module.padding, module.dilation, module.groups)
    except TypeError:  # a list, which cannot be a key
        return None
    if product is None:
        return None
    out = _inferred(frame, "conv2d", product, x, *operands)
    return frame.multiply("conv2d", product, x, *operands) if out is None else out


def _linear(frame: Frame, module: nn.Linear, x: Tensor) -> Tensor | None:
    operands = _operands(module, x)
    if operands is None:
        return None
    out = None
    if x.dim() > 1 and x.is_contiguous() and operands[0].dim() == 2:
        out = _inferred(frame, "linear", _MATRIX_PRODUCT, x, *operands)
    return frame.linear("linear", x, *operands) if out is None else out


def _normalization(operation: str) -> Shortcut:
    def normalize(frame: Frame, module: nn.Module, x: Tensor) -> Tensor | None:
        if frame.is_folded:
            return None if module.training else x
        out: Tensor = type(module).forward(module, x)
        frame.count_elementwise(operation, out.numel())
        return out

    return normalize


SHORTCUTS: dict[type, Shortcut] = {
    nn.Conv2d: _conv2d,
    nn.Linear: _linear,
    nn.BatchNorm1d: _normalization("batch_norm"),
    nn.BatchNorm2d: _normalization("batch_norm"),
    nn.GroupNorm: _normalization("group_norm"),
    nn.LayerNorm: _normalization("layer_norm"),
    nn.RMSNorm: _normalization("rms_norm"),
}

WITHOUT_PRODUCTS: frozenset[type] = frozenset(
    {
        *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Hardswish, nn.Sigmoid, nn.Tanh),
        *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
        *(nn.Identity, nn.Dropout, nn.Flatten),
    }
)
