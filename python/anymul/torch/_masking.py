"""Attention under a multiplier alone, as two products in which a masked position makes none.

Its probability is zero, but a circuit's T(0, w) need not be. So the kernels multiply everywhere,
and what they added for masked positions is taken out again in integers, which leaves no trace.
That holds only for exact sums.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import anymul
from anymul.torch._activations import ROW_ALIGNMENT, is_large
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._frame import Frame
from anymul.torch._gradients import Backward
from anymul.torch._planning import matmul_output
from anymul.torch._products import MatrixProduct
from anymul.torch._quantization import Codes, is_integer
from anymul.torch._tracing import is_exporting

# An additive term masks from here down. It is -10,000, the mildest in common use, in bf16.
MASKING_TERM = -9984.0
# More scores than this are found for a block of queries at a time.
MOST_SCORES = 1 << 27
# Up to here a GPU's softmax keeps a row in one warp, and zeros after it change no sum.
_MOST_PADDED_KEYS = 1024


def query_blocks(q: Tensor, k: Tensor, is_causal: bool) -> list[tuple[slice, slice]]:
    """Each block's queries, and the keys that they may see."""
    queries, keys = q.size(-2), k.size(-2)
    per_query = math.prod(q.shape[:-2]) * keys
    if per_query * queries <= MOST_SCORES:
        return [(slice(0, queries), slice(0, keys))]
    step = max(MOST_SCORES // per_query, 1)
    blocks = [slice(start, min(start + step, queries)) for start in range(0, queries, step)]
    return [(rows, slice(0, min(rows.stop, keys) if is_causal else keys)) for rows in blocks]


def rows_of_mask(
    mask: Tensor | None, rows: slice, keys: slice, is_causal: bool, like: Tensor
) -> Tensor | None:
    """The mask of one block, which also hides later keys if `is_causal`."""
    if mask is not None:
        mask = mask[..., rows, :] if mask.dim() > 1 and mask.size(-2) != 1 else mask
        mask = mask[..., keys]
    if not is_causal:
        return mask
    past = like.new_ones((rows.stop - rows.start, keys.stop), dtype=torch.bool).tril(rows.start)
    if mask is None:
        return past
    return torch.where(past, mask, False if mask.dtype == torch.bool else -math.inf)


def hidden_by(mask: Tensor) -> Tensor:
    return ~mask if mask.dtype == torch.bool else mask <= MASKING_TERM


def causal_pairs(queries: int, keys: int) -> int:
    side = min(queries, keys)
    return side * (side + 1) // 2 + (queries - side) * keys


def attend_in_steps(
    frame: Frame,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    """The result and the probabilities. `mask` is true where a key is seen, or adds to scores."""
    if mask is None and not is_causal:
        if dropout == 0 and scale > 0 and _pads_keys(frame, q, k):
            probabilities = _padded_softmax(frame, q, k, scale)
        else:
            probabilities = (frame.matmul("qk", q, k.mT) * scale).softmax(-1)
        probabilities = functional.dropout(probabilities.to(v.dtype), dropout, dropout > 0)
        return frame.matmul("pv", probabilities, v), probabilities

    is_triangle = mask is None
    mask = rows_of_mask(mask, slice(0, q.size(-2)), slice(0, k.size(-2)), is_causal, q)
    assert mask is not None
    mask = mask.expand(*mask.shape[:-2], mask.size(-2) if mask.dim() > 1 else 1, k.size(-2))
    hidden = hidden_by(mask)

    scores = frame.multiply("qk", _Scores(hidden, is_triangle), q, k.mT, has_weights=False) * scale
    probabilities = softmax_of_seen(scores, mask, hidden).to(v.dtype)
    probabilities = functional.dropout(probabilities, dropout, dropout > 0)
    out = frame.multiply(
        "pv",
        _Mixture(hidden, is_triangle),
        probabilities.masked_fill(hidden, 0),
        v.masked_fill(hidden.all(-2).unsqueeze(-1), 0),  # padding may hold NaN
        has_weights=False,
    )
    if mask.dtype != torch.bool:
        # Where finite terms mask a whole row, PyTorch averages the values.
        out = torch.where(hidden.all(-1, keepdim=True), probabilities @ v, out)
    return out, probabilities


@dataclass(frozen=True)
class _PaddedScores(MatrixProduct):
    keys: int  # the real ones

    def count(self, out: Tensor, w: Tensor) -> int:
        return out.numel() // out.size(-1) * self.keys * w.size(-2)


def _pads_keys(frame: Frame, q: Tensor, k: Tensor) -> bool:
    """Only in inference on integers. Other shapes could change the order of a sum of floats."""
    learns = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad)
    if frame.observer is not None or learns or is_exporting() or min(q.dim(), k.dim()) <= 2:
        return False
    if not is_large(k) or k.size(-2) > _MOST_PADDED_KEYS or k.size(-2) % ROW_ALIGNMENT == 0:
        return False
    ahead = frame.repetition()
    qk, pv = (frame.conversion.arithmetic(ahead.next_name(label), q) for label in ("qk", "pv"))
    return qk is not None and pv is not None and None not in (qk.x_range, pv.x_range)


def _padded_softmax(frame: Frame, q: Tensor, k: Tensor, scale: float) -> Tensor:
    """A GPU is fastest on aligned rows, so more keys fill them, with scores of minus infinity."""
    keys = k.size(-2)
    gap = -keys % ROW_ALIGNMENT
    padded = functional.pad(k, (0, 0, 0, gap))
    hiding = functional.pad(q.new_zeros(keys, dtype=torch.float32), (0, gap), value=-math.inf)
    scores = frame.multiply("qk", _PaddedScores(keys), q, padded.mT, hiding, has_weights=False)
    return (scores * scale).softmax(-1)[..., :keys]


def softmax_of_seen(scores: Tensor, mask: Tensor, hidden: Tensor) -> Tensor:
    """As in PyTorch's own kernels, a row of nothing but false or minus infinity gives zeros."""
    if mask.dtype != torch.bool:
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32)) + mask
        hidden = mask.isneginf() | (hidden & ~hidden.all(-1, keepdim=True))
    blind = hidden.all(-1, keepdim=True)
    scores = scores.masked_fill(hidden, -math.inf).masked_fill(blind, 0)
    return scores.softmax(-1).masked_fill(blind, 0)


