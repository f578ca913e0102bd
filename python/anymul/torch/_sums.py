"""Measures how wide a model's running sums get."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anymul.torch._arithmetic import EXACT
from anymul.torch._conversion import Conversion, Multiplication, named
from anymul.torch._masking import Masked


@dataclass
class _Sums:
    bits: int = 0
    overflowed: int = 0
    outputs: int = 0


class Gauge:
    """An observer that keeps the model's arithmetic, so each layer gets its real inputs."""

    def __init__(self, conversion: Conversion) -> None:
        self._conversion = conversion
        self._layers: dict[str, _Sums] = {}
        self._skipped: set[str] = set()

    def __call__(self, call: Multiplication) -> Tensor:
        product = call.product
        if not product.is_plain:
            self.skip(call.name)
        else:
            self.measure(call, product.hidden if isinstance(product, Masked) else None)
        self._conversion.note_speed(call)
        return self._conversion.multiply(call._replace(speeds=None))

    def skip(self, layer: str) -> None:
        self._skipped.add(layer)

    def measure(self, call: Multiplication, hidden: Tensor | None) -> None:
        """`hidden` is true at the outputs that the model does not use."""
        bits, overflowed = (self._watch(call, hidden, overflow) for overflow in (False, True))
        sums = self._layers.setdefault(call.name, _Sums())
        if bits.numel():
            sums.bits = max(sums.bits, int(bits.max()))
            sums.overflowed += int(torch.count_nonzero(overflowed))
            sums.outputs += bits.numel()

    def figures(self, layer: str) -> tuple[int | None, float | None]:
        """The bits of the widest sum, and the share of outputs that overflowed."""
        if layer in self._skipped:
            return None, None
        sums = self._layers[layer]
        return sums.bits, sums.overflowed / max(sums.outputs, 1)

    def _watch(self, call: Multiplication, hidden: Tensor | None, overflow: bool) -> Tensor:
        how = self._conversion.arithmetic(call.name, call.x) or EXACT
        how = how.watching(overflow=overflow)
        try:
            out = self._conversion.compute(
                call._replace(keep_weights=False, speeds=None), None, how
            )
        except ValueError as error:
            raise named(error, call.name) from None
        return out if hidden is None else out.masked_select(~hidden)
