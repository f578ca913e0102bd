"""The stages of a study."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from torch import nn
from tqdm import tqdm

from anymul import Multiplier
from anymul.study import _search
from anymul.study._candidates import Candidate, Multipliers, load_candidates
from anymul.study._evaluator import Job, Setup, Split
from anymul.study._findings import Findings
from anymul.study._inputs import Function, anchored, anchored_data
from anymul.study._output import write_files
from anymul.study._points import Point, Samples, Score
from anymul.study._results import Results
from anymul.study._store import Store
from anymul.study._workers import RayCluster, ThisProcess, Workers
from anymul.torch import exact_like

Assignment: TypeAlias = tuple[Candidate, ...]
"""Each layer's multiplier."""

_FLOAT = Candidate("float", Multiplier("exact"))
_SPLITS: tuple[Split, ...] = "search", "held_out"
_log = logging.getLogger("anymul.study")


def _quantised_baselines(candidates: list[Candidate]) -> list[Candidate]:
    """Exact products in each operand format that the candidates use."""
    formats = {
        f"exact {m.x_bits}x{m.w_bits} {m.format}": m
        for m in (candidate.multiplier for candidate in candidates)
        if m.format != "native"
    }
    return [Candidate(name, exact_like(multiplier)) for name, multiplier in formats.items()]


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name} must be positive, not {value}")


