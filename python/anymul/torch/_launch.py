"""Runs one convolution or matrix product. A call that has come before goes straight to its plan."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from anymul.torch import _keeping
from anymul.torch._activations import as_codes
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._formats import fixed_scales
from anymul.torch._frozen import Frozen
from anymul.torch._planning import Ending, Plan, Speed, Window, real_dtype
from anymul.torch._tracing import is_rehearsing, never_compiled_alone
from anymul.torch._weights import FILTER_AXES, MATRIX_AXES, Encoded, Weights, encode, encoding_of

_MOST_PLANS = 8192

_plans: dict[Hashable, Plan] = {}


def _plan(signature: Hashable, window: Window | None, x: Tensor, w: Tensor, *rest: Any) -> Plan:
    plan = _plans.get(signature)
    if plan is None or plan.repeat.is_stale:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        plan = _plans[signature] = Plan(window, x, w, *rest)
        if plan.is_kept_as_floats:  # Planning took w's address.
            _keeping.watch(w)
    return plan


def _weights(
    window: Window | None, x: Tensor, w: Tensor, how: Arithmetic, keep: bool, stream: int
) -> tuple[Weights, bool]:
    """The encoded w, and whether it will come again."""
    if not w.is_floating_point():  # an activation's codes
        return Weights(w, Encoded(None)), False
    encoding, axes = encoding_of(how, real_dtype(x)), FILTER_AXES if window else MATRIX_AXES
    is_capturing = x.is_cuda and torch._C._cuda_isCurrentStreamCapturing()
    if type(w) is Frozen:
        return w.weights(encoding, axes), not is_capturing
    if is_capturing:  # A graph must read w itself at each replay, and may write it unseen.
        _keeping.forget(w, for_good=True)
    elif keep and not how.w_range and not is_rehearsing(x.device, stream):
        kept = _keeping.kept_weights(w, encoding, axes, stream)
        if kept is not None:
            return kept, True
    # The call itself quantises an operand that has a format.
    return Weights(w, Encoded(None) if how.w_format else encode(w, encoding, axes)), False


def speed_of(
    window: Window | None, x: Tensor, w: Tensor, bias: Tensor | None, how: Arithmetic, keep: bool
) -> Speed:
    """What `launch` would choose. It runs no product, and keeps nothing."""
    how = how.measured(x, w)
    encoding, axes = encoding_of(how, x.dtype), FILTER_AXES if window else MATRIX_AXES
    if type(w) is Frozen:
        weights = w.weights(encoding, axes)
    elif how.w_format and not keep:
        weights = Weights(w, Encoded(None))
    else:
        weights = Weights(w, encode(w, encoding, axes))
    return Plan(window, x, w, bias, how, weights, None, None, keep).speed


@never_compiled_alone
def launch(
    window: Window | None,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    how: Arithmetic,
    keep: bool,
    speeds: list[Speed] | None = None,
    ending: Ending | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """It makes no gradient. `keep` says that w will come again. `speeds` gains this call's.

    With an `ending`, x and w may be the codes of their fixed ranges, and there may be a residual.
    """
    how = how.measured(x, w)
    if how.w_range and window is None and ending is None:
        x, w = as_codes(x, w, how)
    device, dtype = x.device, x.dtype
    stream = torch._C._cuda_getCurrentRawStream(device.index) if x.is_cuda else 0
    weights, is_kept = _weights(window, x, w, how, keep, stream)

    addresses = [x.data_ptr(), weights.address]
    signature: tuple[Any, ...]
    signature = (window, how, ending, x.shape, x.stride(), dtype, device, addresses[0] % 16)
    signature += weights.signature
    if bias is not None:
        if bias.dtype != dtype and not (how.x_range or how.has_formats):
            bias = bias.to(dtype)
        addresses.append(bias.data_ptr())
        signature += (bias.shape, bias.stride(), bias.dtype, bias.device, addresses[2] % 16)
    if residual is not None:
        signature += (residual.stride(), residual.data_ptr() % 16)
    if how.x_format and how.x_range:
        x_scales = fixed_scales(how.x_format, how.x_range, x)
        addresses += [tensor.data_ptr() for tensor in x_scales]
    if how.w_format and how.w_range:
        w_scales = fixed_scales(how.w_format, how.w_range, x)
        addresses += [tensor.data_ptr() for tensor in w_scales]
    addresses += weights.other_addresses

    call = (window, x, w, bias, how, weights, ending, residual)
    plan, lifted = _plan((signature, is_kept), *call, is_kept), None
    if plan.x_layout is not None:
        copy = x.contiguous(memory_format=plan.x_layout)
        addresses[0] = copy.data_ptr()
    if plan.lifted_bytes:
        pack, operands = plan.repeat.pack, plan.with_residual(addresses, residual)
        lifted = weights.lifted(
            (plan, stream), plan.lifted_bytes, device, lambda to: pack(operands, to, stream)
        )
        if lifted is None:
            plan = _plan((signature, False), *call, False)

    out = torch.empty_strided(plan.shape, plan.strides, dtype=plan.dtype, device=device)
    size = plan.workspace_bytes
    workspace = torch.empty(size, dtype=torch.uint8, device=device) if size else None
    plan.repeat.run(
        plan.with_residual(addresses, residual),
        out.data_ptr(),
        0 if workspace is None else workspace.data_ptr(),
        0 if lifted is None else lifted.data_ptr(),
        stream,
    )
    if speeds is not None:
        speeds.append(plan.speed)
    if ending is not None and plan.leaves_ending:
        if residual is not None:
            out.add_(residual)
        if ending.relu:
            out.relu_()
    return out
