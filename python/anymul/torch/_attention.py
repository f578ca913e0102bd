"""PyTorch's fused attention functions, taken apart so that each product has its own name."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from anymul.torch._attending import attend
from anymul.torch._frame import Frame


def _additive(mask: Tensor) -> Tensor:
    """Turns a boolean mask, which is true where a key is hidden, into terms of the scores."""
    return torch.where(mask, -math.inf, 0.0) if mask.dtype == torch.bool else mask


def scaled_dot_product(
    frame: Frame,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if attn_mask is not None and hasattr(attn_mask, "_materialize"):
        attn_mask = attn_mask._materialize(query.device)  # a CausalBias, whose data mean nothing
    scale = query.size(-1) ** -0.5 if scale is None else scale
    return attend(
        frame,
        query,
        key,
        value,
        attn_mask,
        is_causal=is_causal,
        scale=scale,
        dropout=dropout_p,
        is_grouped=enable_gqa,
    )[0]


def multi_head(
    frame: Frame,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Takes (sequence, batch, embedding), or the same without a batch."""
    if is_causal and attn_mask is None:
        raise ValueError("is_causal is only a hint, and needs attn_mask")
    is_batched = query.dim() == 3
    if not is_batched:
        query, key, value = query.unsqueeze(1), key.unsqueeze(1), value.unsqueeze(1)
    batch = query.size(1)

    weights = [w for w in (q_proj_weight, k_proj_weight, v_proj_weight) if w is not None]
    if not use_separate_proj_weight and in_proj_weight is not None:
        weights = list(in_proj_weight.chunk(3))
    biases = (None, None, None) if in_proj_bias is None else in_proj_bias.chunk(3)

    def heads(tokens: Tensor) -> Tensor:
        return torch.unflatten(tokens, 2, (num_heads, -1)).permute(1, 2, 0, 3)

    def extended(tokens: Tensor, learned: Tensor | None, static: Tensor | None) -> Tensor:
        if learned is not None:
            tokens = torch.cat([tokens, learned.to(tokens.dtype).expand(1, batch, -1)])
        tokens = heads(tokens) if static is None else static.unflatten(0, (batch, num_heads))
        return functional.pad(tokens, (0, 0, 0, 1)) if add_zero_attn else tokens

    q = heads(frame.linear("q_proj", query, weights[0], biases[0]))
    k = extended(frame.linear("k_proj", key, weights[1], biases[1]), bias_k, static_k)
    v = extended(frame.linear("v_proj", value, weights[2], biases[2]), bias_v, static_v)

    mask = None
    if attn_mask is not None:
        mask = _additive(attn_mask)
        mask = mask.unflatten(0, (batch, num_heads)) if mask.dim() == 3 else mask
    if key_padding_mask is not None:
        padding = _additive(key_padding_mask).reshape(batch, 1, 1, -1)
        mask = padding if mask is None else mask + padding
    if mask is not None:
        mask = functional.pad(mask, (0, int(bias_k is not None) + int(add_zero_attn)))

    dropout = dropout_p if training else 0.0
    mixed, probabilities = attend(
        frame,
        q,
        k,
        v,
        mask,
        is_causal=False,
        scale=q.size(-1) ** -0.5,
        dropout=dropout,
        needs_probabilities=need_weights,
    )
    mixed = mixed.permute(2, 0, 1, 3).flatten(2)
    out = frame.linear("out_proj", mixed, out_proj_weight, out_proj_bias)
    if probabilities is None or not need_weights:
        return out if is_batched else out.squeeze(1), None
    probabilities = probabilities.contiguous()
    if average_attn_weights:
        probabilities = probabilities.mean(1)
    return (out, probabilities) if is_batched else (out.squeeze(1), probabilities.squeeze(0))
