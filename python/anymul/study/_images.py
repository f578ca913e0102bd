"""A folder of images as batches, decoded in worker processes."""

from __future__ import annotations

import gc
import logging
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, Dataset, default_collate

from anymul.study._batches import Batch, Mask
from anymul.study._chance import seed_all
from anymul.study._labels import class_count

_IMAGES_PER_TASK = 32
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


class _Decoder(Dataset[Any]):
    """It is indexed by lists of numbers in `files`, so that a worker hands over many at once."""

    def __init__(self, files: list[Path], prepare: Callable[..., Any], seed: int) -> None:
        self._files, self._prepare, self._seed = files, prepare, seed

    def image(self, number: int) -> tuple[Tensor, _Doubts]:
        image, doubts = _read(self._files[number])
        seed_all((self._seed + number) % 2**32)  # A random transform repeats in any worker.
        return torch.as_tensor(self._prepare(image)), doubts

    def __getitem__(self, numbers: list[int]) -> tuple[Tensor, list[_Doubts]] | ValueError:
        try:
            images, doubts = zip(*map(self.image, numbers), strict=True)
        except ValueError as error:
            return error  # If raised, it would come with a worker's traceback in its message.
        if len(shapes := {tuple(image.shape) for image in images}) > 1:
            return ValueError(f"the transform must give one shape, but gives {sorted(shapes)}")
        return default_collate(list(images)), list(doubts)


class ImageFolder:
    def __init__(
        self,
        folder: Path,
        model: nn.Module,
        transform: Callable[..., Any] | None,
        limit: int | None,
        decoders: int,
        *,
        has_own_metric: bool,
    ) -> None:
        files = _image_files(folder)
        names = sorted({path.parts[0] for path in files if len(path.parts) > 1})
        random.shuffle(files)
        self._files = files[:limit]
        self.count: int | None = len(self._files)
        self.is_repeatable = True
        self._decoders = decoders
        prepare = transform or create_transform(**resolve_model_data_config(model))
        paths = [folder / path for path in self._files]
        self._decoder = _Decoder(paths, prepare, random.getrandbits(32))
        self._labels = None
        if names:
            first, _ = self._decoder.image(0)
            classes = _class_numbers(names, model, first, has_own_metric=has_own_metric)
            self._labels = torch.tensor([classes[path.parts[0]] for path in self._files])

    def read(self, chosen: Mask | None = None) -> Iterator[Batch]:
        numbers = range(len(self._files)) if chosen is None else np.flatnonzero(chosen).tolist()
        tasks = list(BatchSampler(numbers, _IMAGES_PER_TASK, drop_last=False))
        workers = min(self._decoders, len(tasks) - 1)
        # A forked worker needs no pickle of the transform, which may be a lambda.
        context = "fork" if workers else None
        loader = DataLoader(
            self._decoder,
            None,
            sampler=tasks,
            num_workers=workers,
            collate_fn=lambda item: item,
            multiprocessing_context=context,
            # A worker must not collect the garbage that it inherits, which may be on a GPU.
            worker_init_fn=lambda _: gc.freeze(),
        )
        doubts: dict[Path, _Doubts] = {}
        for task, item in zip(tasks, loader, strict=True):
            if isinstance(item, ValueError):
                raise item
            images, found = item
            doubts.update(zip((self._files[number] for number in task), found, strict=True))
            yield Batch.of((images, None if self._labels is None else self._labels[task]))
        if chosen is None:
            _warn(doubts)
