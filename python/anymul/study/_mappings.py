"""mappings.json, and the copies of tables that it names."""

from __future__ import annotations

import functools
import json
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from anymul import Multiplier
from anymul.study._points import Point

FILE_NAME = "mappings.json"
_COPIES = "multipliers"
_LONGEST_STEM = 60


def _text_of(multiplier: Multiplier, folder: Path) -> str:
    """A built-in's string, or the path of a copy, which outlasts changes to the table's file."""
    name = multiplier.name
    with suppress(OSError, ValueError):
        if not Path(name.partition(":")[0]).exists() and Multiplier(name) == multiplier:
            return name
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII)[:_LONGEST_STEM]
    path = folder / _COPIES / f"{stem}-{multiplier.fingerprint[:12]}.anymul"
    path.parent.mkdir(exist_ok=True)
    multiplier.save(path)
    # From the working directory, where `convert` takes the mapping just as the file has it.
    return os.path.relpath(path)


def mappings_json(groups: dict[str, list[Point]], folder: Path) -> str:
    """Also saves the copies."""
    text_of = functools.cache(lambda multiplier: _text_of(multiplier, folder))
    uses = Counter(point.name for points in groups.values() for point in points)
    mappings = {}
    for kind, points in groups.items():
        for point in points:
            is_taken = kind == "single" and uses[point.name] > 1  # Such as a table named "float".
            name = f"{point.name} (single)" if is_taken else point.name
            mappings[name] = {layer: text_of(m) for layer, m in point.mapping.items()}
    return json.dumps(mappings, indent=2)


def read_mappings(folder: str | os.PathLike[str]) -> dict[str, dict[str, Multiplier]]:
    """By name, the mapping of each point that a study wrote to `folder`, wherever that is now."""

    @functools.cache
    def load(text: str) -> Multiplier:
        path = Path(text)
        return Multiplier(Path(folder, _COPIES, path.name) if path.parent.name == _COPIES else text)

    mappings = json.loads(Path(folder, FILE_NAME).read_text())
    return {
        name: {layer: load(text) for layer, text in mapping.items()}
        for name, mapping in mappings.items()
    }
