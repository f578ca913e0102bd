"""Attention under formats or accumulators, as the one operation `anymul::attention`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

import anymul
from anymul.torch import _ops
from anymul.torch._arithmetic import MEASURED, Arithmetic
from anymul.torch._formats import format_of, round_trip
from anymul.torch._gradients import in_range
from anymul.torch._masking import MASKING_TERM, query_blocks, rows_of_mask, softmax_of_seen
from anymul.torch._products import STRAIGHT_THROUGH
from anymul.torch._quantization import is_integer


def _has_fixed_codes(text: str | None, limits: Sequence[float] | None) -> bool:
    return text is not None and limits is not None and not format_of(text).is_float


@lru_cache(maxsize=1024)
def _options(how: Arithmetic) -> dict[str, Any]:
    """One product, as `anymul.attention` takes it."""
    options = how.units
    if not how.has_formats:
        if is_integer(how.multiplier):
            options |= {"quantize_x": how.x_quantization, "quantize_w": how.w_quantization}
        return options
    for side, text, limits in ("x", how.x_format, how.x_range), ("w", how.w_format, how.w_range):
        if text is None or limits is None:
            options[f"{side}_format"] = text
        elif _has_fixed_codes(text, limits):
            options[f"quantize_{side}"] = format_of(text).fixed(limits)
        else:
            options[f"{side}_format"] = format_of(text).per("none")
    return options


def _float_scale(text: str | None, limits: Sequence[float] | None) -> float:
    """That of a static float format, which `anymul.attention` cannot take."""
    if text is None or limits is None or _has_fixed_codes(text, limits):
        return 1
    return format_of(text).fixed(limits).scale


def _output(q: Tensor, k: Tensor, v: Tensor, *_: object) -> Tensor:
    """With the tokens outside the heads if q has them so, which spares the caller a copy."""
    batch, heads, queries, _channels = q.shape
    if q.stride(1) <= q.stride(2):
        return q.new_empty((batch, queries, heads, v.size(3))).transpose(1, 2)
    return q.new_empty((batch, heads, queries, v.size(3)))


def launch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    qk: Arithmetic,
    pv: Arithmetic,
) -> Tensor:
    if pv.x_range == MEASURED:
        pv = pv._replace(x_range=(0.0, 1.0))
    qk, pv = qk.measured(q, k), pv.measured(v, v)
    # V's scales go into the probabilities, whose range calibration then does not know.
    if pv.x_format and pv.x_range and not _has_fixed_codes(pv.x_format, pv.w_range):
        pv = pv._replace(x_range=None, x_format=format_of(pv.x_format).per("row"))
    out = _output(q, k, v)
    options: dict[str, Any] = {"mask": mask, "causal": is_causal, "first_position": 0}
    options |= {"qk": _options(qk), "pv": _options(pv)}
    scales = (
        _float_scale(qk.x_format, qk.x_range),
        _float_scale(qk.w_format, qk.w_range),
        _float_scale(pv.w_format, pv.w_range),
    )
    if scales == (1, 1, 1):
        anymul.attention(q, k, v, scale=scale, out=out, **options)
        return out
    if q.dtype != torch.float32 and (qk.depends_on_dtype or pv.depends_on_dtype):
        raise ValueError(
            f"beside a static float format, an accumulator cannot take {q.dtype} operands as they "
            "are: give all four operands formats"
        )
    q, k, v = (tensor.float() / by for tensor, by in zip((q, k, v), scales, strict=True))
    mixed = anymul.attention(q, k, v, scale=scale * scales[0] * scales[1], **options)
    return out.copy_(mixed * scales[2])


@torch.library.custom_op("anymul::attention", mutates_args=())
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    qk_multiplier: str,
    q_range: Sequence[float] | None,
    k_range: Sequence[float] | None,
    q_format: str | None,
    k_format: str | None,
    pv_multiplier: str,
    p_range: Sequence[float] | None,
    v_range: Sequence[float] | None,
    p_format: str | None,
    v_format: str | None,
    qk_accumulator: str | None = None,
    pv_accumulator: str | None = None,
) -> Tensor:
    """On (batch, heads, tokens, channels). A mask has four axes too."""
    qk = Arithmetic.of(qk_multiplier, q_range, k_range, q_format, k_format, qk_accumulator)
    pv = Arithmetic.of(pv_multiplier, p_range, v_range, p_format, v_format, pv_accumulator)
    return launch(q, k, v, mask, is_causal, scale, qk, pv)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.is_causal, ctx.scale = inputs[4:6]
    qk, pv = (*inputs[6:11], inputs[16]), (*inputs[11:16], inputs[17])
    ctx.qk, ctx.pv = Arithmetic.of(*qk), Arithmetic.of(*pv)


def _quantized(how: Arithmetic, operand: int, values: Tensor) -> Tensor:
    """What the codes of x (0) or w (1) stand for."""
    text, limits = (how.w_format, how.w_range) if operand else (how.x_format, how.x_range)
    if text is not None:
        values = round_trip(values.detach(), text, (-1,), limits)
        return values.float()
    if limits is None:
        return values.float()
    return in_range(values, how.w_codes.per_tensor(limits) if operand else how.x_quantization)


def for_scores(how: Arithmetic, operand: Tensor) -> Tensor:
    """In fp32, as the operation's scores are, unless that would change how they add."""
    return operand if how.depends_on_dtype else operand.float()


