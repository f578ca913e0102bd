"""The samples of a study: split in two, and kept in memory or read again for each pass."""

from __future__ import annotations

import hashlib
import logging
import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

import anymul
from anymul.study._batches import Batch, Mask, picked, regrouped
from anymul.study._chance import RandomState, replayed
from anymul.study._digests import sample_digests
from anymul.study._labels import is_one_per_sample

Split: TypeAlias = Literal["search", "held_out"]

GIB = 2**30
_CPU = torch.device("cpu")
_HOST_BYTES = GIB
_SHARE_OF_GPU = 1 / 3
_DIGEST_BYTES = hashlib.sha256().digest_size
_MIN_SAMPLES_PER_SPLIT = 2
_log = logging.getLogger("anymul.study")


class Source(Protocol):
    count: int | None
    """Of the samples, if that is known before they are read."""
    is_repeatable: bool

    def read(self, chosen: Mask | None = None) -> Iterator[Batch]:
        """All the samples or the chosen ones, in their order."""


def _drained(batches: list[Batch]) -> Iterator[Batch]:
    """Lets go of each as it is taken, so that regrouping needs no second copy of them all."""
    batches.reverse()
    while batches:
        yield batches.pop()


def _unshared(batch: Batch) -> Batch:
    """What a worker process hands over takes shared memory and a file descriptor while it lives."""
    return batch.map(lambda t: t.clone() if t.is_cpu and t.is_shared() else t)


class Data:
    def __init__(
        self, source: Source, device: torch.device, keep_gib: float | None, batch_size: int
    ) -> None:
        self._source, self._device, self._batch_size = source, device, batch_size
        self._state = RandomState.now()
        self._splits: dict[Split, list[Batch]] = {}
        self._masks: dict[Split, Mask] = {}

        is_gpu = device.type == "cuda"
        self._device_room = _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0] if is_gpu else 0
        room = max(self._device_room, _HOST_BYTES) if keep_gib is None else keep_gib * GIB
        self._survey(room if source.is_repeatable else math.inf)
        if not (self.is_kept or self._repeats()):
            _log.warning("all the data stays in memory, as it differs from one reading to the next")
            self._survey(math.inf)

    def _read(self, chosen: Mask | None = None) -> Iterator[tuple[Batch, bytes]]:
        """Each batch with its samples' digests."""
        with ThreadPoolExecutor(anymul.num_threads()) as threads:
            for batch in filter(len, replayed(self._source.read(chosen), self._state)):
                yield batch, b"".join(sample_digests(batch, threads))

    def _survey(self, room: float) -> None:
        """Reads everything once, and keeps it if it takes no more than `room`."""
        started, size, digests = time.monotonic(), 0, bytearray()
        self._kept: list[Batch] = []
        self.is_kept, self.count = True, 0
        self.has_targets: set[bool] = set()
        self.labels: list[Tensor] | None = []
        """The targets, if there is one number for each sample."""
        home = self._device
        for batch, new in self._read():
            size, self.count = size + batch.nbytes, self.count + len(batch)
            digests += new
            self._note_targets(batch.targets)
            expected = size * (self._source.count or self.count) / self.count
            if expected > room:
                self.is_kept, self._kept = False, []
            if expected > self._device_room and home != _CPU:
                home, self._kept = _CPU, [kept.to(_CPU) for kept in self._kept]
            if self.is_kept:
                self._kept.append(_unshared(batch.to(home)))
        self._digests = np.frombuffer(digests, np.uint8).reshape(-1, _DIGEST_BYTES)
        self.seconds_to_read = time.monotonic() - started

    def _note_targets(self, targets: Tensor | None) -> None:
        self.has_targets.add(targets is not None)
        if self.labels is not None and targets is not None and is_one_per_sample(targets):
            self.labels.append(targets.to(_CPU, copy=True))
        else:
            self.labels = None

    def _repeats(self) -> bool:
        _, first = next(self._read(np.ones(self.count, bool)), (None, b""))
        return bool(first) and self._digests.tobytes().startswith(first)

    def divide(self, held_out: float, calibration: int, seed: int) -> None:
        searched = self.count - round(self.count * held_out)
        if min(searched, self.count - searched) < _MIN_SAMPLES_PER_SPLIT:
            raise ValueError(f"{self.count} samples are too few to hold {held_out:.0%} of them out")
        rank = np.random.default_rng(seed).permutation(self.count)
        self._masks = {"search": rank < searched, "held_out": rank >= searched}
        self.counts = {split: int(mask.sum()) for split, mask in self._masks.items()}
        self.digests = {split: self._digest(mask) for split, mask in self._masks.items()}

        chosen = rank < min(calibration, searched)
        samples = picked(self._kept, chosen) if self.is_kept else self._checked(chosen)
        self.calibration = [batch.to(_CPU) for batch in regrouped(samples, self._batch_size)]
        self.calibration_digest = self._digest(chosen)
        if self.is_kept:
            self._keep_by_split()

    def _keep_by_split(self) -> None:
        pieces: dict[Split, list[Batch]] = {split: [] for split in self._masks}
        start = 0
        for batch in _drained(self._kept):
            for split, mask in self._masks.items():
                pieces[split] += picked([batch], mask[start:])
            start += len(batch)
        for split, batches in pieces.items():
            self._splits[split] = list(regrouped(_drained(batches), self._batch_size))
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    def _digest(self, chosen: Mask) -> str:
        return hashlib.sha256(self._digests[chosen].data).hexdigest()

    def _checked(self, chosen: Mask) -> Iterator[Batch]:
        """Points compare only if they saw the same samples."""
        expected = memoryview(self._digests[chosen].tobytes())
        for batch, digests in self._read(chosen):
            if expected[: len(digests)] != digests:
                break
            expected = expected[len(digests) :]
            yield batch
        else:
            if not expected:
                return
        raise ValueError(
            "the data has changed since the study first read it: if it cannot repeat, "
            "raise keep_gib until it stays in memory"
        )

    def batches(self, split: Split) -> Iterable[Batch]:
        """The same batches, whether they are kept or read again."""
        if self.is_kept:
            return self._splits[split]
        return regrouped(self._checked(self._masks[split]), self._batch_size)
