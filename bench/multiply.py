"""Times `anymul.multiply` on a GPU, as a share of the memory bandwidth on its data sheet.

    python bench/multiply.py --multipliers mul8u_2AC.bin

A case counts each byte of its operands and of its result once.
"""

import argparse
import functools

import numpy as np
import torch
from results import figure, markdown_table
from timing import GraphTimer

import anymul

SIDE = 1 << 14
CHECKED_ROWS = slice(None, None, 997)


def peak_bytes_per_second() -> float:
    gpu = torch.cuda.get_device_properties()
    return float(2e3 * gpu.memory_clock_rate * gpu.memory_bus_width / 8)


def operand(multiplier: anymul.Multiplier, bits: int, shape: tuple[int, ...]) -> torch.Tensor:
    if multiplier.format == "float":
        return torch.randn(shape, device="cuda")
    if multiplier.format == "unsigned" and bits <= 8:
        return torch.randint(0, 256, shape, dtype=torch.uint8, device="cuda")
    if multiplier.format == "unsigned":
        return torch.randint(0, 1 << bits, shape, dtype=torch.int32, device="cuda")
    dtype = torch.int8 if bits <= 8 else torch.int16
    return torch.randint(-128, 128, shape, dtype=dtype, device="cuda")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multipliers", nargs="+", default=[], help="besides the usual ones")
    arguments = parser.parse_args()
    if anymul.cuda_device_count() == 0:
        parser.error("this needs a GPU")

    random = np.random.default_rng(0).integers(0, 1 << 16, (256, 256))
    table = anymul.Multiplier.from_table(random).with_name("a random 8-bit table")
    whole = (SIDE, SIDE)
    names = ["exact", "trunc:bits=8,cut=6,signed", "mitchell:bits=16", "trunc:frac=8,cut=4"]
    cases = [(table, shape) for shape in (whole, (SIDE,), ())]
    cases += [(anymul.Multiplier(name), whole) for name in names + arguments.multipliers]

    timer, rows = GraphTimer(trials=15), []
    for multiplier, w_shape in cases:
        x = operand(multiplier, multiplier.x_bits, whole)
        w = operand(multiplier, multiplier.w_bits, w_shape)
        out = anymul.multiply(x, w, multiplier=multiplier)
        seconds = timer(functools.partial(anymul.multiply, x, w, multiplier=multiplier, out=out))
        sample = (tensor.expand(whole)[CHECKED_ROWS].cpu() for tensor in (x, w))
        if not anymul.multiply(*sample, multiplier=multiplier).equal(out[CHECKED_ROWS].cpu()):
            raise SystemExit(f"{multiplier.name}: the GPU's products differ from the CPU's")
        rate = (x.nbytes + w.nbytes + out.nbytes) / seconds
        rows.append(
            [
                multiplier.name,
                f"{x.dtype} to {out.dtype}".replace("torch.", ""),
                {2: "as x", 1: "one row", 0: "one number"}[w.ndim],
                figure(1e3 * seconds),
                figure(rate / 1e9),
                f"{rate / peak_bytes_per_second():.0%}",
            ]
        )
    print(f"2^28 products on {torch.cuda.get_device_name()}\n")
    print(markdown_table(["Multiplier", "Types", "w", "ms", "GB/s", "Of the bandwidth"], rows))


if __name__ == "__main__":
    main()