@torch.autograd.function.once_differentiable
def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Straight through. It finds the scores again, for a block of queries at a time."""
    q, k, v, mask = ctx.saved_tensors
    qk, pv = ctx.qk.measured(q, k), ctx.pv.measured(v, v)
    groups = (k.size(1), q.size(1) // max(k.size(1), 1))
    # Each head of k and v is broadcast over its group of q's.
    q, grad = q.unflatten(1, groups), grad.float().unflatten(1, groups)
    k, v = k.unsqueeze(2), v.unsqueeze(2)
    seen_q = _quantized(qk, 0, q)
    # Padding may hold NaN, and its probabilities of zero must hide that.
    seen_k = _quantized(qk, 1, k).nan_to_num(0, math.inf, -math.inf)
    seen_v = _quantized(pv, 1, v).nan_to_num(0, math.inf, -math.inf)
    grad_q, grad_k, grad_v = (torch.zeros_like(t) for t in (seen_q, seen_k, seen_v))
    grad_mask = torch.zeros_like(mask) if ctx.needs_input_grad[3] else None
    product = (None, qk.key, qk.x_range, qk.w_range, STRAIGHT_THROUGH, False, *qk[3:])

    for rows, keys in query_blocks(q, k, ctx.is_causal):
        operands = for_scores(qk, q[..., rows, :]), for_scores(qk, k[..., keys, :].mT)
        scores = _ops.matmul(*operands, *product).float()
        block = rows_of_mask(mask, rows, keys, ctx.is_causal, q)
        p = probabilities(scores.flatten(1, 2) * ctx.scale, block).unflatten(1, groups)
        grad_p = grad[..., rows, :] @ seen_v[..., keys, :].mT
        grad_scores = p * (grad_p - (grad_p * p).sum(-1, keepdim=True))
        grad_v[..., keys, :] += (p.mT @ grad[..., rows, :]).sum(2, keepdim=True)
        grad_k[..., keys, :] += (grad_scores.mT @ seen_q[..., rows, :]).sum(2, keepdim=True)
        grad_q[..., rows, :] = grad_scores @ seen_k[..., keys, :]
        if grad_mask is not None:
            part = rows_of_mask(grad_mask, rows, keys, False, q)
            assert part is not None
            part += grad_scores.flatten(1, 2).sum_to_size(part.shape)
    grad_q = qk.clip(0, grad_q * ctx.scale, q).flatten(1, 2)
    grad_k = qk.clip(1, grad_k * ctx.scale, k).squeeze(2)
    grad_v = pv.clip(1, grad_v, v).squeeze(2)
    grads = [grad_q.to(q.dtype), grad_k.to(q.dtype), grad_v.to(q.dtype), grad_mask]
    return (*grads, *[None] * (len(ctx.needs_input_grad) - 4))


def probabilities(scores: Tensor, mask: Tensor | None) -> Tensor:
    """As the operation has them: a query that sees no key gives zeros under any kind of mask."""
    if mask is None:
        return scores.softmax(-1)
    if mask.dtype != torch.bool:
        scores, mask = scores + mask, mask > MASKING_TERM
    return softmax_of_seen(scores, mask, ~mask)


attention.register_fake(_output)
attention.register_autograd(_backward, setup_context=_save)
