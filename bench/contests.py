"""anymul and PyTorch on the same tensors. Each section yields one row per piece of work."""

import csv
import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from results import Row
from timing import Call, GraphTimer, HostTimer
from torch import Tensor

import anymul

TUNING_SECONDS = 0.1
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


@dataclass(frozen=True)
class Arithmetic:
    dtype: torch.dtype
    agreement: float  # the largest relative distance between two right results
    precision: str = "strict"

    def set_for_peer(self) -> None:
        torch.backends.cudnn.allow_tf32 = self.precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"


ARITHMETIC = {
    "fp64": Arithmetic(torch.float64, 1e-13),
    "fp32": Arithmetic(torch.float32, 3e-5),
    "tf32": Arithmetic(torch.float32, 3e-3, "tf32"),
    "fp16": Arithmetic(torch.float16, 5e-3),
    "bf16": Arithmetic(torch.bfloat16, 2e-2),
    "int8": Arithmetic(torch.int8, 0),
}


@dataclass(frozen=True)
class Layer:
    x: tuple[int, ...]
    w: tuple[int, ...]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)

    @staticmethod
    def square(n: int, c: int, size: int, k: int, r: int, stride: int, pad: int) -> "Layer":
        return Layer((n, c, size, size), (k, c, r, r), (stride, stride), (pad, pad))

    def __str__(self) -> str:
        x, w = ("x".join(map(str, shape)) for shape in (self.x, self.w))
        return f"{x} * {w} /{self.stride[0]} +{self.padding[0]}"


LAYERS = {
    "wide": Layer.square(32, 64, 226, 64, 3, 1, 0),
    "r56": Layer.square(32, 64, 56, 64, 3, 1, 1),
    "r28": Layer.square(32, 128, 28, 128, 3, 1, 1),
    "r14": Layer.square(32, 256, 14, 256, 3, 1, 1),
    "r7": Layer.square(32, 512, 7, 512, 3, 1, 1),
    "v56": Layer.square(32, 256, 56, 256, 3, 1, 1),
    "stem": Layer.square(32, 3, 224, 64, 7, 2, 3),
    "point": Layer.square(32, 256, 56, 64, 1, 1, 0),
    "small": Layer.square(4, 3, 28, 2, 5, 1, 2),
}


def read_layers(path: Path) -> list[Layer]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [{key: int(value) for key, value in row.items()} for row in csv.DictReader(file)]
    return [
        Layer(
            (row["n"], row["c"], row["h"], row["w"]),
            (row["k"], row["c"], row["r"], row["s"]),
            (row["stride_h"], row["stride_w"]),
            (row["pad_h"], row["pad_w"]),
        )
        for row in rows
    ]


def distance(result: Tensor, expected: Tensor) -> float:
    expected = expected.double()
    return float((result.double() - expected).norm() / expected.norm())


