"""Which of the store's results belong to this study."""

from __future__ import annotations

import logging
import uuid

import numpy as np

from anymul.study._content import digest
from anymul.study._designs import Design
from anymul.study._evaluator import Job, Network
from anymul.study._machine import BUILD_DIGITS, Machine
from anymul.study._packages import build_digest
from anymul.study._scores import Samples
from anymul.study._store import Store

# Batch sizes and processors change the order of a float model's sums.
_ROUNDING = 1e-4
_log = logging.getLogger("anymul.study")


class Results:
    def __init__(self, store: Store, network: Network, designs: list[Design]) -> None:
        self._store = store
        self._batch_size = network.batch_size
        self._spanning = {design.key for design in designs if design.spans_the_batch}
        self.machines: set[Machine] = set()
        """Where the results that have been asked for were computed."""
        self._digests = network.digests
        self._code = network.code_digest
        self._build = f"{build_digest()[:BUILD_DIGITS]}-"
        self._variant = 0
        """Counts the studies that have equal digests, but other scores for the float model."""
        if network.obstacle:
            self._code = uuid.uuid4().hex
            _log.warning(
                "every result is computed again, now and in later runs: "
                "the model or the metric uses something that has no digest: %s",
                network.obstacle,
            )
        if store.count() and not store.count(self._build):
            _log.warning(
                "the store's %d results come from another build of anymul, which may have had "
                "faults: they stay in the file, but this study computes its own",
                store.count(),
            )

    def get(self, job: Job) -> Samples | None:
        if (found := self._store.get(self._key(job))) is None:
            return None
        self.machines.add(found[1])
        return found[0]

    def put(self, job: Job, names: dict[str, str], scores: Samples, machine: Machine) -> None:
        self._store.put(self._key(job), job.split, names, scores, machine)

    def keep_to(self, job: Job, scores: Samples) -> None:
        """From now on, uses only results whose study got these `scores` for `job`."""
        self._variant = 0
        while (stored := self._store.get(self._key(job))) and not _agree(stored[0], scores):
            self._variant += 1
        if stored is None:
            _log.warning(
                "every result is computed again: the float model no longer gets its stored scores, "
                "so the model or the metric depends on a file, a setting, the batch or chance"
            )

    def _key(self, job: Job) -> str:
        batch_size = None if self._spanning.isdisjoint(job.keys) else self._batch_size
        content = self._digests[job.split], self._code, self._variant, job.keys, batch_size
        return self._build + digest(*content)


def _agree(stored: Samples, scores: Samples) -> bool:
    typical = np.abs(stored[np.isfinite(stored)]).sum(dtype=np.float64) / len(stored)
    return np.allclose(stored, scores, _ROUNDING, _ROUNDING * typical, equal_nan=True)
