"""Convolution and the matrix product behind one interface: each with its two adjoints.

With `key`, an adjoint makes its products with that multiplier. The gradient then takes the place
of the operand that it replaces: it is x beside the weights, and w beside the activations.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from anymul.torch import _ops
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._planning import Window

STRAIGHT_THROUGH = "straight_through"


def _settings(w: Tensor, how: Arithmetic, gradient: str, keep: bool) -> tuple[object, ...]:
    """The last arguments of both custom ops."""
    return (*how[:3], gradient, keep, *how[3:], *_ops.for_the_compiler(w, keep))


@dataclass(frozen=True)
class MatrixProduct:
    w_channel_axis: ClassVar[int] = -1
    out_channel_axis: ClassVar[int] = -1
    window: ClassVar[None] = None
    is_plain: ClassVar[bool] = True  # `approximate` is the custom op and no more

    def count(self, out: Tensor, w: Tensor) -> int | Tensor:
        """The products that were made. A count that depends on data stays on its device."""
        return out.numel() * w.size(-2)

    def multiplied(self, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        """The values of each operand that take part in a product, in any shape."""
        return x, w

    def exact(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        return x @ w if bias is None else functional.linear(x, w.mT, bias)

    def approximate(
        self, x: Tensor, w: Tensor, bias: Tensor | None, how: Arithmetic, gradient: str, keep: bool
    ) -> Tensor:
        out: Tensor = _ops.matmul(x, w, bias, *_settings(w, how, gradient, keep))
        return out

    def x_adjoint(self, grad: Tensor, x: Tensor, w: Tensor, key: str | None = None) -> Tensor:
        return self._multiply(grad, w.mT, key).sum_to_size(x.shape)

    def w_adjoint(self, grad: Tensor, x: Tensor, w: Tensor, key: str | None = None) -> Tensor:
        return self._multiply(x.mT, grad, key).sum_to_size(w.shape)

    def _multiply(self, x: Tensor, w: Tensor, key: str | None) -> Tensor:
        if key is None:
            return x @ w
        return self.approximate(x, w, None, Arithmetic(key, None, None), STRAIGHT_THROUGH, False)


@dataclass(frozen=True)
class Convolution:
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)  # top, bottom, left, right
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1

    w_channel_axis: ClassVar[int] = 0
    out_channel_axis: ClassVar[int] = 1
    is_plain: ClassVar[bool] = True

    @property
    def window(self) -> Window:
        return self.stride, self.padding, self.dilation, self.groups

    @property
    def is_symmetric(self) -> bool:
        return self.padding[::2] == self.padding[1::2]

    def pad(self, x: Tensor) -> Tensor:
        return functional.pad(x, (*self.padding[2:], *self.padding[:2]))

    def crop(self, padded: Tensor) -> Tensor:
        top, bottom, left, right = self.padding
        return padded[:, :, top : padded.size(2) - bottom, left : padded.size(3) - right]

    def unpadded(self) -> "Convolution":
        return Convolution(self.stride, (0, 0, 0, 0), self.dilation, self.groups)

    def count(self, out: Tensor, w: Tensor) -> int:
        _, channels, rows, columns = w.shape
        return out.numel() * channels * rows * columns

    def multiplied(self, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        return x, w

    def exact(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        if not self.is_symmetric:
            return self.unpadded().exact(self.pad(x), w, bias)
        return torch.conv2d(x, w, bias, self.stride, self.padding[::2], self.dilation, self.groups)

    def approximate(
        self, x: Tensor, w: Tensor, bias: Tensor | None, how: Arithmetic, gradient: str, keep: bool
    ) -> Tensor:
        out: Tensor = _ops.conv2d(x, w, bias, *self.window, *_settings(w, how, gradient, keep))
        return out

    def x_adjoint(self, grad: Tensor, x: Tensor, w: Tensor, key: str | None = None) -> Tensor:
        """Like `w_adjoint`, this needs symmetric padding, and none at all with `key`."""
        if key is None:
            return self._exact_adjoint(grad, x, w, 0)
        # Zeros between the gradient's pixels undo the stride, and multiply to zero.
        reach = [gap * (taps - 1) for gap, taps in zip(self.dilation, w.shape[2:], strict=True)]
        spread = grad.new_zeros((*grad.shape[:2], x.size(2) - reach[0], x.size(3) - reach[1]))
        spread[:, :, :: self.stride[0], :: self.stride[1]] = grad
        filters = w.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        padding = (reach[0], reach[0], reach[1], reach[1])
        return Convolution((1, 1), padding, self.dilation, self.groups)._run(spread, filters, key)

    def w_adjoint(self, grad: Tensor, x: Tensor, w: Tensor, key: str | None = None) -> Tensor:
        if key is None:
            if x.is_cpu and w.shape[2:] == (1, 1) and not any(self.padding):
                # With AVX2, PyTorch 2.11 overruns a buffer on few channels last, under a stride.
                read = x[:, :, :: self.stride[0], :: self.stride[1]]
                dense = Convolution((1, 1), self.padding, self.dilation, self.groups)
                return dense._exact_adjoint(grad, read, w, 1)
            return self._exact_adjoint(grad, x, w, 1)
        # The sum runs over the batch, which therefore changes places with the channels.
        images = x.unflatten(1, (self.groups, -1)).transpose(0, 2).flatten(1, 2)
        over_batch = Convolution(self.dilation, (0, 0, 0, 0), self.stride, self.groups)
        sums = over_batch._run(images, grad.transpose(0, 1), key)
        return sums.transpose(0, 1)[:, :, : w.size(2), : w.size(3)]

    def _run(self, x: Tensor, w: Tensor, key: str) -> Tensor:
        return self.approximate(x, w, None, Arithmetic(key, None, None), STRAIGHT_THROUGH, False)

    def _exact_adjoint(self, grad: Tensor, x: Tensor, w: Tensor, operand: int) -> Tensor:
        window = (self.stride, self.padding[::2], self.dilation, False, (0, 0), self.groups)
        wanted = (operand == 0, operand == 1, False)
        adjoint: Tensor = torch.ops.aten.convolution_backward(grad, x, w, None, *window, wanted)[
            operand
        ]
        return adjoint


Product = MatrixProduct | Convolution
