"""PyTorch's convolutions and matrix products, restated on a `Frame`.

Callers may pass any argument by keyword, so the parameters keep PyTorch's names.
"""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from anymul.torch import _attention, _experts
from anymul.torch._frame import Frame
from anymul.torch._products import Convolution

Sizes = int | Sequence[int]


def _pair(sizes: Sizes, axes: int, fill: int) -> tuple[int, ...]:
    """(height, width). The only axis of a 1-D convolution is the width."""
    given = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    return (fill,) * (2 - axes) + (given * axes if len(given) == 1 else given)


def _convolution(axes: int) -> Callable[..., Tensor]:
    def convolve(
        frame: Frame,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        if weight.dim() != axes + 2 or input.dim() not in (axes + 1, axes + 2):
            raise ValueError(
                f"conv{axes}d in {frame.name!r}: x has shape {tuple(input.shape)} and w "
                f"{tuple(weight.shape)}; expected {axes + 1} or {axes + 2} axes, and {axes + 2}"
            )
        if input.dim() == axes + 1:
            batch = input.unsqueeze(0)
            return convolve(frame, batch, weight, bias, stride, padding, dilation, groups)[0]
        x, w = (input, weight) if axes == 2 else (input.unsqueeze(2), weight.unsqueeze(2))
        gaps = _pair(dilation, axes, 1)
        if padding == "same":
            rows, columns = gaps[0] * (w.size(2) - 1), gaps[1] * (w.size(3) - 1)
            sides = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
        elif isinstance(padding, str):
            if padding != "valid":
                raise ValueError(f"padding is {padding!r}; expected sizes, 'same' or 'valid'")
            sides = (0, 0, 0, 0)
        else:
            rows, columns = _pair(padding, axes, 0)
            sides = (rows, rows, columns, columns)
        window = Convolution(_pair(stride, axes, 1), sides, gaps, groups)
        out = frame.multiply(f"conv{axes}d", window, x, w, bias)
        return out if axes == 2 else out.squeeze(2)

    return convolve


def _linear(frame: Frame, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return frame.linear("linear", input, weight, bias)


def _matmul(frame: Frame, input: Tensor, other: Tensor) -> Tensor:
    return frame.matmul("matmul", input, other)


def _reflected_matmul(frame: Frame, self: Tensor, other: Tensor) -> Tensor:
    return frame.matmul("matmul", other, self)


def _bmm(frame: Frame, input: Tensor, mat2: Tensor) -> Tensor:
    out = _experts.gathered(frame, input, mat2)
    return frame.matmul("matmul", input, mat2) if out is None else out


def _mm(frame: Frame, input: Tensor, mat2: Tensor) -> Tensor:
    return frame.matmul("matmul", input, mat2)


def _addmm(
    frame: Frame, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    if beta == 1 and alpha == 1 and input.shape == mat2.shape[1:] and mat2.dim() == 2:
        return frame.matmul("matmul", mat1, mat2, input)
    out = alpha * frame.matmul("matmul", mat1, mat2)
    return out if beta == 0 else out.add(input.to(out.dtype), alpha=beta)


def _baddbmm(
    frame: Frame, input: Tensor, batch1: Tensor, batch2: Tensor, **factors: float
) -> Tensor:
    return _addmm(frame, input, batch1, batch2, **factors)


def _labels(term: str, rank: int) -> list[str]:
    """One label per axis. Those of an ellipsis are numbered from the right, to broadcast."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after) if ellipsis else 0
    return [*before, *[f".{axis}" for axis in range(hidden - 1, -1, -1)], *after]


def _arrange(tensor: Tensor, labels: list[str], order: list[str]) -> Tensor:
    """Puts the axes in `order`, and sums those that it leaves out."""
    rest = [label for label in labels if label not in order]
    tensor = tensor.permute([labels.index(label) for label in order + rest])
    return tensor.sum(list(range(len(order), len(labels)))) if rest else tensor


def _refuse_exact_sums(frame: Frame, equation: str) -> None:
    """An axis that one operand alone has is summed before the product, by PyTorch."""
    name = frame.repetition().next_name("einsum")
    if frame.conversion.accumulators.of(name) is not None:
        raise ValueError(
            f"layer {name!r}: {equation!r} sums an axis of one operand alone, which would bypass "
            "the accumulator: sum that axis first, or give the other operand the axis too"
        )


def _einsum(frame: Frame, equation: str, *operands: Any) -> Tensor | None:
    """A sum over two operands is a batched matrix product. Any other gives None."""
    tensors = operands[0] if isinstance(operands[0], Sequence) else operands
    if len(tensors) != 2:
        return None
    x, w = tensors
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    left, right = (_labels(t, v.dim()) for t, v in zip(inputs.split(","), tensors, strict=True))
    if len(set(left)) != x.dim() or len(set(right)) != w.dim():
        return None
    if not arrow:
        once = [label for label in left + right if (label in left) != (label in right)]
        output = "..." + "".join(sorted(label for label in once if label.isalpha()))
    hidden = len({label for label in left + right if not label.isalpha()})
    wanted = _labels(output, len(output.replace("...", "")) + hidden)

    batch = [label for label in left if label in right and label in wanted]
    summed = [label for label in left if label in right and label not in wanted]
    rows = [label for label in left if label not in right and label in wanted]
    columns = [label for label in right if label not in left and label in wanted]
    if len(batch + rows + summed) < len(left) or len(batch + summed + columns) < len(right):
        _refuse_exact_sums(frame, equation)
    x, w = _arrange(x, left, batch + rows + summed), _arrange(w, right, batch + summed + columns)
    row_sizes = x.shape[len(batch) : len(batch) + len(rows)]
    column_sizes = w.shape[len(batch) + len(summed) :]
    depth = x.shape[len(batch) + len(rows) :]
    if depth != w.shape[len(batch) : len(batch) + len(summed)]:
        return None
    out = frame.matmul(
        "einsum",
        x.reshape(*x.shape[: len(batch)], prod(row_sizes), prod(depth)),
        w.reshape(*w.shape[: len(batch)], prod(depth), prod(column_sizes)),
    )
    out = out.reshape((*out.shape[:-2], *row_sizes, *column_sizes))
    return _arrange(out, batch + rows + columns, wanted)


CONVERTED: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.conv1d: _convolution(1),
    torch.conv2d: _convolution(2),
    functional.linear: _linear,
    operator.matmul: _matmul,  # in a strict export
    torch.matmul: _matmul,
    torch.linalg.matmul: _matmul,
    Tensor.matmul: _matmul,
    Tensor.__matmul__: _matmul,
    Tensor.__rmatmul__: _reflected_matmul,
    torch.mm: _mm,
    Tensor.mm: _mm,
    torch.bmm: _bmm,
    Tensor.bmm: _bmm,
    torch.addmm: _addmm,
    Tensor.addmm: _addmm,
    torch.baddbmm: _baddbmm,
    Tensor.baddbmm: _baddbmm,
    torch.einsum: _einsum,
    functional.scaled_dot_product_attention: _attention.scaled_dot_product,
    functional.multi_head_attention_forward: _attention.multi_head,
}