class Study:
    """Finds out which multiplier suits which layer of a model.

    Args:
        model: A timm name, a module, or a function that returns one. Wherever a function goes,
            "file.py:name" or "module:name" does too.
        data: A folder of images, a loader or dataset, one (inputs, targets) pair, or a function
            that returns one of the last three.
        multipliers: Strings, files, folders and `Multiplier`s, or a mapping from names to them.
        store: The SQLite file that keeps the results. What it holds is not computed again.
        costs: A CSV file with the columns name, power_mw and, optionally, delay_ns.
        clock_ns: The time of one product. The default is each circuit's own delay.
        metric: `metric(outputs, targets)` gives one score per sample, where higher is better. The
            default is top-1 accuracy, or agreement with the float model if there are no targets.
        transform: Turns a folder's PIL image into a tensor. The default is timm's for the model.
        limit: The most samples to use.
        held_out: The share of the samples that sensitivity and the search never see.
        calibration: How many of the other samples calibrate the quantisation.
        percentile, fold_batch_norm, bias_correction: As in `anymul.torch.convert`.
        device: "cpu" or "cuda". The default is the GPU, if there is one.
        ray: The address of a Ray cluster to run on.
        workers: How many Ray workers to start. The default is one per GPU, or else one per node.
    """

    def __init__(
        self,
        model: nn.Module | Function,
        data: Any,
        multipliers: Multipliers,
        *,
        store: str | os.PathLike[str] = "study.sqlite",
        costs: str | os.PathLike[str] | None = None,
        clock_ns: float | None = None,
        metric: Function | None = None,
        transform: Function | None = None,
        limit: int | None = None,
        held_out: float = 0.5,
        calibration: int = 256,
        percentile: float | None = None,
        fold_batch_norm: bool = False,
        bias_correction: bool = False,
        batch_size: int = 250,
        seed: int = 0,
        device: str | None = None,
        ray: str | None = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> None:
        _check_positive(clock_ns=clock_ns, limit=limit, calibration=calibration)
        _check_positive(batch_size=batch_size, workers=workers)
        if not 0 < held_out < 1:
            raise ValueError(f"held_out must be between 0 and 1, not {held_out}")
        self._seed = seed
        self._progress = progress
        self.failures: dict[str, str] = {}
        """Why each multiplier that was left out could not be read or run."""
        self._candidates, unreadable, self._clock_ns = load_candidates(
            multipliers, None if costs is None else Path(costs), clock_ns
        )
        for name, reason in unreadable.items():
            self._fail(name, reason)
        if not self._candidates:
            raise ValueError("the study has no multiplier that can be read")
        self._baselines = [_FLOAT, *_quantised_baselines(self._candidates)]
        self._sensitivity: dict[str, dict[str, Score]] = {}
        self._front: list[Point] = []
        self._has_checked_store = False

        setup = Setup(
            model=anchored(model),
            data=anchored_data(data),
            metric=anchored(metric),
            transform=anchored(transform),
            limit=limit,
            held_out=held_out,
            calibration=calibration,
            percentile=percentile,
            fold_batch_norm=fold_batch_norm,
            bias_correction=bias_correction,
            batch_size=batch_size,
            seed=seed,
            device=device,
        )
        used = [candidate.multiplier for candidate in self._baselines + self._candidates]
        with ExitStack() as resources:
            database = resources.enter_context(closing(Store(Path(store))))
            self._workers: Workers = (
                ThisProcess(setup, used) if ray is None else RayCluster(setup, used, ray, workers)
            )
            resources.callback(self._workers.close)
            self._results = Results(database, self._workers.network)
            self._resources = resources.pop_all()
        self.layers = self._workers.network.products
        """How many products each layer makes for one sample."""
        self.calibration = self._workers.network.calibration
        """The input batches with which `anymul.torch.convert` repeats a point's scores."""
        self.evaluations = 0
        """How many results this object has computed, rather than found in the store."""

    def sweep(self) -> list[Point]:
        """The float and exactly quantised baselines, then each multiplier on the whole network."""
        self._check_stored_scores()
        baselines, singles = self._sweep()
        return baselines + singles

    def sensitivity(self) -> dict[str, dict[str, Score]]:
        """By layer and multiplier, the search data's score with the other layers left in float."""
        self.sweep()
        cells = {
            (layer, candidate.name): tuple(candidate if n == layer else _FLOAT for n in self.layers)
            for candidate in self._working()
            for layer in self.layers
        }
        self._evaluate("sensitivity", cells.values(), ["search"])
        self._sensitivity = {layer: {} for layer in self.layers}
        for (layer, name), assignment in cells.items():
            if (scores := self._scores(assignment, "search")) is not None:
                self._sensitivity[layer][name] = Score.of(scores)
        return self._sensitivity

    def search(self, budget: int = 300) -> list[Point]:
        """The front of score against energy, cheapest first, after `budget` more evaluations.

        It is chosen on the search data, and then scored on the held-out data.
        """
        _check_positive(budget=budget)
        if all(candidate.energy_pj is None for candidate in self._candidates):
            raise ValueError("the search needs the multipliers' power: give a file of costs")
        sensitivity = self.sensitivity()
        options = [candidate for candidate in self._working() if candidate.energy_pj is not None]
        if not options:
            raise ValueError("none of the multipliers whose power is known can run")
        baseline = self._sweep()[0][0].search

        def assignment(choice: _search.Choice) -> Assignment:
            return tuple(options[index] for index in choice)

        def loss(choice: _search.Choice) -> float:
            scores = self._scores(assignment(choice), "search")
            return np.inf if scores is None else baseline.mean - Score.of(scores).mean

        def measure(choices: list[_search.Choice]) -> list[float]:
            jobs = self._missing(map(assignment, choices), ["search"])
            bar.total -= len(choices) - len(jobs)
            self._run(jobs, bar)
            return [loss(choice) for choice in choices]

        uniform = [(index,) * len(self.layers) for index in range(len(options))]
        alone = np.array([[row[c.name].mean for c in options] for row in sensitivity.values()])
        with self._bar("search", budget) as bar:
            front = _search.search(
                energy=np.outer(
                    list(self.layers.values()), np.array([c.energy_pj for c in options])
                ),
                loss=baseline.mean - alone,
                noise=(baseline.high - baseline.low) / 4 or 1e-6,
                known={choice: loss(choice) for choice in uniform},
                measure=measure,
                budget=budget,
                seed=self._seed,
            )
        named = {f"front-{n:02}": assignment(choice) for n, choice in enumerate(front, 1)}
        self._evaluate("held-out check", named.values(), ["held_out"])
        self._front = self._points(named.items())
        return self._front

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes the report, CSV files and mappings of the stages that have run to `folder`."""
        write_files(self._findings(), self.calibration, Path(folder))

    def summary(self) -> str:
        """The main findings of the stages that have run, in a few sentences."""
        return "\n".join(self._findings().summary())

    def close(self) -> None:
        """Stops the workers and closes the store."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _findings(self) -> Findings:
        if not self._has_checked_store:
            self._check_stored_scores()
        baselines, singles = self._sweep()
        return Findings(
            metric=self._workers.network.metric,
            layers=self.layers,
            clock_ns=self._clock_ns,
            baselines=baselines,
            singles=singles,
            sensitivity=self._sensitivity,
            front=self._front,
            failures=self.failures,
        )

    def _check_stored_scores(self) -> None:
        """Runs the float model again, for what no digest sees, such as a file that code reads."""
        job = _job((_FLOAT,) * len(self.layers), "search")
        if self._results.get(job) is not None:
            ((_, outcome),) = self._workers.run([job])
            if isinstance(outcome, str):
                raise ValueError(f"the float model fails: {outcome}")
            self._results.keep_to(job, outcome)
        self._has_checked_store = True

    def _working(self) -> list[Candidate]:
        return [candidate for candidate in self._candidates if candidate.name not in self.failures]

    def _sweep(self) -> tuple[list[Point], list[Point]]:
        baselines, singles = (
            [(candidate.name, (candidate,) * len(self.layers)) for candidate in candidates]
            for candidates in (self._baselines, self._working())
        )
        self._evaluate("sweep", [assignment for _, assignment in baselines + singles], _SPLITS)
        return self._points(baselines), self._points(singles)

    def _points(self, named: Iterable[tuple[str, Assignment]]) -> list[Point]:
        """Leaves out those that failed."""
        points = []
        for name, assignment in named:
            search, held_out = (self._scores(assignment, split) for split in _SPLITS)
            if search is None or held_out is None:
                continue
            by_layer = dict(zip(self.layers, assignment, strict=True))
            energies = [
                self.layers[layer] * candidate.energy_pj / 1000
                for layer, candidate in by_layer.items()
                if candidate.energy_pj is not None
            ]
            points.append(
                Point(
                    name=name,
                    mapping={layer: candidate.multiplier for layer, candidate in by_layer.items()},
                    names={layer: candidate.name for layer, candidate in by_layer.items()},
                    energy_nj=sum(energies) if len(energies) == len(assignment) else None,
                    search=Score.of(search),
                    held_out=Score.of(held_out),
                    overall=Score.of(np.concatenate([search, held_out])),
                )
            )
        return points

    def _fail(self, name: str, reason: str) -> None:
        if name not in self.failures:
            self.failures[name] = reason
            _log.warning("left out %s: %s", name, reason)

    def _scores(self, assignment: Assignment, split: Split) -> Samples | None:
        return self._results.get(_job(assignment, split))

    def _bar(self, stage: str, total: int) -> tqdm:
        return tqdm(desc=stage, total=total, unit="run", disable=not self._progress)

    def _missing(
        self, assignments: Iterable[Assignment], splits: Iterable[Split]
    ) -> dict[Job, list[Assignment]]:
        """Multipliers with the same arithmetic share a job."""
        jobs: dict[Job, list[Assignment]] = {}
        for assignment in assignments:
            for split in splits:
                if self._scores(assignment, split) is None:
                    jobs.setdefault(_job(assignment, split), []).append(assignment)
        return jobs

    def _evaluate(
        self, stage: str, assignments: Iterable[Assignment], splits: Iterable[Split]
    ) -> None:
        if jobs := self._missing(assignments, splits):
            with self._bar(stage, len(jobs)) as bar:
                self._run(jobs, bar)

    def _run(self, jobs: dict[Job, list[Assignment]], bar: tqdm) -> None:
        for job, outcome in self._workers.run(list(jobs)):
            bar.update()
            if not isinstance(outcome, str):
                names = dict(zip(self.layers, (c.name for c in jobs[job][0]), strict=True))
                self._results.put(job, names, outcome)
                self.evaluations += 1
                continue
            for assignment in jobs[job]:
                culprits = dict.fromkeys(c.name for c in assignment if c is not _FLOAT)
                if not culprits:
                    raise ValueError(f"the float model fails: {outcome}")
                self._fail(" with ".join(culprits), outcome)


def _job(assignment: Assignment, split: Split) -> Job:
    return Job(split, tuple(candidate.multiplier.fingerprint for candidate in assignment))
