"""Blends, blurs, sharpens and compresses an image under each of several multipliers.

    python examples/image_processing.py photo.jpg --multipliers mitchell:bits=8 mul8u_2AC.bin

Needs scikit-image and matplotlib. PSNR and SSIM compare each result with that of exact products of
the same operands, so they measure the multiplier and not the rounding to its width.
"""

import argparse
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import skimage
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

import anymul

Array: TypeAlias = NDArray[Any]
Product: TypeAlias = Callable[[Array, float, Array, float], Array]
"""x * w, from x, a bound on |x|, w and a bound on |w|. The bounds are powers of two."""

DEFAULT_MULTIPLIERS = ["trunc:bits=8,cut=8", "mitchell:bits=8", "drum:bits=8,keep=3", "lmul:frac=4"]
PIXELS = 256
BLOCK = 8


def products_of(multiplier: anymul.Multiplier, *, exact: bool) -> Product:
    """Rounds the operands to what `multiplier` takes, and multiplies them by it or exactly."""

    def of_floats(x: Array, _x_bound: float, w: Array, _w_bound: float) -> Array:
        x, w = x.astype(np.float32), w.astype(np.float32)
        return x * w if exact else anymul.multiply(x, w, multiplier=multiplier)

    def of_ports(x: Array, x_bound: float, w: Array, w_bound: float) -> Array:
        # Both are scaled to at most 2, whose square every product format holds.
        first, second = (
            anymul.quantize(np.float32(values * (2 / bound)), f"{port}:per=none")
            for values, bound, port in zip((x, w), (x_bound, w_bound), ports, strict=False)
        )
        products: Array = anymul.multiply(first, second, multiplier=None if exact else multiplier)
        return products * (x_bound * w_bound / 4)

    def codes_of(values: Array, bound: float, bits: int) -> tuple[Array, float]:
        count = 2 ** (bits - (multiplier.format == "signed"))
        codes = np.rint(values * (count / bound)).clip(1 - count, count - 1)
        return codes.astype(np.int32), bound / count

    def of_codes(x: Array, x_bound: float, w: Array, w_bound: float) -> Array:
        x, x_step = codes_of(x, x_bound, multiplier.x_bits)
        w, w_step = codes_of(w, w_bound, multiplier.w_bits)
        if exact:
            products = x.astype(np.int64) * w
        elif multiplier.format == "unsigned":  # The signs go around it.
            products = anymul.multiply(abs(x), abs(w), multiplier=multiplier)
            products = np.where((x < 0) != (w < 0), -products, products)
        else:
            products = anymul.multiply(x, w, multiplier=multiplier)
        return np.asarray(products * (x_step * w_step))

    if ports := multiplier.ports or ():
        return of_ports
    return of_floats if multiplier.format in ("native", "float") else of_codes


def blend(image: Array, product: Product) -> Array:
    """Multiplies the image by its mirror image."""
    return product(image, PIXELS, image[:, ::-1], PIXELS) / 255


