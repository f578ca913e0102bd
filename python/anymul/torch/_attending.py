"""Attention on any axes, by the operation that its layers' arithmetic asks for."""

import math

import torch
from torch import Tensor

from anymul.torch import _fused
from anymul.torch._arithmetic import EXACT, Arithmetic
from anymul.torch._conversion import Multiplication, computing_dtype, named
from anymul.torch._frame import Frame
from anymul.torch._masking import (
    MASKING_TERM,
    attend_in_steps,
    causal_pairs,
    hidden_by,
    query_blocks,
    rows_of_mask,
)
from anymul.torch._products import MatrixProduct
from anymul.torch._sums import Gauge
from anymul.torch._tracing import is_eager


def attend(
    frame: Frame,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    is_causal: bool,
    scale: float,
    dropout: float,
    is_grouped: bool = False,
    needs_probabilities: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The result and the probabilities. `mask` is true where a key is seen, or adds to scores."""
    conversion, position = frame.conversion, frame.position()
    if frame.observer is None or isinstance(frame.observer, Gauge):
        names = frame.next_name("qk"), frame.next_name("pv")
        qk, pv = (conversion.arithmetic(name, q) or EXACT for name in names)
        if qk.is_datapath or pv.is_datapath:
            options = is_causal, scale, dropout, needs_probabilities
            return _on_any_axes(frame, names, q, k, v, mask, is_grouped, options)

    if is_grouped:
        k, v = (t.repeat_interleave(q.size(-3) // t.size(-3), -3) for t in (k, v))
    is_whole = needs_probabilities or torch.compiler.is_compiling()
    blocks = [] if is_whole else query_blocks(q, k, is_causal)
    if len(blocks) <= 1:
        frame.go_to(position)
        return attend_in_steps(frame, q, k, v, mask, is_causal, scale, dropout)
    parts = []
    for rows, keys in blocks:
        frame.go_to(position)
        block = q[..., rows, :], k[..., keys, :], v[..., keys, :]
        seen = rows_of_mask(mask, rows, keys, is_causal, q)
        parts.append(attend_in_steps(frame, *block, seen, False, scale, dropout)[0])
    return torch.cat(parts, -2), None


def _on_any_axes(
    frame: Frame,
    names: tuple[str, str],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_grouped: bool,
    options: tuple[bool, float, float, bool],
) -> tuple[Tensor, Tensor | None]:
    dtype = computing_dtype(names[0], q, k)
    if not dtype == q.dtype == k.dtype == v.dtype:
        computing_dtype(names[1], q, v)  # refuses a mix of types outside autocast
        q, k, v = q.to(dtype), k.to(dtype), v.to(dtype)
    has_four_axes = q.dim() == k.dim() == v.dim() == 4 and k.shape[:2] == v.shape[:2]
    if has_four_axes and q.size(0) == k.size(0) and (is_grouped or q.size(1) == k.size(1)):
        mask = mask if mask is None or mask.dim() == 4 else mask[(None,) * (4 - mask.dim())]
        return _fused_attention(frame, names, q, k, v, mask, *options)

    if is_grouped:
        k, v = (t.repeat_interleave(q.size(-3) // t.size(-3), -3) for t in (k, v))
    batch = torch.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])

    def flat(tensor: Tensor) -> Tensor:
        matrix = (1, 1, *tensor.shape)[-2:]
        return tensor.expand(*batch, *matrix).reshape(math.prod(batch), 1, *matrix)

    mask = None if mask is None else flat(mask)
    out, weights = _fused_attention(frame, names, flat(q), flat(k), flat(v), mask, *options)
    out = out.reshape(*batch, *out.shape[2:])
    return out, None if weights is None else weights.reshape(*batch, *weights.shape[2:])


def _fused_attention(
    frame: Frame,
    names: tuple[str, str],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    dropout: float,
    needs_probabilities: bool,
) -> tuple[Tensor, Tensor | None]:
    conversion = frame.conversion
    whole = slice(0, q.size(2)), slice(0, k.size(2))
    pairs = 0 if frame.tally is None else _pairs(q, k, mask, is_causal)
    frame.count(names[0], "qk", pairs * q.size(3))

    qk, pv = (conversion.arithmetic(name, q) or EXACT for name in names)
    if isinstance(frame.observer, Gauge):
        seen = rows_of_mask(mask, *whole, is_causal, q)
        hidden = None if seen is None else hidden_by(seen)
        frame.observer.measure(_scoring(names[0], qk, q, k), hidden)
        frame.observer.skip(names[1])

    weights = None
    if dropout > 0 or needs_probabilities:
        mask, is_causal = rows_of_mask(mask, *whole, is_causal, q), False
        scores = conversion.multiply(_scoring(names[0], qk, q, k))
        weights = _fused.probabilities(scores.float() * scale, mask)
    if weights is not None and dropout > 0:
        # A dropped position is masked, and its row is scaled back from the sum of 1 that it gets.
        kept = torch.rand_like(weights) >= dropout
        weights = weights * kept / (1 - dropout if dropout < 1 else 1)
        hiding = False if mask is None or mask.dtype == torch.bool else -math.inf
        mask = kept if mask is None else torch.where(kept, mask, hiding)
        pairs = 0 if frame.tally is None else _pairs(q, k, mask, False)
    frame.count(names[1], "pv", pairs * v.size(3))

    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    needs_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    try:
        if is_eager(*tensors) and not needs_gradients:
            out = _fused.launch(q, k, v, mask, is_causal, scale, qk, pv)
        else:
            products = *qk[:5], *pv[:5], qk.accumulator, pv.accumulator
            out = _fused.attention(q, k, v, mask, is_causal, scale, *products)
    except ValueError as error:
        raise named(error, *names) from None
    if weights is not None and dropout > 0:
        out = (out * weights.sum(-1, keepdim=True)).to(out.dtype)
    return out, None if weights is None else weights.to(out.dtype)


def _scoring(name: str, how: Arithmetic, q: Tensor, k: Tensor) -> Multiplication:
    keys = k.repeat_interleave(q.size(1) // k.size(1), 1).mT
    x, w = _fused.for_scores(how, q), _fused.for_scores(how, keys)
    return Multiplication(name, "qk", MatrixProduct(), x, w, None, False, False)


def _pairs(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool) -> int | Tensor:
    """Of a query and a key that it sees. A count that depends on a mask stays on its device."""
    batch, heads, queries, _ = q.shape
    keys = k.size(2)
    if mask is None:
        return batch * heads * (causal_pairs(queries, keys) if is_causal else queries * keys)
    seen = mask if mask.dtype == torch.bool else mask > MASKING_TERM
    if is_causal:
        seen = seen.expand(-1, -1, queries, keys).tril()
    return seen.sum() * (batch * heads * queries * keys // max(seen.numel(), 1))
