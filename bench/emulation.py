"""Measures emulation with `anymul bench`, and writes its table and a chart of speed against terms.

python bench/emulation.py results.json --tables FOLDER --run gpu      # or cpu, or single rows
python bench/emulation.py results.json --tables FOLDER --run accumulators   # or cpu-accumulators
python bench/emulation.py results.json --run builtins                 # or cpu-builtins
python bench/emulation.py results.json --tables FOLDER --run hard     # or cpu-hard
python bench/emulation.py results.json --run builtins hard --only mitchell signmag
python bench/emulation.py results.json --chart terms.svg              # from the file alone
"""

import argparse
import json
import os
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from builtin_rates import builtin_multipliers, builtin_table
from results import Row, Sections, figure, load, markdown_table, store

TABLES = "TABLES"  # Stands for the folder in each command.
NO_TERMS = 512  # Where the chart puts tables without terms: past any 8-bit table's rank.


@dataclass(frozen=True)
class Measurement:
    title: str
    arguments: str
    target: float | None = None  # T products/s on a GPU; on the CPU or beside a row, a ratio
    peer: float | None = None  # T products/s of another emulator, on an H100
    beside: str | None = None  # the row that this one is a variation of
    environment: dict[str, str] = field(default_factory=dict)


# The other emulators' GEMM kernels alone, on the shape of r28: pytorch-sbs and ApproxTorch.
SBS_8, SBS_24, APPROX_TORCH, APPROX_TORCH_UNIFORM = 0.235, 0.186, 2.54, 2.04
TRUNC = "-m trunc:frac=8,cut=4"
RANDOM = "-m random --codes uniform"
LMUL = "-m lmul:frac=4,carry"


def formats(x: str, w: str) -> str:
    return f"--x-format {x} --w-format {w}"


# A language model's layer, on a prompt and on one token.
PROMPT = "gemm:2048x4096x4096 --dtype bfloat16"
TOKEN = "gemm:1x14336x4096 --dtype bfloat16"

