"""Gets the scores of assignments, from the store or else from the workers, and makes points."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from tqdm import tqdm

from anymul.study._content import digest
from anymul.study._data import Split
from anymul.study._designs import FLOAT, Design, keywords
from anymul.study._evaluator import Job
from anymul.study._points import Evidence, Point
from anymul.study._results import Results
from anymul.study._scores import Samples, Scale
from anymul.study._store import Store
from anymul.study._workers import Workers

Assignment: TypeAlias = tuple[Design, ...]
"""Each layer's design."""

SPLITS: tuple[Split, ...] = "search", "held_out"
_log = logging.getLogger("anymul.study")


def _job(assignment: Assignment, split: Split) -> Job:
    return Job(split, tuple(design.key for design in assignment))


class Runner:
    def __init__(
        self,
        workers: Workers,
        store: Store,
        designs: list[Design],
        failures: dict[str, str],
        *,
        progress: bool,
    ) -> None:
        """It adds the designs that cannot run to `failures`."""
        self._workers, self._network = workers, workers.network
        self._results = Results(store, self._network, designs)
        self._failures, self._progress = failures, progress
        self.machines = self._results.machines
        self.scale = Scale.PERPLEXITY if self._network.is_perplexity else Scale.PLAIN
        self.evaluations = 0
        self.has_checked_store = False

    def check_stored_scores(self) -> None:
        """Runs the float model again, for what no digest sees, such as a file that code reads."""
        job = _job((FLOAT,) * len(self._network.products), "search")
        if self._results.get(job) is not None:
            ((_, outcome, _),) = self._workers.run([job])
            if isinstance(outcome, str):
                raise ValueError(f"the float model fails: {outcome}")
            self._results.keep_to(job, outcome)
        self.has_checked_store = True

    def scores(self, assignment: Assignment, split: Split) -> Samples | None:
        return self._results.get(_job(assignment, split))

    def bar(self, stage: str, total: int) -> tqdm:
        return tqdm(desc=stage, total=total, unit="run", disable=not self._progress)

    def missing(
        self, assignments: Iterable[Assignment], splits: Sequence[Split]
    ) -> dict[Job, list[Assignment]]:
        """Designs with the same arithmetic share a job."""
        jobs: dict[Job, list[Assignment]] = {}
        for assignment in assignments:
            for split in splits:
                if self.scores(assignment, split) is None:
                    jobs.setdefault(_job(assignment, split), []).append(assignment)
        return jobs

    def evaluate(
        self, stage: str, assignments: Iterable[Assignment], splits: Sequence[Split]
    ) -> None:
        if jobs := self.missing(assignments, splits):
            with self.bar(stage, len(jobs)) as bar:
                self.run(jobs, bar)

    def run(self, jobs: dict[Job, list[Assignment]], bar: tqdm) -> None:
        for job, outcome, machine in self._workers.run(list(jobs)):
            bar.update()
            if not isinstance(outcome, str):
                names = {layer: d.name for layer, d in self._by_layer(jobs[job][0]).items()}
                self._results.put(job, names, outcome, machine)
                self.evaluations += 1
                continue
            for assignment in jobs[job]:
                name = " with ".join(dict.fromkeys(d.name for d in assignment if d is not FLOAT))
                if not name:
                    raise ValueError(f"the float model fails: {outcome}")
                if name not in self._failures:
                    self._failures[name] = outcome
                    _log.warning("left out %s: %s", name, outcome)

    def energy_nj(self, layer: str, design: Design) -> float:
        return self._network.products[layer] * (design.energy_pj or 0) / 1000

    def weight_bytes(self, layer: str, design: Design) -> float:
        weights = self._network.weights.get(layer)
        return 0 if weights is None else weights.bytes_under(design)

    def points(self, named: Iterable[tuple[str, Assignment]]) -> list[Point]:
        """Leaves out those that failed."""
        points = []
        for name, assignment in named:
            search, held_out = (self.scores(assignment, split) for split in SPLITS)
            if search is not None and held_out is not None:
                points.append(self._point(name, self._by_layer(assignment), search, held_out))
        return points

    def _by_layer(self, assignment: Assignment) -> dict[str, Design]:
        return dict(zip(self._network.products, assignment, strict=True))

    def _point(
        self, name: str, designs: dict[str, Design], search: Samples, held_out: Samples
    ) -> Point:
        overall, datapath = np.concatenate([search, held_out]), keywords(designs)
        is_priced = all(design.energy_pj is not None for design in designs.values())
        return Point(
            name=name,
            mapping=datapath["multiplier"],
            names={layer: design.name for layer, design in designs.items()},
            energy_nj=sum(map(self.energy_nj, designs, designs.values())) if is_priced else None,
            search=self.scale.score(search),
            held_out=self.scale.score(held_out),
            overall=self.scale.score(overall),
            datapath=datapath,
            weight_bytes=int(sum(map(self.weight_bytes, designs, designs.values()))),
            _evidence=Evidence(digest(self._network.digests), self.scale, overall, held_out),
        )
