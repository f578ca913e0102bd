"""Mixtures of experts whose weights are one tensor.

Libraries run them as a grouped product, as a batch of gathered matrices or in a loop, and some
choose anew at each call. All three are one layer here, with the same name and the same arithmetic.
"""

from itertools import pairwise

import torch
from torch import Tensor

from anymul.torch._frame import EXPERTS, Frame, is_parameter
from anymul.torch._products import MatrixProduct


def _each(
    frame: Frame, stack: Tensor, pairs: list[tuple[Tensor, Tensor]], has_weights: bool
) -> list[Tensor]:
    name = frame.name_of_experts(stack)
    return [
        frame.multiply(EXPERTS, MatrixProduct(), x, w, has_weights=has_weights, name=name)
        for x, w in pairs
    ]


def grouped(
    frame: Frame,
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor | None:
    """`torch._grouped_mm`. `offs` ends each group, along the axis that has no batch beside it."""
    x, w = input, mat2
    is_batch = x.dim() == w.dim() == 3
    if bias is not None or out_dtype not in (None, x.dtype) or is_batch != (offs is None):
        return None
    ends = [] if offs is None else offs.tolist()
    groups = [slice(*bounds) for bounds in pairwise([0, *ends])]
    if is_batch:
        return torch.stack(_each(frame, w, list(zip(x, w, strict=True)), is_parameter(w)))
    if x.dim() == w.dim():
        return torch.stack(_each(frame, w, [(x[:, part], w[part]) for part in groups], False))
    if w.dim() == 3:
        pairs = [(x[part], matrix) for part, matrix in zip(groups, w, strict=True)]
        out = torch.cat(_each(frame, w, pairs, True))
        return torch.nn.functional.pad(out, (0, 0, 0, len(x) - len(out)))
    pairs = [(matrix, w[:, part]) for part, matrix in zip(groups, x, strict=True)]
    out = torch.cat(_each(frame, x, pairs, False), 1)
    return torch.nn.functional.pad(out, (0, w.size(1) - out.size(1)))


def gathered(frame: Frame, left: Tensor, right: Tensor) -> Tensor | None:
    """`bmm` of one vector each with `stack[indices]`, on either side. Any other gives None."""
    if frame.selection is None:
        return None
    stack, indices, selected = frame.selection
    if selected is right and left.size(1) == 1:
        rows, axis = left.squeeze(1), 1
    elif selected is left and right.size(2) == 1:
        rows, axis, stack = right.squeeze(2), 2, stack.mT
    else:
        return None
    frame.selection = None
    experts, order = (indices % len(stack)).sort()
    ends = experts.bincount(minlength=len(stack)).cumsum(0)
    out = grouped(frame, rows[order], stack, ends)
    assert out is not None
    return out[order.argsort()].unsqueeze(axis)