GPU = {
    "trunc8": Measurement("`trunc:frac=8,cut=4`", f"resnet {TRUNC}", 48, SBS_8),
    "trunc8-nchw": Measurement("… in NCHW", f"resnet {TRUNC} --layout nchw", beside="trunc8"),
    "trunc8-r28": Measurement("… on `r28`", f"r28 {TRUNC}", 25, SBS_8),
    "trunc8-batch": Measurement("… at batch 320", f"r28 {TRUNC} --batch 320", beside="trunc8-r28"),
    "trunc8-point": Measurement("… on `point` in NCHW", f"point {TRUNC} --layout nchw", 15, SBS_8),
    "trunc24": Measurement(
        "`trunc:frac=24,cut=12`", "resnet -m trunc:frac=24,cut=12", 0.75, SBS_24
    ),
    "tables": Measurement("the tables", "resnet -m TABLES", 30, APPROX_TORCH),
    "tables-nchw": Measurement("… in NCHW", "resnet -m TABLES --layout nchw", beside="tables"),
    "tables-r28": Measurement("… on `r28`", "r28 -m TABLES", 12, APPROX_TORCH),
    "tables-batch": Measurement("… at batch 320", "r28 -m TABLES --batch 320", beside="tables-r28"),
    "tables-point": Measurement("… on `point`", "point -m TABLES", 15, APPROX_TORCH),
    "tables-gemm": Measurement("… on a 4096³ GEMM", "gemm:4096 -m TABLES", 35, APPROX_TORCH),
    "tables-mma": Measurement(
        "… without the Hopper tier", "resnet -m TABLES --exclude hopper", 18, APPROX_TORCH
    ),
    "random": Measurement("a random table", f"resnet {RANDOM}", 4, APPROX_TORCH_UNIFORM),
    "random12": Measurement("a random 12-bit table", "r28 -m random12"),
    "drum16": Measurement("`drum:bits=16,keep=6`", "r28 -m drum:bits=16,keep=6"),
    "token": Measurement(
        "1 x 4096 x 14336, `uint8` under `mul8u_GS2`, from codes alone",
        f"{TOKEN} {formats('uint8', 'uint8')} -m TABLES/mul8u_GS2.bin --weights raw",
        1,
    ),
    "e4m3": Measurement(
        "2048 x 4096 x 4096, `e4m3`, exact", f"{PROMPT} {formats('e4m3', 'e4m3')}", 220
    ),
    "mxfp": Measurement(
        "… `mxfp8` by `mxfp4`, `lmul:frac=4,carry`",
        f"{PROMPT} {formats('mxfp8', 'mxfp4')} {LMUL}",
        60,
    ),
    "nvfp4": Measurement(
        "… `nvfp4`, `trunc:frac=2,cut=1`",
        f"{PROMPT} {formats('nvfp4', 'nvfp4')} -m trunc:frac=2,cut=1",
        60,
    ),
    "ports": Measurement(
        "… a random table with `e4m3` ports",
        f"{PROMPT} {formats('e4m3', 'e4m3')} -m random-e4m3",
        3,
    ),
    "int4": Measurement(
        "… `int8` by `int4:group=128`, exact", f"{PROMPT} {formats('int8', 'int4:group=128')}"
    ),
}
CPU = {
    "cpu-trunc8": Measurement("`trunc:frac=8,cut=4`", f"resnet {TRUNC} --threads 1"),
    "cpu-tables": Measurement("the tables", "resnet -m TABLES --threads 1", 6),
    "cpu-two": Measurement("… on two threads", "resnet -m TABLES --threads 2", beside="cpu-tables"),
    "cpu-avx2": Measurement(
        "… with AVX2 alone", "resnet -m TABLES --threads 1", 1, environment={"ANYMUL_SIMD": "avx2"}
    ),
    "cpu-random": Measurement("a random table", f"resnet {RANDOM} --threads 1", 2.5),
    "cpu-random12": Measurement("a random 12-bit table", "r28 -m random12 --threads 1"),
    "cpu-drum16": Measurement("`drum:bits=16,keep=6`", "r28 -m drum:bits=16,keep=6 --threads 1"),
    "cpu-trunc2": Measurement(
        "a 1024³ GEMM, `trunc:frac=2,cut=1`, 2 terms", "gemm:1024 -m trunc:frac=2,cut=1 --threads 1"
    ),
    "cpu-mxfp": Measurement(
        "… `mxfp8` by `mxfp4`, `lmul:frac=4,carry`, 2 terms",
        f"gemm:1024 {formats('mxfp8', 'mxfp4')} {LMUL} --threads 1",
        beside="cpu-trunc2",
    ),
}

# Arithmetic and values that the common solvers do not suit.
LARGE = "gemm:2048x4096x4096"
APPROX_TRAIN = 0.91
GPU_HARD = {
    "hard-mitchell": Measurement(
        "`mitchell:frac=8`", f"{LARGE} -m mitchell:frac=8", 9, APPROX_TRAIN
    ),
    "hard-lmul": Measurement("`lmul:frac=11,carry`", f"{LARGE} -m lmul:frac=11,carry", 9),
    "hard-float-table": Measurement(
        "a random float table of 8 bits", f"{LARGE} -m random-frac8", 4, APPROX_TRAIN
    ),
    "hard-int16": Measurement("exact int16", f"{LARGE} --dtype int16 --weights prepared", 25),
    "hard-trunc16": Measurement("`trunc:bits=16,cut=12`", f"{LARGE} -m trunc:bits=16,cut=12", 15),
    "hard-trunc24": Measurement(
        "`trunc:frac=24,cut=12` on the 3x3 layers", "resnet -m trunc:frac=24,cut=12", 2
    ),
    "hard-softmax-baseline": Measurement("`trunc:frac=8,cut=4`", f"{LARGE} {TRUNC}"),
    "hard-softmax": Measurement(
        "… on x = softmax(20 * normal)",
        f"{LARGE} {TRUNC} --floats softmax",
        0.67,
        beside="hard-softmax-baseline",
    ),
    "hard-huge": Measurement(
        "… on x = 2^70 * normal, where every sum is repaired",
        f"{LARGE} {TRUNC} --floats huge",
        beside="hard-softmax-baseline",
    ),
    "hard-mma": Measurement(
        "the tables on the 3x3 layers, without the Hopper tier",
        "resnet -m TABLES --exclude hopper",
        38,
    ),
}


