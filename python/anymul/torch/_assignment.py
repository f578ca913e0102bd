"""Which multiplier each layer gets."""

import fnmatch
import re
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import anymul
from anymul.torch._arithmetic import key_of
from anymul.torch._quantization import is_integer

Multipliers: TypeAlias = anymul.MultiplierLike | Mapping[str, anymul.MultiplierLike]

_WILDCARD = re.compile(r"[*?]|\[[^]]*]")


class Choice:
    """A multiplier, with what a layer asks of it held in types that `torch.compile` can trace."""

    def __init__(self, multiplier: anymul.MultiplierLike) -> None:
        self.multiplier = anymul.Multiplier(multiplier)
        self.name = self.multiplier.name
        self.key = key_of(self.multiplier)
        self.is_exact = self.multiplier.format == "native"
        self.is_integer = is_integer(self.multiplier)

    def __reduce__(self) -> tuple[Any, ...]:
        return Choice, (self.multiplier,)  # another process must learn the key again


def _regex(pattern: str) -> re.Pattern[str]:
    """Matches the names that `pattern` does, and all that lies inside them."""
    return re.compile(f"{fnmatch.translate(pattern)}|{fnmatch.translate(pattern + '.*')}")


def matches_any(pattern: str, names: Collection[str]) -> bool:
    return pattern in names or any(map(_regex(pattern).match, names))


class Assignment:
    """A layer's own name wins, then the pattern with the most literal characters, then the last."""

    def __init__(self, multipliers: Multipliers) -> None:
        mapping = multipliers if isinstance(multipliers, Mapping) else {"*": multipliers}
        for pattern in mapping:
            if not isinstance(pattern, str):
                raise TypeError(f"a layer pattern must be a string, not {type(pattern).__name__}")
        self.choices = {pattern: Choice(multiplier) for pattern, multiplier in mapping.items()}
        ranked = sorted(self.choices, key=lambda pattern: len(_WILDCARD.sub("", pattern)))
        self._rules = tuple((_regex(pattern), self.choices[pattern]) for pattern in ranked[::-1])
        self._unmatched = Choice("exact")

    def keep(self, layers: Mapping[str, Choice]) -> None:
        """Gives `layers`, which have moved, the multipliers that they had."""
        self.choices = self.choices | dict(layers)

    def of(self, layer: str) -> Choice:
        if layer in self.choices:
            return self.choices[layer]
        for regex, choice in self._rules:
            if regex.match(layer):
                return choice
        return self._unmatched