@dataclass(frozen=True)
class Masked(MatrixProduct):
    hidden: Tensor  # broadcasts to (..., queries, keys)
    is_triangle: bool

    def count(self, out: Tensor, w: Tensor) -> int | Tensor:
        repeats = out.numel() * w.size(-2) // max(self.hidden.numel(), 1)
        if not self.is_triangle:
            return (~self.hidden).sum() * repeats
        return causal_pairs(*self.hidden.shape) * repeats


def _unless(hidden: Tensor, values: Tensor) -> Tensor:
    return values.masked_select(~hidden)


class _Scores(Masked):
    def multiplied(self, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        queries, keys = self.hidden.all(-1, keepdim=True), self.hidden.all(-2, keepdim=True)
        return _unless(queries, x), _unless(keys, w)


class _Mixture(Masked):
    is_plain = False

    def multiplied(self, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        return _unless(self.hidden, x), _unless(self.hidden.all(-2).unsqueeze(-1), w)

    def approximate(
        self, x: Tensor, w: Tensor, bias: Tensor | None, how: Arithmetic, gradient: str, keep: bool
    ) -> Tensor:
        assert how.accumulator is None
        if how.x_range is None:  # a float multiplier gives zero for zero
            return super().approximate(x, w, bias, how, gradient, keep)
        out: Tensor = _masked_matmul(x, w, self.hidden, how.key, how.x_range, how.w_range, gradient)
        return out


@cache
def zero_has_products(multiplier: anymul.Multiplier) -> bool:
    """Whether T(0, w) is other than 0 for some finite w."""
    if multiplier.ports is not None:
        x_format, w_format = (f"{port}:per=none" for port in multiplier.ports[:2])
        zero = anymul.Quantized(np.zeros((1, 1), np.int32), x_format)
        every = anymul.Quantized(np.arange(2**multiplier.w_bits)[None], w_format, axis=0)
        products = anymul.matmul(zero, every, multiplier=multiplier)
        return bool(products[np.isfinite(every.values())].any())
    if not is_integer(multiplier):
        return False
    codes = Codes.of(multiplier.format, multiplier.w_bits)
    w = np.arange(codes.low, codes.high + 1, dtype=np.int32)[None]
    x = np.zeros((1, 1), np.int32)
    return bool(anymul.matmul(x, w, multiplier=multiplier, out_dtype="int64").any())


@torch.library.custom_op("anymul::masked_matmul", mutates_args=())
def _masked_matmul(
    x: Tensor,
    w: Tensor,
    hidden: Tensor,
    multiplier: str,
    x_range: Sequence[float],
    w_range: Sequence[float] | None,
    gradient: str,
) -> Tensor:
    """`x @ w` in integers, without the products of the `hidden` elements of x, which are zero."""
    how = Arithmetic.of(multiplier, x_range, w_range).measured(x, w)
    for_x, for_w = how.x_quantization, how.w_quantization
    if for_w is None:
        raise ValueError("masked attention needs a range for its values: calibrate again")
    alpha = for_x.scale * for_w.scale
    out, w = matmul_output(x, w), w.to(x.dtype)
    options: dict[str, Any]
    options = {"multiplier": how.multiplier, "quantize_x": for_x, "quantize_w": for_w}
    if not zero_has_products(how.multiplier):
        anymul.matmul(x, w, **options, alpha=alpha, out=out)
        return out
    sums = anymul.matmul(x, w, **options, out_dtype="int64")
    of_zero = anymul.matmul(x.new_zeros(1, 1), w.reshape(1, -1), **options, out_dtype="int64")
    excess = hidden.double() @ of_zero.view(w.shape).double()  # whole numbers below 2^53
    return out.copy_((sums - excess.long()).float() * alpha)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, w, hidden, key, x_range, w_range, ctx.gradient = inputs
    ctx.arithmetic = Arithmetic.of(key, x_range, w_range)
    ctx.save_for_backward(x, w, hidden)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, w, hidden = ctx.saved_tensors
    formula = Backward(MatrixProduct(), ctx.arithmetic, ctx.gradient, hidden)
    return (*formula(grad, x, w, ctx.needs_input_grad), *[None] * 5)


_masked_matmul.register_fake(matmul_output)
_masked_matmul.register_autograd(_backward, setup_context=_save)
