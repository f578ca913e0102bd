"""Runs one convolution or matrix product. A call that has come before goes straight to its plan."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

import anymul
from anymul import _core
from anymul._operations import describe
from anymul.torch import _keeping
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._formats import fixed_scales, with_scales
from anymul.torch._frozen import Frozen
from anymul.torch._quantization import is_integer
from anymul.torch._tracing import never_compiled_alone
from anymul.torch._weights import FILTER_AXES, MATRIX_AXES, Encoded, Weights, encode, encoding_of

# Stride, padding (top, bottom, left, right), dilation and groups. A matrix product has None.
Window: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]

WORKSPACE_BYTES = 1 << 30
_MOST_PLANS = 8192


def _memory_format(*tensors: Tensor) -> torch.memory_format:
    """PyTorch's rule for a convolution: channels last, if either operand is."""
    if any(suggest_memory_format(tensor) == torch.channels_last for tensor in tensors):
        return torch.channels_last
    return torch.contiguous_format


def conv2d_output(
    x: Tensor, w: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    padded = (x.size(2) + padding[0] + padding[1], x.size(3) + padding[2] + padding[3])
    sizes = [
        # A window that does not fit is left for anymul.conv2d to refuse.
        torch.sym_max((size - gap * (taps - 1) - 1) // step + 1, 0)
        for size, taps, step, gap in zip(padded, w.shape[2:], stride, dilation, strict=True)
    ]
    shape = (x.size(0), w.size(0), *sizes)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_memory_format(x, w))


def matmul_output(x: Tensor, w: Tensor, *_: object) -> Tensor:
    batch = torch.broadcast_shapes(x.shape[:-2], w.shape[:-2]) if w.dim() > 2 else x.shape[:-2]
    return x.new_empty((*batch, x.size(-2), w.size(-1)))


def _operands(
    window: Window | None, x: Tensor, w: Tensor, encoded: Encoded, how: Arithmetic
) -> dict[str, Any]:
    """The arguments that `anymul.conv2d` and `anymul.matmul` share."""
    operand: Any = w if encoded.codes is None else encoded.codes
    arguments = {"x": x, "w": operand, **how.units}
    if how.has_formats:
        if how.w_format is not None and encoded.codes is not None:
            operand = encoded.quantized(how.w_format, FILTER_AXES if window else MATRIX_AXES)
        return arguments | {
            "x": with_scales(x, fixed_scales(how.x_format, how.x_range, x)),
            "w": with_scales(operand, fixed_scales(how.w_format, how.w_range, x)),
            "x_format": how.x_format,
            "w_format": how.w_format,
        }
    if not is_integer(how.multiplier):
        return arguments
    for_x, for_w = how.x_quantization, how.w_quantization
    return arguments | {
        "quantize_x": for_x,
        "quantize_w": for_w,
        "alpha": 1 if how.is_watching else for_x.scale * (for_w.scale if for_w else 1),
        "scale": encoded.scales,
        "w_zero_point": encoded.zero_points,
    }


class _Plan:
    """All that is the same from one call to the next. It holds no tensor."""

    def __init__(
        self,
        window: Window | None,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None,
        how: Arithmetic,
        weights: Weights,
        is_kept: bool,
    ) -> None:
        self.x_layout: torch.memory_format | None = None  # if x must be copied
        options: dict[str, Any] = {"bias": bias, "workspace_limit": WORKSPACE_BYTES}
        if window is None:
            out = matmul_output(x, w)
        else:
            stride, padding, dilation, groups = window
            out, layout = conv2d_output(x, w, stride, padding, dilation), _memory_format(x, w)
            if not x.is_contiguous(memory_format=layout):
                self.x_layout, x = layout, x.contiguous(memory_format=layout)
            sides = padding[:2], padding[2:]
            options |= {"stride": stride, "padding": sides, "dilation": dilation, "groups": groups}
        options |= _operands(window, x, w, weights.encoded, how)
        operation: Any = anymul.conv2d if window else anymul.matmul
        self.repeat = _core.Repeat(describe(operation, **options, out=out).native, is_kept)
        self.shape, self.strides = tuple(out.shape), out.stride()
        self.workspace_bytes = self.repeat.workspace_bytes
        self.lifted_bytes = self.repeat.packed_bytes if is_kept else 0
        if is_kept and weights.encoded.codes is None:
            _keeping.watch(w)


_plans: dict[Hashable, _Plan] = {}


def _plan(signature: Hashable, *call: Any) -> _Plan:
    plan = _plans.get(signature)
    if plan is None or plan.repeat.is_stale:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        plan = _plans[signature] = _Plan(*call)
    return plan


def _weights(
    window: Window | None, x: Tensor, w: Tensor, how: Arithmetic, keep: bool, stream: int
) -> tuple[Weights, bool]:
    """The encoded w, and whether it will come again."""
    encoding, axes = encoding_of(how, x.dtype), FILTER_AXES if window else MATRIX_AXES
    is_capturing = x.is_cuda and torch._C._cuda_isCurrentStreamCapturing()
    if type(w) is Frozen:
        return w.weights(encoding, axes), not is_capturing
    if is_capturing:  # A graph must read w itself at each replay, and may write it unseen.
        _keeping.forget(w, for_good=True)
    elif keep and not how.w_range and (kept := _keeping.kept_weights(w, encoding, axes, stream)):
        return kept, True
    # The call itself quantises an operand that has a format.
    return Weights(w, Encoded(None) if how.w_format else encode(w, encoding, axes)), False


@never_compiled_alone
def launch(
    window: Window | None, x: Tensor, w: Tensor, bias: Tensor | None, how: Arithmetic, keep: bool
) -> Tensor:
    """It makes no gradient. `keep` says that w will come again."""
    how = how.measured(x, w)
    device, dtype = x.device, x.dtype
    stream = torch._C._cuda_getCurrentRawStream(device.index) if x.is_cuda else 0
    weights, is_kept = _weights(window, x, w, how, keep, stream)

    addresses = [x.data_ptr(), weights.address]
    signature: tuple[Any, ...]
    signature = (window, how, x.shape, x.stride(), dtype, device, addresses[0] % 16)
    signature += weights.signature
    if bias is not None:
        if bias.dtype != dtype and not (how.x_range or how.has_formats):
            bias = bias.to(dtype)
        addresses.append(bias.data_ptr())
        signature += (bias.shape, bias.stride(), bias.dtype, bias.device, addresses[2] % 16)
    if how.x_format and how.x_range:
        x_scales = fixed_scales(how.x_format, how.x_range, x)
        addresses += [tensor.data_ptr() for tensor in x_scales]
    if how.w_format and how.w_range:
        w_scales = fixed_scales(how.w_format, how.w_range, x)
        addresses += [tensor.data_ptr() for tensor in w_scales]
    addresses += weights.other_addresses

    plan, lifted = _plan((signature, is_kept), window, x, w, bias, how, weights, is_kept), None
    if plan.x_layout is not None:
        copy = x.contiguous(memory_format=plan.x_layout)
        addresses[0] = copy.data_ptr()
    if plan.lifted_bytes:
        pack = plan.repeat.pack
        lifted = weights.lifted(
            (plan, stream), plan.lifted_bytes, device, lambda to: pack(addresses, to, stream)
        )
        if lifted is None:
            plan = _plan((signature, False), window, x, w, bias, how, weights, False)

    out = torch.empty_strided(plan.shape, plan.strides, dtype=dtype, device=device)
    size = plan.workspace_bytes
    workspace = torch.empty(size, dtype=torch.uint8, device=device) if size else None
    plan.repeat.run(
        addresses,
        out.data_ptr(),
        0 if workspace is None else workspace.data_ptr(),
        0 if lifted is None else lifted.data_ptr(),
        stream,
    )
    return out
