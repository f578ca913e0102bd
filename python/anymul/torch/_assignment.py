"""Which multiplier, formats and accumulator each layer gets."""

import fnmatch
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import anymul
from anymul.torch._arithmetic import accumulator_key_of, key_of
from anymul.torch._formats import Format, format_of
from anymul.torch._quantization import is_integer

Multipliers: TypeAlias = anymul.MultiplierLike | Mapping[str, anymul.MultiplierLike]
Formats: TypeAlias = str | Mapping[str, str | None] | None
Accumulators: TypeAlias = (
    "anymul.AccumulatorLike | Mapping[str, anymul.AccumulatorLike | None] | None"
)

Value = TypeVar("Value")

_WILDCARD = re.compile(r"[*?]|\[[^]]*]")


class Choice:
    """A multiplier, with what a layer asks of it held in types that `torch.compile` can trace."""

    def __init__(self, multiplier: anymul.MultiplierLike) -> None:
        self.multiplier = anymul.Multiplier(multiplier)
        self.name = self.multiplier.name
        self.key = key_of(self.multiplier)
        self.is_exact = self.multiplier.format == "native"
        self.is_integer = is_integer(self.multiplier)
        self.ports = self.multiplier.ports

    def __reduce__(self) -> tuple[Any, ...]:
        return Choice, (self.multiplier,)  # another process must learn the key again


class Sums:
    """As `Choice`, for an accumulator that is not exact."""

    def __init__(self, accumulator: anymul.Accumulator) -> None:
        self.accumulator = accumulator
        self.name = accumulator.name
        self.key = accumulator_key_of(accumulator)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sums, (self.accumulator,)


def _regex(pattern: str) -> re.Pattern[str]:
    """Matches the names that `pattern` does, and all that lies inside them."""
    return re.compile(f"{fnmatch.translate(pattern)}|{fnmatch.translate(pattern + '.*')}")


def matches_any(pattern: str, names: Collection[str]) -> bool:
    return pattern in names or any(map(_regex(pattern).match, names))


class ByLayer(Generic[Value]):
    """A layer's own name wins, then the pattern with the most literal characters, then the last."""

    def __init__(self, given: Any, parse: Callable[[Any], Value], unmatched: Value) -> None:
        mapping = given if isinstance(given, Mapping) else {"*": given}
        for pattern in mapping:
            if not isinstance(pattern, str):
                raise TypeError(f"a layer pattern must be a string, not {type(pattern).__name__}")
        self.choices = {pattern: parse(value) for pattern, value in mapping.items()}
        ranked = sorted(self.choices, key=lambda pattern: len(_WILDCARD.sub("", pattern)))
        self._rules = tuple((_regex(pattern), self.choices[pattern]) for pattern in ranked[::-1])
        self._unmatched = unmatched

    def keep(self, layers: Mapping[str, Value]) -> None:
        """Gives `layers`, which have moved, what they had."""
        self.choices = self.choices | dict(layers)

    def of(self, layer: str) -> Value:
        if layer in self.choices:
            return self.choices[layer]
        for regex, choice in self._rules:
            if regex.match(layer):
                return choice
        return self._unmatched


class Assignment(ByLayer[Choice]):
    def __init__(self, multipliers: Multipliers) -> None:
        super().__init__(multipliers, Choice, Choice("exact"))


def _optional_format(text: object) -> Format | None:
    if text is not None and not isinstance(text, str):
        raise TypeError(f"a format is a string or None, not {type(text).__name__}")
    return None if text is None else format_of(text)


class FormatAssignment(ByLayer[Format | None]):
    def __init__(self, formats: Formats) -> None:
        super().__init__({} if formats is None else formats, _optional_format, None)


def _optional_sums(given: "anymul.AccumulatorLike | None") -> Sums | None:
    accumulator = anymul.Accumulator("exact" if given is None else given)
    return None if accumulator == anymul.Accumulator("exact") else Sums(accumulator)


class AccumulatorAssignment(ByLayer[Sums | None]):
    def __init__(self, accumulators: Accumulators) -> None:
        super().__init__({} if accumulators is None else accumulators, _optional_sums, None)


class Datapath(NamedTuple):
    """What one layer gets."""

    choice: Choice
    x: Format | None
    w: Format | None
    sums: Sums | None

    @property
    def has_formats(self) -> bool:
        return self.x is not None or self.w is not None

    @property
    def is_exact(self) -> bool:
        return self.choice.is_exact and not self.has_formats and self.sums is None

    @property
    def calibrates(self) -> tuple[bool, bool]:
        """Whether x, and a w that is no weights, take their ranges from calibration."""
        if not self.has_formats:
            return self.choice.is_integer, self.choice.is_integer
        return self.x is not None and self.x.is_static, self.w is not None and self.w.is_static

    @property
    def format_names(self) -> tuple[str | None, str | None]:
        return None if self.x is None else self.x.name, None if self.w is None else self.w.name

    def check_ports(self, layer: str) -> None:
        ports = self.choice.ports
        if ports is not None and (self.x is None or self.w is None):
            raise ValueError(
                f"layer {layer!r}: {self.choice.name} has float ports, so both operands need "
                f'formats with those elements, such as x_format="{ports[0]}", w_format="{ports[1]}"'
            )

    @property
    def key(self) -> str:
        """What a bias correction was measured for."""
        x, w = self.format_names
        key = f"{self.choice.key};{x};{w}" if self.has_formats else self.choice.key
        return key if self.sums is None else f"{key};{self.sums.key}"
