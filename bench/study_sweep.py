"""Times a study's sweep over a folder of JPEG files, beside the converted model on its own.

    python bench/study_sweep.py FOLDER_OF_TABLES [--keep-gib 0]

The weights are random and the files are made up, at ImageNet's usual 500x375 pixels, so the scores
mean nothing. The study's time runs from its construction, which follows Python's imports: it holds
decoding, digests, calibration, factorising, planning and the baselines, which earn no images. The
model's own rate is that of the same multipliers on one batch on the device, after a warm-up.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

import anymul.torch
from anymul.study import Study

SIZE = 500, 375
CLASSES = 100
TIMED_BATCHES = 2


def write_images(folder: Path, count: int) -> None:
    """Smooth colours under a grain, which take as many bytes as photographs do."""
    grain = np.random.default_rng(0).integers(0, 40, (SIZE[1], SIZE[0], 3), np.uint8)

    def write(number: int) -> None:
        colours = np.random.default_rng(number).integers(0, 216, (12, 16, 3), np.uint8)
        smooth = Image.fromarray(colours).resize(SIZE, Image.Resampling.BILINEAR)
        path = folder / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(smooth) + grain).save(path, quality=95)

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(count)))


@torch.no_grad()
def seconds_per_image(model: torch.nn.Module, images: torch.Tensor) -> float:
    model(images).sum().item()
    start = time.perf_counter()
    torch.stack([model(images).sum() for _ in range(TIMED_BATCHES)]).sum().item()
    return (time.perf_counter() - start) / (TIMED_BATCHES * len(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("multipliers", nargs="+")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--keep-gib", type=float, help="0 reads the files again for each pass")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = timm.create_model(arguments.model).eval()
    model.to(arguments.device, memory_format=torch.channels_last)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "images")
        write_images(folder, arguments.images)
        size = sum(path.stat().st_size for path in folder.rglob("*.jpg")) / arguments.images
        print(f"{arguments.images:,} JPEG files of {size / 1000:.0f} kB", flush=True)

        times = [time.perf_counter()]
        with Study(
            model,
            folder,
            arguments.multipliers,
            store=Path(scratch, "study.sqlite"),
            keep_gib=arguments.keep_gib,
            device=arguments.device,
            progress=False,
        ) as study:
            times.append(time.perf_counter())
            points = study.sweep()
            times.append(time.perf_counter())
            study.write(scratch)
            times.append(time.perf_counter())
    loading, scoring, writing = np.diff(times)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"loading {loading:.1f} s, scoring {scoring:.1f} s, the report {writing:.1f} s; "
        f"{peak:.2f} GiB of host memory at most",
        flush=True,
    )

    singles = [p for p in points if p.name != "float" and not p.name.startswith("exact ")]
    images = study.calibration[0]
    assert isinstance(images, torch.Tensor)
    images = images.to(arguments.device, memory_format=torch.channels_last)
    converted, own = anymul.torch.convert(model, "exact", calibration=images), []
    for point in singles:
        anymul.torch.set_multiplier(converted, point.mapping)
        own.append(seconds_per_image(converted, images))
    own_rate = len(own) / sum(own)
    print(f"the converted model, {len(own)} multipliers: {own_rate:,.0f} images/s")
    for label, seconds in (
        ("the sweep", loading + scoring),
        ("with its report", sum(np.diff(times))),
    ):
        rate = len(singles) * arguments.images / seconds
        print(f"{label}: {rate:,.0f} images/s, {rate / own_rate:.1%} of that")


if __name__ == "__main__":
    main()
