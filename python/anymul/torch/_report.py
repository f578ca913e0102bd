"""Which multiplier made which products."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from anymul.torch._frame import joined
from anymul.torch._warnings import MASKED_BY_HAND, UNCALIBRATED, uncalibrated
from anymul.torch._watching import Callee, Subject


@dataclass(frozen=True)
class Layer:
    """One convolution or matrix product. Its `name` is a key for `set_multiplier`."""

    name: str
    operation: str
    multiplier: str
    products: int
    x_format: str | None = None
    w_format: str | None = None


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
        chosen = [layer.name for layer in plain if layer.multiplier == "exact"]
        forced = [joined(*place) for place in self.unconverted]
        return (*chosen, *forced)

    def __str__(self) -> str:
        total = sum(layer.products for layer in self.layers)
        rows = [["layer", "operation", "multiplier", "x format", "w format", "products"]]
        for x in self.layers:
            formats = x.x_format or "", x.w_format or ""
            rows.append([x.name, x.operation, x.multiplier, *formats, f"{x.products:,}"])
        rows.append(["total", "", "", "", "", f"{total:,}"])
        if not any(layer.x_format or layer.w_format for layer in self.layers):
            rows = [[*row[:3], row[-1]] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])])
            for row in rows
        ]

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


def report(model: Callee, batch: Any = None) -> Report:
    """Lists the multiplications that `model` makes on `batch`, or made in its latest eager call."""
    subject = Subject(model)
    conversion = subject.conversion
    tally = conversion.latest if batch is None else subject.watch(batch, conversion.stand_in)
    if tally is None:
        raise ValueError("the model has not run yet: give report a batch")
    return Report(
        tuple(
            Layer(
                name,
                operation,
                conversion.assignment.of(name).name,
                int(products),
                *conversion.datapath(name).format_names,
            )
            for (name, operation), products in tally.layers.items()
        ),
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
        ),
    )