class Contests:
    def __init__(self, options: Namespace, device: str) -> None:
        self.options = options
        self.device = device
        self.time = (GraphTimer if device == "cuda" else HostTimer)(options.trials)
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True

    def random(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if dtype == torch.int8:
            return torch.randint(-128, 128, shape, dtype=dtype, device=self.device)
        return torch.randn(shape, dtype=dtype, device=self.device)

    def race(self, ours: Callable[..., Any], peer: Call, expected: Tensor, kind: str) -> Row:
        """`ours` takes `out`, which is poisoned first and compared after the timing."""
        out = torch.full_like(expected, math.nan if expected.is_floating_point() else -1)
        row: Row = {"peer_seconds": self.time(peer), "seconds": self.time(partial(ours, out=out))}
        row["distance"] = distance(out, expected)
        row["agrees"] = row["distance"] <= ARITHMETIC[kind].agreement
        return row

    def convolve(
        self, name: str, layer: Layer, kind: str, algorithm: str | None = None, brief: bool = False
    ) -> Row:
        """Each side counts with its better layout. `brief` adds tuning in place of the errors."""
        arithmetic = ARITHMETIC[kind]
        arithmetic.set_for_peer()
        x, w = (self.random(shape, arithmetic.dtype) for shape in (layer.x, layer.w))
        window: dict[str, Any] = {"stride": layer.stride, "padding": layer.padding}
        settings: dict[str, Any] = window | {
            "precision": arithmetic.precision,
            "algorithm": algorithm,
        }
        if not brief:
            with torch.backends.cudnn.flags(enabled=True, benchmark=False):
                truth = torch.conv2d(x[:2].double(), w.double(), **window)

        runs = {}
        for layout in self.options.layouts:
            x, w = (tensor.contiguous(memory_format=LAYOUTS[layout]) for tensor in (x, w))
            peer = partial(torch.conv2d, x, w, **window)
            ours = partial(anymul.conv2d, x, w, **settings)
            out = peer()
            run = runs[layout] = self.race(ours, peer, out, kind)
            choice = anymul.algorithms(anymul.conv2d, x, w, **settings)[0]
            run |= {"algorithm": choice.name, "workspace_bytes": choice.workspace_bytes}
            if brief:
                anymul.tune(anymul.conv2d, x, w, **settings, out=out, seconds=TUNING_SECONDS)
                run["tuned_seconds"] = self.time(partial(ours, out=out))
            else:
                run["peer_error"] = distance(out[:2], truth)
                run["error"] = distance(ours(out=out)[:2], truth)
                prepared = partial(anymul.conv2d, x, anymul.prepare(w), **settings, out=out)
                run["prepared_seconds"] = self.time(prepared)
                if kind == "fp32" and self.device == "cuda":  # PyTorch's default is not fp32.
                    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
                        run["peer_tf32_seconds"] = self.time(peer)

        def fastest(key: str) -> Row:
            return min(runs.values(), key=lambda run: run[key])

        row = {"work": name, "kind": kind} | fastest("seconds")
        row |= {key: fastest(key)[key] for key in row if key.endswith("_seconds")}
        row["agrees"] = all(run["agrees"] for run in runs.values())
        row["layouts"] = {key: [run["seconds"], run["peer_seconds"]] for key, run in runs.items()}
        if not brief:
            row["peer_error"] = fastest("peer_seconds")["peer_error"]
        return row

    def multiply(
        self, m: int, n: int, k: int, kind: str, wide: bool = False, by_columns: bool = False
    ) -> Row:
        arithmetic = ARITHMETIC[kind]
        arithmetic.set_for_peer()
        x, w = self.random((m, k), arithmetic.dtype), self.random((k, n), arithmetic.dtype)
        if by_columns or kind == "int8":  # In int8, cuBLAS is fast only with column-major weights.
            w = w.T.contiguous().T
        peer: Callable[[], Tensor] = partial(torch.mm, x, w)
        if wide:
            peer = partial(torch.mm, x, w, out_dtype=torch.float32)
        if kind == "int8":
            peer = partial(torch._int_mm, x, w)
        ours = partial(anymul.matmul, x, w, precision=arithmetic.precision)
        work = f"{m}x{n}x{k}" + ", fp32 out" * wide + ", column-major w" * by_columns
        return {"work": work, "kind": kind} | self.race(ours, peer, peer(), kind)

    def layers(self, names: str, kind: str, algorithm: str | None = None) -> Iterator[Row]:
        for name in names.split():
            yield self.convolve(name, LAYERS[name], kind, algorithm)

    def gemm(self) -> Iterator[Row]:
        yield self.multiply(4736, 112, 112, "fp16", wide=True)
        yield self.multiply(4736, 112, 112, "fp16", wide=True, by_columns=True)
        yield self.multiply(473600, 112, 112, "fp16", wide=True)
        for kind in ARITHMETIC:
            yield self.multiply(4096, 4096, 4096, kind)
        yield self.multiply(8192, 8192, 8192, "fp16")

    def project(self) -> Iterator[Row]:
        """The peer only adds, which is the least that one pass can do."""
        x, y, total = (self.random((2**28,), torch.float32) for _ in range(3))
        peer = partial(torch.add, x, y, out=total)
        expected = 2 * x + 3 * y
        for activation, work in [(None, "2x + 3y"), ("sigmoid", "sigmoid(2x + 3y)")]:
            ours = partial(anymul.project, x, y, 2, 3, activation=activation)
            row = self.race(ours, peer, expected.sigmoid() if activation else expected, "fp32")
            yield {"work": work, "kind": "fp32"} | row

    def shapes(self) -> Iterator[Row]:
        if self.options.shapes is None:
            raise SystemExit("the section 'shapes' needs --shapes")
        for layer in read_layers(self.options.shapes)[:: self.options.every]:
            yield self.convolve(str(layer), layer, self.options.shapes_kind, brief=True)


ALL_LAYERS = " ".join(LAYERS)

GPU_SECTIONS: dict[str, Callable[[Contests], Iterator[Row]]] = {
    "fp64": lambda contests: contests.layers(ALL_LAYERS, "fp64"),
    "fp32": lambda contests: contests.layers(ALL_LAYERS, "fp32"),
    "tf32": lambda contests: contests.layers(ALL_LAYERS, "tf32"),
    "fp16": lambda contests: contests.layers(ALL_LAYERS, "fp16"),
    "winograd": lambda contests: contests.layers("wide v56", "fp32", "winograd"),
    "gemm": Contests.gemm,
    "project": Contests.project,
    "shapes": Contests.shapes,
}
CPU_SECTIONS: dict[str, Callable[[Contests], Iterator[Row]]] = {
    "cpu-fp32": lambda contests: contests.layers("r56 r28 r14 r7", "fp32"),
    "cpu-winograd": lambda contests: contests.layers("r56 r28 r14", "fp32", "winograd"),
}
