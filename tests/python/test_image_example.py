"""The example that filters and compresses an image."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage
from format_oracle import rounding_circuit

import anymul

EXAMPLE = Path(__file__).parents[2] / "examples" / "image_processing.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def image():
    return skimage.data.astronaut()[60:121, 180:255]


def test_the_examples_operations_are_the_usual_ones(example, image, tmp_path):
    grey = image[..., 1:2]
    blended, blurred, sharpened, compressed = example["processed"](grey, anymul.Multiplier())

    def gaussian(radius):
        options = {"truncate": radius, "preserve_range": True, "channel_axis": 2}
        return skimage.filters.gaussian(grey, sigma=1, **options)

    assert np.abs(blended - grey / 255 * grey[:, ::-1]).max() < 0.51
    assert np.abs(blurred - gaussian(1)).max() < 0.51
    assert np.abs(sharpened - (2.0 * grey - gaussian(2)).clip(0, 255)).max() < 0.51
    skimage.io.imsave(tmp_path / "real.jpg", grey[..., 0])
    real = example["read"](tmp_path / "real.jpg")
    assert (
        np.abs(compressed - real.astype(int)).mean() < 0.3 < np.abs(grey - real.astype(int)).mean()
    )


@pytest.mark.parametrize(
    ("multiplier", "decibels"),
    [
        ("trunc:bits=8,cut=0", 35),
        ("trunc:bits=8,cut=0,signed", 28),
        ("trunc:bits=16,cut=0,signmag", 45),
        ("trunc:frac=24,cut=0", 45),
        (rounding_circuit("e4m3", "e4m3", "bf16"), 22),
    ],
)
def test_the_example_finds_no_fault_with_a_circuit_that_is_exact(
    example, image, multiplier, decibels
):
    multiplier, processed = anymul.Multiplier(multiplier), example["processed"]
    results = processed(image, multiplier)
    np.testing.assert_array_equal(results, processed(image, multiplier, exact=True))
    for result, ideal in zip(results, processed(image, anymul.Multiplier()), strict=True):
        assert np.mean((result - ideal.astype(int)) ** 2) < 255**2 / 10 ** (decibels / 10)


def test_the_example_scores_a_users_image(image, tmp_path):
    skimage.io.imsave(tmp_path / "mine.png", np.dstack([image, np.full_like(image[..., 0], 255)]))
    command = [sys.executable, EXAMPLE, "mine.png", "--multipliers"]
    command += ["trunc:bits=8,cut=8", "trunc:bits=8,cut=11"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    scores = np.array([line.split()[2:] for line in done.stdout.splitlines()[1:-1]], float)
    assert (scores[:4] > scores[4:]).all()
    assert skimage.io.imread(tmp_path / "image_processing.png").shape[:2] == pytest.approx(
        (1040, 720), abs=1
    )
