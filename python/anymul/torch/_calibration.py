"""What a converted model learns from sample inputs: its ranges and its bias corrections."""

import math
from collections import Counter

import torch
from torch import Tensor

from anymul.torch._batches import Batches, each_batch
from anymul.torch._conversion import Correction, Multiplication, Ranges
from anymul.torch._frame import EXPERTS, GENERAL
from anymul.torch._provenance import Provenance
from anymul.torch._warnings import warn_of_calibration
from anymul.torch._watching import Callee, Subject

_BINS = 2**16


class _Spread:
    """The values that one operand has taken.

    Percentiles come from a histogram with one bin per bfloat16, whose edges need no first pass.
    """

    def __init__(self, percentile: float | None) -> None:
        self.is_learned = True  # each of them was computed from parameters alone
        self._percentile = percentile
        self._least, self._most = math.inf, -math.inf
        self._counts = torch.zeros(_BINS if percentile else 0, dtype=torch.int64, device="cpu")

    def add(self, values: Tensor, layer: str, is_learned: bool) -> None:
        self.is_learned &= is_learned
        if values.numel() == 0:
            return
        least, most = (limit.float().item() for limit in values.aminmax())
        if not (math.isfinite(least) and math.isfinite(most)):
            raise ValueError(f"calibration: layer {layer!r} was given NaN or infinity")
        self._least, self._most = min(self._least, least), max(self._most, most)
        if self._percentile:
            bins = values.bfloat16().flatten().view(torch.int16).int() + _BINS // 2
            self._counts += bins.bincount(minlength=_BINS).cpu()

    def limits(self) -> tuple[float, float]:
        if self._least > self._most:
            return 0.0, 0.0
        if not self._percentile or self.is_learned:
            return self._least, self._most
        bins = self._counts.nonzero().flatten()
        values, order = (bins - _BINS // 2).short().view(torch.bfloat16).float().sort()
        ranks = self._counts[bins][order].cumsum(0)
        clipped = int(int(ranks[-1]) * (100 - self._percentile) / 100)
        if clipped == 0:
            return self._least, self._most
        least, most = values[ranks > clipped][0], values[ranks >= ranks[-1] - clipped][0]
        if least == 0 == most:  # values so sparse that clipping would leave none
            return self._least, self._most
        return least.item(), most.item()


def calibrate(model: Callee, batches: Batches, *, percentile: float | None = None) -> None:
    """Measures the range of each activation in exact arithmetic, for fixed scales.

    A range runs from the least value to the greatest. With `percentile`, such as 99.99, the rest
    of the values is clipped at either end. Earlier ranges and bias corrections are dropped. Given
    a method of the model, such as `model.encode`, this changes only the layers that it reaches.
    """
    if percentile is not None and not 50 < percentile <= 100:
        raise ValueError(f"percentile is {percentile}; expected more than 50 and at most 100")
    subject = Subject(model)
    provenance = Provenance(subject.module)
    x_spreads: dict[str, _Spread] = {}
    w_spreads: dict[str, _Spread] = {}

    def measure(call: Multiplication) -> Tensor:
        def add(spreads: dict[str, _Spread], operand: Tensor, values: Tensor) -> None:
            if call.name not in spreads:
                spreads[call.name] = _Spread(percentile)
            spreads[call.name].add(values, call.name, provenance.is_learned(operand))

        x, w = call.product.multiplied(call.x, call.w)
        add(x_spreads, call.x, x)
        is_matrix = call.label in GENERAL and call.w.dim() == 2
        if not (call.has_weights or (is_matrix and provenance.is_learned(call.w))):
            add(w_spreads, call.w, w)
        return call.exact()

    masked_by_hand: set[str] = set()
    for batch in each_batch(batches):
        with provenance:
            tally = subject.watch(batch, measure)
        masked_by_hand.update(tally.masked_by_hand())

    conversion = subject.conversion
    if subject.is_whole:
        conversion.ranges, conversion.corrections, conversion.masked_by_hand = {}, {}, set()
    conversion.masked_by_hand |= masked_by_hand
    for layer, x in x_spreads.items():
        w = w_spreads.get(layer)
        learned = (x.is_learned, w is not None and w.is_learned)
        conversion.ranges[layer] = Ranges(x.limits(), None if w is None else w.limits(), learned)
        conversion.corrections.pop(layer, None)
    conversion.resolved = {}
    warn_of_calibration(conversion)


def correct_bias(model: Callee, batches: Batches) -> None:
    """Cancels the mean error that its multiplier makes in each output channel of each layer.

    A correction applies only while the layer has the multiplier, formats and accumulator that
    it had then. Given a method of the model, this changes only the layers that it reaches.
    """
    subject = Subject(model)
    conversion = subject.conversion
    totals: dict[str, Tensor] = {}
    counts: Counter[str] = Counter()

    def has_own_weights(call: Multiplication) -> bool:
        if call.label == EXPERTS:
            return False
        ranges = conversion.ranges.get(call.name)
        return call.has_weights or (ranges is not None and ranges.w is None)

    def measure(call: Multiplication) -> Tensor:
        exact = call.exact()
        is_approximate = not conversion.datapath(call.name).is_exact
        if is_approximate and exact.numel() and has_own_weights(call):
            errors = exact.float() - conversion.uncorrected(call, call.bias).float()
            errors = errors.movedim(call.product.out_channel_axis, -1).flatten(0, -2)
            totals[call.name] = totals.get(call.name, 0) + errors.sum(0, dtype=torch.float64)
            counts[call.name] += len(errors)
        return exact

    for batch in each_batch(batches):
        subject.watch(batch, measure)
    conversion.corrections = ({} if subject.is_whole else conversion.corrections) | {
        layer: Correction(conversion.datapath(layer).key, (total / counts[layer]).float())
        for layer, total in totals.items()
    }