def share_of_fp32(multiplier: str, target: float) -> Measurement:
    arguments = f"r28 -m {multiplier} --threads 1"
    return Measurement(f"… `{multiplier}`", arguments, target, beside="cpu-hard-fp32")


CPU_HARD = {
    "cpu-hard-fp32": Measurement("`r28`, exact fp32", "r28 --threads 1"),
    "cpu-hard-mitchell": share_of_fp32("mitchell:frac=8", 0.25),
    "cpu-hard-lmul": share_of_fp32("lmul:frac=8,carry", 0.25),
    "cpu-hard-trunc16": share_of_fp32("trunc:bits=16,cut=12", 0.1),
    "cpu-hard-mitchell16": share_of_fp32("mitchell:bits=16", 0.04),
}
BUILTINS = {"builtins": f"{LARGE} -d cuda", "cpu-builtins": "r28 --batch 1 --threads 1 -d cpu"}


@dataclass(frozen=True)
class Datapath:
    title: str
    arguments: str
    target: float | None = None  # T products/s on an H100
    peer: float | None = None


E4M3 = f"--dtype bfloat16 {formats('e4m3', 'e4m3')}"
INT8 = f"--dtype bfloat16 {formats('int8', 'int8')}"
TIMES_THE_REFERENCE = 8
DATAPATHS = {
    "block": Datapath(
        "`e4m3`, `block:size=32,align=12,keep=12`",
        f"{E4M3} --accumulator block:size=32,align=12,keep=12",
        2.5,
        0.245,
    ),
    "h100": Datapath("`e4m3`, `h100`", f"{E4M3} --accumulator h100", 200, 0.245),
    "e6m9": Datapath("`e4m3`, sums in `e6m9`", f"{E4M3} --accumulator e6m9", 4, 0.60),
    "mitchell": Datapath(
        "fp16 by `e2m1:group=128`, `mitchell:frac=11`, sums in `fp16`",
        "--dtype float16 --w-format e2m1:group=128 -m mitchell:frac=11 --accumulator fp16",
        10,
        1.57,
    ),
    "saturate": Datapath(
        "`int8`, `saturate:bits=16`", f"{INT8} --accumulator saturate:bits=16", 8, 1.08
    ),
    "table": Datapath(
        "`mul8u_GS2`, `saturate:bits=20`",
        f"--dtype bfloat16 {formats('uint8', 'uint8')} -m TABLES/mul8u_GS2.bin "
        "--accumulator saturate:bits=20",
        3,
    ),
    "signed-table": Datapath(
        "`mul8s_1L2H`, `saturate:bits=16`",
        f"{INT8} -m TABLES/mul8s_1L2H.bin --accumulator saturate:bits=16",
    ),
    "lmul": Datapath(
        "`e4m3`, `lmul:frac=4,carry`, sums in `e6m9`", f"{E4M3} {LMUL} --accumulator e6m9"
    ),
    "loa": Datapath("`int8`, `loa:low=6`", f"{INT8} --accumulator loa:low=6"),
    "stochastic": Datapath(
        "`e4m3`, `fp16:round=stochastic`", f"{E4M3} --accumulator fp16:round=stochastic"
    ),
}
GPU_SUMS = {
    f"sums-{name}": Measurement(
        path.title, f"gemm:2048x4096x4096 {path.arguments}", path.target, path.peer
    )
    for name, path in DATAPATHS.items()
}


def against_the_reference(name: str, path: Datapath) -> dict[str, Measurement]:
    arguments = f"gemm:128x256x1024 {path.arguments} --threads 1"
    reference = f"cpu-sums-{name}-reference"
    return {
        f"cpu-sums-{name}": Measurement(
            path.title, arguments, TIMES_THE_REFERENCE, beside=reference
        ),
        reference: Measurement("… by the reference solver", f"{arguments} --algorithm reference"),
    }


