"""Attention as one operation."""

from __future__ import annotations

from typing import Any, TypedDict, Unpack

from anymul import _checks, _core
from anymul._accumulator import AccumulatorLike
from anymul._multiplier import Multiplier, MultiplierLike
from anymul._plans import Quantization
from anymul._small_types import as_floats
from anymul._streams import StreamLike
from anymul._tensors import TensorLike, framework_of


class ProductOptions(TypedDict, total=False):
    """The arithmetic of one of the two products."""

    multiplier: MultiplierLike | None
    accumulator: AccumulatorLike | None
    precision: str
    x_format: str | None
    w_format: str | None
    quantize_x: Quantization | None
    quantize_w: Quantization | None


def _product(shared: ProductOptions, own: ProductOptions | None) -> dict[str, Any]:
    given: dict[str, Any] = {**shared, **(own or {})}
    multiplier = given.pop("multiplier", None)
    options = _checks.options(given)
    if multiplier is not None:
        options["multiplier"] = Multiplier(multiplier)._native
    return options


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    *,
    mask: TensorLike | None = None,
    causal: bool = False,
    window: int | None = None,
    first_position: int | None = None,
    scale: float | None = None,
    qk: ProductOptions | None = None,
    pv: ProductOptions | None = None,
    algorithm: str | None = None,
    out: TensorLike | None = None,
    workspace_limit: int | None = None,
    stream: StreamLike | None = None,
    **options: Unpack[ProductOptions],
) -> TensorLike:
    """softmax(scale * q @ k.mT + mask) @ v, in which a masked position makes no product.

    Tensors are (batch, heads, tokens, channels), and k and v may have fewer heads than q. `mask` is
    true where a key is seen, or is added to the scores. `causal` masks the keys after a query, and
    `window` those that far from it or farther. The last query is at the last key, unless
    `first_position` places the first.

    Further keywords hold for both products: multiplier, accumulator, precision, x_format (of the
    queries and the probabilities) and w_format (of the keys and the values). `qk` and `pv` replace
    them for one.
    """
    q, k, v = as_floats(q), as_floats(k), as_floats(v)
    framework = framework_of(q, stream)
    view = framework.view
    call = _core.Attention(
        (view(q, "q"), view(k, "k"), view(v, "v"), None if mask is None else view(mask, "mask")),
        _product(options, qk),
        _product(options, pv),
        None if scale is None else _checks.real(scale, "scale"),
        (
            bool(causal),
            None if window is None else _checks.integer(window, "window"),
            None if first_position is None else _checks.integer(first_position, "first_position"),
        ),
        "" if algorithm is None else _checks.string(algorithm, "algorithm"),
        None if workspace_limit is None else _checks.size(workspace_limit, "workspace_limit"),
        framework.stream,
    )
    if out is None:
        out = framework.empty(call.output)
        result = view(out, "out")
    else:
        result = framework.output_view(out)
    size = call.workspace_bytes
    framework.launch(call.run, result, framework.workspace(size) if size else None)
    return out
