"""A folder of images as batches."""

from __future__ import annotations

import logging
import os
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config
from torch import Tensor, nn

from anymul.study._batches import Batch
from anymul.study._labels import class_count

_IMAGES_PER_READ = 256
_WHITE = 255
_WHITE_IS_ZERO = 0
_WHITE_OF_12_BITS_IN_16 = 16
_log = logging.getLogger("anymul.study")


class _Doubts(NamedTuple):
    """Why the model may not see what the image's owner expects."""

    is_transparent: bool
    is_deep_and_dark: bool


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scales a deep grey image, which Pillow's own conversion would clip."""
    upright = ImageOps.exif_transpose(image)
    if not _is_deep(image):
        return upright
    values = np.asarray(upright, np.float64)
    # Pillow widens the 16 bits of these formats to 32.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        tags = getattr(image, "tag_v2", {})
        (bits,) = tags.get(ExifTags.Base.BitsPerSample, [16])
        values = np.rint(values * _WHITE / (2**bits - 1))
        if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            values = _WHITE - values
    elif values.max() == 1 or not np.isin(values, range(_WHITE + 1)).all():
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, and its format does not "
            "say which is white: save it with 8 or 16 bits, or give a dataset that reads it"
        )
    return Image.fromarray(values.astype(np.uint8))


def _read(path: Path) -> tuple[Image.Image, _Doubts]:
    """The image in RGB."""
    try:
        # Given a path, Pillow maps the file, and scrambles a TIFF that lies on its side.
        with path.open("rb") as stream, Image.open(stream) as file:
            image = _eight_bits(file)
            is_dark = _is_deep(file) and np.asarray(image).max() <= _WHITE_OF_12_BITS_IN_16
        is_transparent = False
        if image.mode.endswith(("A", "a")) or "transparency" in image.info:
            image = image.convert("RGBA")
            is_transparent = np.asarray(image.getchannel("A")).min() < _WHITE
        return image.convert("RGB"), _Doubts(is_transparent, is_dark)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the image {path}: {error}") from None


def _warn(doubts: dict[Path, _Doubts]) -> None:
    if transparent := [path for path, doubt in doubts.items() if doubt.is_transparent]:
        _log.warning(
            "the model sees the colours that lie under the transparent pixels of %d images, "
            "such as %s",
            len(transparent),
            min(transparent),
        )
    if all(doubt.is_deep_and_dark for doubt in doubts.values()):
        _log.warning(
            "every image is nearly black, as when 12 bits or fewer are saved in 16: "
            "scale them to the format's range, or give a dataset that reads them"
        )


def _image_files(folder: Path) -> list[Path]:
    readable = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files = sorted(
        path
        for top, _, names in os.walk(folder, followlinks=True)
        for path in (Path(top, name).relative_to(folder) for name in names)
        if path.suffix.lower() in readable and not any(part[0] == "." for part in path.parts)
    )
    if not files:
        raise ValueError(f"{folder} holds no images")
    strays = [path for path in files if len(path.parts) == 1]
    if 0 < len(strays) < len(files):
        raise ValueError(f"{folder / strays[0]} is in none of the classes' folders")
    return files


def _class_numbers(
    names: list[str], model: nn.Module, image: Tensor, *, has_own_metric: bool
) -> dict[str, int]:
    device = next(model.parameters(), image).device
    outputs = class_count(model(image[None].to(device)))
    if all(name.isdecimal() for name in names):
        last = max(names, key=int)
        # Checked by name, since a sample of the images may miss that folder.
        if outputs and int(last) >= outputs and not has_own_metric:
            raise ValueError(
                f"the model's classes are 0 to {outputs - 1}, but a folder is named {last}"
            )
        return {name: int(name) for name in names}
    in_order = {name: index for index, name in enumerate(names)}
    stated = getattr(model, "num_classes", len(names))
    classes = outputs or stated
    if classes == len(names):
        return in_order
    imagenet = {name: index for index, name in enumerate(ImageNetInfo().label_names())}
    if classes == len(imagenet) and imagenet.keys() >= set(names):
        return imagenet
    mismatch = f"the model has {classes} classes, but the images have {len(names)}"
    if has_own_metric and stated == len(names):  # The outputs may be features, and not classes.
        _log.warning("%s: the metric gets each folder's place in sorted order", mismatch)
        return in_order
    raise ValueError(f"{mismatch}: name their folders by class number or by ImageNet synset")


def image_batches(
    folder: Path,
    model: nn.Module,
    transform: Callable[..., Any] | None,
    limit: int | None,
    *,
    has_own_metric: bool,
) -> Iterator[Batch]:
    files = _image_files(folder)
    prepare = transform or create_transform(**resolve_model_data_config(model))
    doubts: dict[Path, _Doubts] = {}

    def load(path: Path) -> Tensor:
        image, doubts[path] = _read(folder / path)
        return torch.as_tensor(prepare(image))

    names = sorted({path.parts[0] for path in files if len(path.parts) > 1})
    random.shuffle(files)
    files = files[:limit]
    classes: dict[str, int] = {}
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for start in range(0, len(files), _IMAGES_PER_READ):
            paths = files[start : start + _IMAGES_PER_READ]
            images = list(threads.map(load, paths))
            if names and not classes:
                first = images[0].clone()
                classes = _class_numbers(names, model, first, has_own_metric=has_own_metric)
            labels = torch.tensor([classes[path.parts[0]] for path in paths]) if names else None
            yield Batch.of((torch.stack(images), labels))
    _warn(doubts)
