"""Which multiplier made which products."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from anymul.torch._conversion import Multiplication
from anymul.torch._frame import joined
from anymul.torch._planning import Speed
from anymul.torch._sums import Gauge
from anymul.torch._warnings import MASKED_BY_HAND, UNCALIBRATED, uncalibrated
from anymul.torch._watching import Callee, Subject

_UNMEASURED = "sums not measured, since they are inside attention"


@dataclass(frozen=True)
class Layer:
    """One convolution or matrix product. Its `name` is a key for `set_multiplier`."""

    name: str
    operation: str
    multiplier: str
    products: int
    x_format: str | None = None
    w_format: str | None = None
    accumulator: str = "exact"
    sum_bits: int | None = None
    """Of the widest running sum, had nothing overflowed. None if it was not measured."""
    overflowed: float | None = None
    """The share of outputs whose sum left the accumulator's range. None if it was not measured."""
    solver: str | None = field(default=None, compare=False)
    """The one that runs the layer. None if PyTorch does, or if it is not known."""
    estimated_rate: float | None = field(default=None, compare=False)
    """The planner's estimate, in products a second."""


@dataclass(frozen=True)
class Report:
    """The multiplications of one call of a model. `print` makes a table of it."""

    layers: tuple[Layer, ...]
    """All that can take a multiplier, in the order of the call."""
    unconverted: tuple[tuple[str, str], ...]
    """(module, operation) of the sums of products that cannot, such as a 3-D convolution."""
    elementwise: tuple[Layer, ...]
    """Normalisations and `*`, which stay exact, by module. Each output counts as one product."""
    notes: tuple[tuple[str, str], ...] = ()
    """(name, remark): why each of `unconverted` is exact, and which layers need attention."""

    @property
    def exact(self) -> tuple[str, ...]:
        """Where a sum of products kept its floats and stayed exact, by choice or unsupported."""
        plain = [layer for layer in self.layers if not (layer.x_format or layer.w_format)]
        chosen = [layer.name for layer in plain if layer.multiplier == layer.accumulator == "exact"]
        forced = [joined(*place) for place in self.unconverted]
        return (*chosen, *forced)

    def __str__(self) -> str:
        lines = _table(self.layers)

        scalings: Counter[str] = Counter()
        for layer in self.elementwise:
            scalings[layer.operation] += layer.products
        elementwise = ", ".join(f"{operation} ({count:,})" for operation, count in scalings.items())
        lines.append(f"exact sums of products: {', '.join(self.exact) or 'none'}")
        lines.append(f"exact element-wise products: {elementwise or 'none'}")
        places: dict[str, list[str]] = {}
        for name, remark in self.notes:
            places.setdefault(remark, []).append(name)
        lines += [f"{', '.join(names)}: {remark}" for remark, names in places.items()]
        return "\n".join(lines)


def _rate(rate: float | None) -> str:
    if rate is None:
        return ""
    return f"{rate / 1e9:.3g} G/s" if rate < 1e12 else f"{rate / 1e12:.3g} T/s"


def _solver_and_rate(speeds: list[Speed]) -> tuple[str | None, float | None]:
    """Of all the calls of one layer. The solver is that of the longest."""
    seconds = sum(speed.seconds for speed in speeds)
    if not seconds:
        return None, None
    longest = max(speeds, key=lambda speed: speed.seconds)
    return longest.solver, sum(speed.products for speed in speeds) / seconds


def _table(layers: tuple[Layer, ...]) -> list[str]:
    """Without the columns that no layer uses."""
    names = {
        "layer": [layer.name for layer in layers],
        "operation": [layer.operation for layer in layers],
        "multiplier": [layer.multiplier for layer in layers],
    }
    if any(layer.x_format or layer.w_format for layer in layers):
        names["x format"] = [layer.x_format or "" for layer in layers]
        names["w format"] = [layer.w_format or "" for layer in layers]
    if any(layer.accumulator != "exact" for layer in layers):
        names["accumulator"] = [layer.accumulator for layer in layers]
    numbers = {}
    if any(layer.solver for layer in layers):
        names["solver"] = [layer.solver or "" for layer in layers]
        numbers["est. speed"] = [_rate(layer.estimated_rate) for layer in layers]
    if any(layer.sum_bits is not None for layer in layers):
        numbers["sum bits"] = ["?" if x.sum_bits is None else str(x.sum_bits) for x in layers]
        numbers["overflowed"] = [
            "?" if x.overflowed is None else f"{100 * x.overflowed:.3g}%" for x in layers
        ]
    numbers["products"] = [f"{layer.products:,}" for layer in layers]

    totals = {"layer": "total", "products": f"{sum(layer.products for layer in layers):,}"}
    columns = []
    for title, values in (names | numbers).items():
        cells, justify = (
            [title, *values, totals.get(title, "")],
            str.ljust if title in names else str.rjust,
        )
        width = max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def report(model: Callee, batch: Any = None, *, sums: bool = False) -> Report:
    """Lists the multiplications that `model` makes on `batch`, or made in its latest eager call.

    With `sums`, it runs `batch` under the model's arithmetic, and follows each layer's running sums
    step by step: how many bits they need, and how often they overflow.
    """
    if sums and batch is None:
        raise ValueError("sums=True measures a call: give report a batch")
    subject = Subject(model)
    conversion = subject.conversion
    gauge = Gauge(conversion) if sums else None

    def observe(call: Multiplication) -> Tensor:
        conversion.note_speed(call)
        return conversion.stand_in(call._replace(speeds=None))

    tally = conversion.latest if batch is None else subject.watch(batch, gauge or observe)
    if tally is None:
        raise ValueError("the model has not run yet: give report a batch")

    def layer(name: str, operation: str, products: int) -> Layer:
        datapath = conversion.datapath(name)
        return Layer(
            name,
            operation,
            datapath.choice.name,
            products,
            *datapath.format_names,
            "exact" if datapath.sums is None else datapath.sums.name,
            *((None, None) if gauge is None else gauge.figures(name)),
            *_solver_and_rate(tally.speeds.get(name, [])),
        )

    layers = tuple(layer(*place, int(products)) for place, products in tally.layers.items())
    return Report(
        layers,
        tuple(place for place, products in tally.others.items() if products is None),
        tuple(
            Layer(name, operation, "exact", products)
            for (name, operation), products in tally.others.items()
            if products is not None
        ),
        (
            *((joined(*place), f"exact, since {why}") for place, why in tally.reasons.items()),
            *((name, MASKED_BY_HAND) for name in tally.masked_by_hand()),
            *((name, UNCALIBRATED) for name in uncalibrated(conversion)),
            *((each.name, _UNMEASURED) for each in layers if sums and each.sum_bits is None),
        ),
    )
