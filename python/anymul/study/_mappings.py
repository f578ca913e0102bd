"""mappings.json and datapaths.json, and the copies of circuits that they name."""

from __future__ import annotations

import functools
import json
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from anymul import Accumulator, Multiplier
from anymul.study._points import Point

_MAPPINGS = "mappings.json"
_DATAPATHS = "datapaths.json"
_COPIES = "multipliers"
_LONGEST_STEM = 60


def _text_of(unit: Multiplier | Accumulator, folder: Path) -> str:
    """A built-in's string, or the path of a copy, which outlasts changes to the circuit's file."""
    name = unit.name
    with suppress(OSError, ValueError):
        if not Path(name.partition(":")[0]).exists() and type(unit)(name) == unit:
            return name
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII)[:_LONGEST_STEM]
    suffix = "anymul" if isinstance(unit, Multiplier) else "adder"
    path = folder / _COPIES / f"{stem}-{unit.fingerprint[:12]}.{suffix}"
    path.parent.mkdir(exist_ok=True)
    unit.save(path)
    # From the working directory, where `convert` takes the mapping just as the file has it.
    return os.path.relpath(path)


def mapping_files(groups: dict[str, list[Point]], folder: Path) -> dict[str, str]:
    """The content of each file. It also saves the copies."""
    text_of = functools.cache(lambda unit: _text_of(unit, folder))
    uses = Counter(point.name for points in groups.values() for point in points)
    datapaths = {}
    for kind, points in groups.items():
        for point in points:
            is_taken = kind == "single" and uses[point.name] > 1  # Such as a table named "float".
            datapaths[f"{point.name} (single)" if is_taken else point.name] = point.datapath
    # Multipliers alone would give other scores than those of a point with formats or accumulators.
    mappings = {
        name: datapath["multiplier"]
        for name, datapath in datapaths.items()
        if sum(map(bool, datapath.values())) == 1
    }
    contents = {_MAPPINGS: mappings, _DATAPATHS: datapaths}
    return {file: json.dumps(each, indent=2, default=text_of) for file, each in contents.items()}


def _reader(kind: Callable[[Any], Any], folder: str | os.PathLike[str]) -> Callable[[Any], Any]:
    """Turns the texts of one mapping by layer into circuits."""

    @functools.cache
    def load(text: str) -> Any:
        path = Path(text)
        return kind(Path(folder, _COPIES, path.name) if path.parent.name == _COPIES else text)

    return lambda texts: texts and {layer: text and load(text) for layer, text in texts.items()}


def read_mappings(folder: str | os.PathLike[str]) -> dict[str, dict[str, Multiplier]]:
    """By name, the mapping of each point that a study wrote to `folder`, wherever that is now.

    Points with formats or accumulators are only in `read_datapaths`.
    """
    read, mappings = _reader(Multiplier, folder), json.loads(Path(folder, _MAPPINGS).read_text())
    return {name: read(mapping) for name, mapping in mappings.items()}


def read_datapaths(folder: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """By name, each point that a study wrote to `folder`, as keywords for `convert`."""
    readers = {
        "multiplier": _reader(Multiplier, folder),
        "accumulator": _reader(Accumulator, folder),
    }
    return {
        name: datapath | {key: read(datapath[key]) for key, read in readers.items()}
        for name, datapath in json.loads(Path(folder, _DATAPATHS).read_text()).items()
    }