CPU_SUMS = {
    row: measurement
    for name, path in DATAPATHS.items()
    if path.target
    for row, measurement in against_the_reference(name, path).items()
}
GROUPS = {
    "gpu": GPU,
    "cpu": CPU,
    "hard": GPU_HARD,
    "cpu-hard": CPU_HARD,
    "accumulators": GPU_SUMS,
    "cpu-accumulators": CPU_SUMS,
}
ON_GPU = GPU | GPU_HARD | GPU_SUMS
ALL = ON_GPU | CPU | CPU_HARD | CPU_SUMS
KEPT = ("workload", "multiplier", "terms", "algorithm", "workspace_bytes", "products_per_second")
KEPT_OF_BUILTINS = (*KEPT, "dtype", "seconds", "estimated_seconds")
CEILINGS = ("product_limit", "gather_rate")


def run_bench(
    name: str, words: list[str], options: argparse.Namespace, environment: dict[str, str]
) -> dict[str, Any]:
    timing = ["--trials", str(options.trials), "--seconds", str(options.seconds)]
    done = subprocess.run(
        [options.command, "bench", *words, *timing, "--json"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        raise SystemExit(f"{name} failed:\n{done.stderr}")
    report: dict[str, Any] = json.loads(done.stdout)
    if skipped := [row["skipped"] for row in report["results"] if row["skipped"]]:
        raise SystemExit(f"{name} is incomplete: {skipped[0]}")
    return report


def measure(name: str, options: argparse.Namespace) -> None:
    measurement = ALL[name]
    words = [*measurement.arguments.split(), "-d", "cuda" if name in ON_GPU else "cpu"]
    if name in CPU | CPU_HARD:
        words += ["--batch", str(options.cpu_batch)]
    if name in GPU_HARD | CPU_HARD:
        words += ["--no-ceilings"]
    if TABLES in measurement.arguments and options.tables is None:
        raise SystemExit(f"{name} needs --tables")
    arguments = [word.replace(TABLES, str(options.tables)) for word in words]
    report = run_bench(name, arguments, options, measurement.environment)
    rows = [{key: row.get(key) for key in KEPT + CEILINGS} for row in report["results"]]
    settings = [f"{key}={value}" for key, value in measurement.environment.items()]
    command = " ".join([*settings, "anymul bench", *words])
    store(options.file, name, {"device": report["device"], "command": command, "rows": rows})


def measure_builtins(name: str, multipliers: list[str], options: argparse.Namespace) -> None:
    words = [*BUILTINS[name].split(), "--no-ceilings"]
    report = run_bench(name, [*words, "-m", *multipliers], options, {})
    rows = [{key: row[key] for key in KEPT_OF_BUILTINS} for row in report["results"]]
    command = " ".join(["anymul bench", *words, "-m MULTIPLIER"])
    store(options.file, name, {"device": report["device"], "command": command, "rows": rows})


def measure_chosen(options: argparse.Namespace) -> None:
    def is_chosen(text: str) -> bool:
        return not options.only or any(part in text for part in options.only)

    names = [name for word in options.run for name in GROUPS.get(word, [word])]
    rows = {name for name in names if name in ALL and is_chosen(f"{name} {ALL[name].arguments}")}
    if options.only:  # A ratio needs both of its rows from one run.
        rows |= {beside for name in rows if (beside := ALL[name].beside)}
    multipliers = [text for text in builtin_multipliers() if is_chosen(text)]
    tables = [name for name in BUILTINS if name in names and multipliers]
    if options.only and not rows and not tables:
        raise SystemExit("--only matches nothing that --run names")
    for name in filter(rows.__contains__, ALL):
        measure(name, options)
    for name in tables:
        measure_builtins(name, multipliers, options)


def mean_of(rows: list[Row], key: str) -> float | None:
    """Over the rows that have it: a table of no terms has no limit."""
    values = [row[key] for row in rows if row[key]]
    return geometric_mean(values) if values else None


def by_multiplier(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["multiplier"]].append(row)
    return groups


def rate_of(rows: list[Row]) -> float:
    return geometric_mean([row["products_per_second"] for row in rows])


def unit_of(name: str) -> tuple[float, str]:
    return (1e9, "G") if name.startswith("cpu-") else (1e12, "T")


def cells(sections: Sections, name: str) -> dict[str, str]:
    measurement, rows = ALL[name], sections[name]["rows"]
    unit, symbol = unit_of(name)
    rate = rate_of(rows)
    rates = [rate_of(group) for group in by_multiplier(rows).values()]
    speed = figure(rate / unit)
    if measurement.beside is not None and measurement.beside in sections:
        speed += f" ({rate / rate_of(sections[measurement.beside]['rows']):#.3g}x)"

    line = {"work": measurement.title, f"{symbol} products/s": speed}
    if name in GPU or name in CPU:
        line["slowest"] = figure(min(rates) / unit) if len(rates) > 1 else ""
    if name in GPU_HARD | CPU_HARD:
        line["solver"] = " / ".join(sorted({row["algorithm"] for row in rows}))
    if name in GPU_SUMS | GPU_HARD:
        line["best peer, in another run"] = f"{measurement.peer or ''}"
    elif name in GPU:
        limit = mean_of(rows, "product_limit")
        line["limit for its terms"] = figure(limit / unit) if limit else ""
        line["peer's kernel on r28, in another run"] = f"{measurement.peer or ''}"
    elif name in CPU:
        gather = mean_of(rows, "gather_rate")
        line["times the gather loop"] = figure(rate / gather) if gather else ""
        line["its slowest"] = figure(min(rates) / gather) if gather and len(rates) > 1 else ""
    line["target"] = f"{measurement.target or ''}"
    line["workspace MB"] = f"{max(row['workspace_bytes'] for row in rows) / 2**20:.0f}"
    return line | {"command": f"`{sections[name]['command']}`"}


def table(sections: Sections, measurements: dict[str, Measurement]) -> str:
    present = [name for name in measurements if name in sections]
    if not present:
        return ""
    lines = [cells(sections, name) for name in present]
    devices = ", ".join(sorted({sections[name]["device"] for name in present}))
    body = markdown_table(list(lines[0]), (list(line.values()) for line in lines))
    return f"{devices}:\n\n{body}\n"


def draw_chart(sections: Sections, path: Path) -> None:
    from matplotlib.figure import Figure

    if "tables" not in sections:
        raise SystemExit("the chart needs the row 'tables'")
    points = defaultdict(list)
    for rows in by_multiplier(sections["tables"]["rows"]).values():
        solvers = sorted({row["algorithm"] for row in rows})
        points[" / ".join(solvers)].append((rows[0]["terms"] or NO_TERMS, rate_of(rows) / 1e12))
    lifted = [row for row in sections["tables"]["rows"] if row["terms"] and row["product_limit"]]
    ceiling = lifted[0]["product_limit"] * lifted[0]["terms"] / 1e12

    chart = Figure(figsize=(7, 4.2), layout="constrained")
    axes = chart.subplots()
    axes.plot([1, 256], [ceiling, ceiling / 256], color="0.4", label="int8 tensor cores ÷ terms")
    axes.axhline(
        APPROX_TORCH, color="0.4", linestyle=":", label="ApproxTorch's kernel on r28, H100"
    )
    for solver, group in sorted(points.items()):
        terms, rates = zip(*group, strict=True)
        axes.scatter(terms, rates, s=22, alpha=0.8, label=solver, zorder=3)
    axes.set(xscale="log", yscale="log", xlabel="terms", ylabel="T products/s")
    axes.set_title(f"8-bit tables on layers r56 to r7, {sections['tables']['device']}")
    ticks = [2**power for power in range(9)]
    axes.set_xticks([*ticks, NO_TERMS], [*map(str, ticks), "none"])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    chart.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the JSON file of results")
    parser.add_argument("--run", nargs="+", default=[], choices=[*GROUPS, *BUILTINS, *ALL])
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help="runs the rows whose name or command holds one"
    )
    parser.add_argument("--tables", type=Path, help="a folder of 8-bit tables")
    parser.add_argument("--command", default="anymul", help="the path of the anymul command")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="for one result's trials, at most")
    parser.add_argument("--cpu-batch", type=int, default=32)
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to draw")
    options = parser.parse_args()

    measure_chosen(options)
    sections = load(options.file)
    print("".join(table(sections, group) for group in GROUPS.values()), end="")
    for name in BUILTINS:
        if name in sections:
            print(builtin_table(sections[name], *unit_of(name)), end="")
    if options.chart:
        draw_chart(sections, options.chart)


if __name__ == "__main__":
    main()