def gaussian(image: Array, product: Product, size: int) -> Array:
    profile = np.exp(-0.5 * (np.arange(size) - size // 2) ** 2)
    weights = np.outer(profile, profile) / profile.sum() ** 2
    padded = np.pad(image, [(size // 2,) * 2] * 2 + [(0, 0)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (0, 1))
    total = np.zeros(image.shape)
    for r, s in np.ndindex(size, size):
        total += product(windows[..., r, s], PIXELS, weights[r, s, None], 1 / 4)
    return total


def blur(image: Array, product: Product) -> Array:
    return gaussian(image, product, 3)


def sharpen(image: Array, product: Product) -> Array:
    return np.asarray(2.0 * image - gaussian(image, product, 5))


def jpeg_steps() -> Array:
    """JPEG's quantisation table for luminance, at quality 75."""
    Image.new("L", (BLOCK, BLOCK)).save(file := io.BytesIO(), "JPEG", quality=75)
    steps: list[int] = Image.open(file).quantization[0]  # type: ignore[attr-defined]
    return np.array(steps).reshape(BLOCK, BLOCK)


def compress(image: Array, product: Product) -> Array:
    """Takes each channel through JPEG's 8x8 DCT, its quantiser and the inverse DCT."""
    frequency, position = np.ogrid[:BLOCK, :BLOCK]
    basis = np.cos((2 * position + 1) * frequency * np.pi / (2 * BLOCK)) / 2
    basis[0] /= np.sqrt(2)

    def transform(blocks: Array, matrix: Array, bounds: tuple[int, int]) -> Array:
        for bound in bounds:  # Rows, then columns.
            terms = (product(blocks[..., k, None], bound, matrix[:, k], 0.5) for k in range(BLOCK))
            blocks = np.swapaxes(sum(terms), -1, -2)
        return blocks

    height, width, channels = image.shape
    padded = np.pad(image, [(0, -height % BLOCK), (0, -width % BLOCK), (0, 0)], "edge")
    blocks = padded.reshape(len(padded) // BLOCK, BLOCK, -1, BLOCK, channels)
    spectrum = transform(blocks.transpose(0, 2, 4, 1, 3) - 128.0, basis, (128, 512))
    steps = jpeg_steps()
    blocks = transform(np.rint(spectrum / steps) * steps, basis.T, (1024, 512)) + 128
    return blocks.transpose(0, 3, 1, 4, 2).reshape(padded.shape)[:height, :width]


OPERATIONS = [blend, blur, sharpen, compress]


def processed(image: Array, multiplier: anymul.Multiplier, *, exact: bool = False) -> list[Array]:
    product = products_of(multiplier, exact=exact)
    results = (np.nan_to_num(operation(image, product)) for operation in OPERATIONS)
    return [np.rint(result).clip(0, 255).astype(np.uint8) for result in results]


def read(path: Path | None) -> Array:
    """As [row][column][channel], without transparency."""
    image = skimage.io.imread(path) if path else skimage.data.astronaut()
    pixels: Array = np.atleast_3d(skimage.util.img_as_ubyte(image))
    if pixels.ndim != 3 or min(pixels.shape[:2]) < BLOCK:
        raise ValueError(f"{path} must be one picture of at least {BLOCK}x{BLOCK} pixels")
    return pixels[..., : 3 if pixels.shape[2] >= 3 else 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="default: scikit-image's astronaut")
    parser.add_argument("--multipliers", nargs="+", default=DEFAULT_MULTIPLIERS)
    parser.add_argument("--plot", type=Path, default="image_processing.png")
    arguments = parser.parse_args()
    try:
        image = read(arguments.image)
        multipliers = [anymul.Multiplier(text) for text in ["exact", *arguments.multipliers]]
    except (OSError, ValueError) as error:
        parser.error(str(error))

    figure = Figure((2.4 * len(multipliers), 2.6 * len(OPERATIONS)), layout="constrained")
    columns = figure.subplots(len(OPERATIONS), len(multipliers)).T
    print(f"{'multiplier':30}{'operation':12}{'PSNR dB':>8}{'SSIM':>8}")
    for multiplier, column in zip(multipliers, columns, strict=True):
        column[0].set_title(multiplier.name, parse_math=False)
        pairs = zip(
            processed(image, multiplier, exact=True), processed(image, multiplier), strict=True
        )
        for operation, axes, (exact, result) in zip(OPERATIONS, column, pairs, strict=True):
            axes.imshow(result, "gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
            if multiplier is multipliers[0]:
                axes.set_ylabel(operation.__name__, size="large")
                continue
            with np.errstate(divide="ignore"):
                psnr = skimage.metrics.peak_signal_noise_ratio(exact, result)
            ssim = skimage.metrics.structural_similarity(exact, result, channel_axis=2)
            axes.set_xlabel(f"{psnr:.1f} dB, SSIM {ssim:.3f}")
            print(f"{multiplier.name:29} {operation.__name__:12}{psnr:8.2f}{ssim:8.4f}")
    figure.savefig(arguments.plot)
    print(f"The pictures are in {arguments.plot}")


if __name__ == "__main__":
    main()
