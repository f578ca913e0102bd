"""Groups of layers that make one choice together."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from anymul.torch._assignment import ByLayer

_BLOCK_NUMBER = re.compile(r"(?<![^.])\d+(?=\.)")


def across_blocks(layers: Iterable[str]) -> list[str]:
    """Patterns that tie each layer to its namesakes in the other numbered blocks."""
    patterns = Counter(_BLOCK_NUMBER.sub("*", layer) for layer in layers)
    return [pattern for pattern, count in patterns.items() if count > 1]


def tied(layers: Iterable[str], patterns: list[str]) -> dict[str, list[str]]:
    """The layers of each pattern, by `convert`'s rules. Any other layer is its own group."""
    rules: ByLayer[str | None] = ByLayer({pattern: pattern for pattern in patterns}, str, None)
    groups: dict[str, list[str]] = {}
    for layer in layers:
        groups.setdefault(rules.of(layer) or layer, []).append(layer)
    for pattern in patterns:
        if pattern not in groups:
            raise ValueError(
                f"the pattern {pattern!r} ties no layer: it matches none, or longer patterns take "
                f"them all. The layers have names such as {next(iter(groups.values()))[0]!r}"
            )
    return groups
