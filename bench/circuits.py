"""Holds `anymul import` against what EvoApproxLib publishes, and times its 16-bit multipliers.

python bench/circuits.py errors EVOAPPROXLIB saved    # imports the 16-bit ones into `saved`
python bench/circuits.py costs EVOAPPROXLIB cells.lib # ranks the 8-bit ones
python bench/circuits.py speed saved                  # or with --device cpu --batch 1
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from results import figure, markdown_table

LOW_RANK = 20
COSTS = {"area_um2": "PDK45_AREA", "delay_ns": "PDK45_DELAY", "power_mw": "PDK45_PWR"}


def anymul(*arguments: object) -> str:
    command = [os.environ.get("ANYMUL_COMMAND", "anymul"), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def import_library(library: Path, bits: int, saved: Path, *flags: object) -> dict[str, Path]:
    """Returns each multiplier's source. The library has copies of them in several folders."""
    pattern = re.compile(rf"mul{bits}[su]_[0-9A-Z]+")
    sources = {path.stem: path for path in library.rglob("*.v") if pattern.fullmatch(path.stem)}
    with tempfile.TemporaryDirectory() as folder:
        for name, path in sources.items():
            if not (saved / f"{name}.anymul").exists():
                Path(folder, path.name).symlink_to(path.resolve())
        if any(Path(folder).iterdir()):
            anymul("import", folder, "-o", saved, *flags)
    return dict(sorted(sources.items()))


def header_of(path: Path) -> dict[str, Any]:
    header: dict[str, Any] = json.loads(path.read_bytes().split(b"\n", 2)[1])
    return header


def published(source: Path, key: str) -> str:
    found = re.search(rf"// {key} = (\S+)", source.read_text())
    if found is None:
        raise SystemExit(f"{source} does not give its {key}")
    return found[1]


def rounds_to(value: float, text: str) -> bool:
    digits, _, exponent = text.partition("e")
    unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return abs(value - float(text)) <= unit / 2


def errors(library: Path, saved: Path) -> None:
    rows = []
    for name, source in import_library(library, 16, saved).items():
        header = header_of(saved / f"{name}.anymul")
        row = [name, str(header.get("terms", f"{header.get('gates')} gates"))]
        for key in ("mae", "wce"):
            ours, theirs = header["errors"][key], published(source, key.upper())
            row += [f"{ours:.10g}", theirs + ("" if rounds_to(ours, theirs) else " differs")]
        rows.append(row)
    print(markdown_table(["Circuit", "Terms", "MAE", "published", "WCE", "published"], rows))


def ranks(values: list[float]) -> Any:
    """Equal values share their mean rank."""
    ordered = np.sort(values)
    return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")


def costs(library: Path, liberty: Path) -> None:
    with tempfile.TemporaryDirectory() as saved:
        sources = import_library(library, 8, Path(saved), "--liberty", liberty)
        headers = [header_of(Path(saved, f"{name}.anymul")) for name in sources]
    rows = []
    for key, theirs in COSTS.items():
        ours = ranks([header[key] for header in headers])
        known = ranks([float(published(source, theirs)) for source in sources.values()])
        rows.append([key, f"{np.corrcoef(ours, known)[0, 1]:.3f}"])
    print(markdown_table([f"Of {len(sources)} circuits", "Spearman"], rows))


def speed(saved: Path, *flags: str) -> None:
    groups: dict[str, list[float]] = {}
    rows = []
    paths = sorted(saved.glob("*.anymul"))
    timing = ["--trials", "3", "--no-ceilings", "--json", *flags]
    results = json.loads(anymul("bench", "r28", "-m", *paths, *timing))["results"]
    for path, result in zip(paths, results, strict=True):
        header = header_of(path)
        terms = header.get("terms")
        rate = result["products_per_second"] / 1e9
        size = f"{terms} terms" if terms else f"{header['gates']} gates"
        rows.append([path.stem, size, result["algorithm"], figure(rate)])
        kind = f"{header['format'] if header['format'] == 'float' else 'integer'} netlists"
        if terms:
            kind = f"{'at most' if terms <= LOW_RANK else 'over'} {LOW_RANK} terms"
        groups.setdefault(kind, []).append(rate)
    print(markdown_table(["Circuit", "Size", "Solver", "G/s"], rows))
    means = [
        [kind, str(len(rates)), *(figure(of(rates)) for of in (geometric_mean, median, min))]
        for kind, rates in groups.items()
    ]
    print(markdown_table(["Circuits", "Count", "Geometric mean, G/s", "Median", "Least"], means))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["errors", "costs", "speed"])
    parser.add_argument("paths", type=Path, nargs="+")
    arguments, flags = parser.parse_known_args()
    if len(arguments.paths) != (1 if arguments.part == "speed" else 2):
        parser.error("speed takes one path, and the other parts two")
    if arguments.part == "speed":
        speed(arguments.paths[0], *flags)
    elif flags:
        parser.error("only speed passes options on")
    else:
        (errors if arguments.part == "errors" else costs)(*arguments.paths)


if __name__ == "__main__":
    main()
