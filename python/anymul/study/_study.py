"""The stages of a study."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from anymul.study import _search, _ties
from anymul.study._circuits import Accumulators, Multipliers
from anymul.study._costs import read_costs
from anymul.study._designs import FLOAT, Design, Formats, design_space
from anymul.study._evaluator import Setup, check_device, is_text
from anymul.study._findings import Findings, Record
from anymul.study._inputs import Function, anchored, anchored_data, anchored_model, is_name
from anymul.study._machine import versions
from anymul.study._output import write_files
from anymul.study._points import Point
from anymul.study._ray import RayCluster
from anymul.study._runner import SPLITS, Assignment, Runner
from anymul.study._scores import Score
from anymul.study._store import Store
from anymul.study._workers import ThisProcess, Workers

# Windows of a text differ far more than two designs do on one window, so their spread is no guide.
_LOG_LIKELIHOOD_THAT_MATTERS = 0.0025
_log = logging.getLogger("anymul.study")


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name} must be positive, not {value}")


def _check(setup: Setup) -> None:
    _check_positive(limit=setup.limit, calibration=setup.calibration, batch_size=setup.batch_size)
    check_device(setup.device)
    if not 0 < setup.held_out < 1:
        raise ValueError(f"held_out must be between 0 and 1, not {setup.held_out}")
    for name, value in ("keep_gib", setup.keep_gib), ("decoders", setup.decoders):
        if value is not None and not value >= 0:
            raise ValueError(f"{name} must be 0 or more, not {value}")


class Study:
    """Finds out which formats, multiplier and accumulator suit which layer of a model.

    Args:
        model: A timm name, a module, or a function that returns one. With a text, a Hugging Face
            name or folder. Wherever a function goes, "file.py:name" or "module:name" does too.
        data: A folder of images, a text file, a loader or dataset, one (inputs, targets) pair, or
            a function that returns one of the last three.
        multipliers: Strings, files, folders and `Multiplier`s, or a mapping from names to them.
        x_formats, w_formats: Format strings, where None or "none" is no format.
        accumulators: As `multipliers`. Each combination of the four that has a meaning is a design.
        tie: Patterns, as in `convert`. The layers of each make one choice together. With a text,
            the default ties each layer to its namesakes in the other blocks.
        store: The SQLite file that keeps the results. What it holds is not computed again.
        costs: A CSV file with the columns name, power_mw and, optionally, delay_ns.
        clock_ns: The time of one product. The default is each circuit's own delay.
        metric: `metric(outputs, targets)` gives one score per sample, where higher is better. The
            default is top-1 accuracy, agreement with the float model if there are no targets, or
            the perplexity of a text.
        transform: Turns a folder's PIL image into a tensor. The default is timm's for the model.
        context: The tokens in each sample of a text. The default is 1,024, or the model's most.
        limit: The most samples to use.
        held_out: The share of the samples that sensitivity and the search never see.
        calibration: How many of the other samples calibrate the quantisation.
        percentile, fold_batch_norm, bias_correction: As in `anymul.torch.convert`.
        keep_gib: Data of up to this size stays in memory, and any more is read for each pass. The
            default is 1 GiB, or a third of the GPU's free memory.
        decoders: The processes that read a folder (one per core, up to 16) or a dataset (none).
        device: "cpu" or "cuda". The default is the GPU, if there is one.
        ray: The address of a Ray cluster to run on.
        workers: How many Ray workers to ask for. The default is one per GPU, or else one per node.
    """

    def __init__(
        self,
        model: nn.Module | Function | os.PathLike[str],
        data: Any,
        multipliers: Multipliers,
        *,
        x_formats: Formats = None,
        w_formats: Formats = None,
        accumulators: Accumulators = "exact",
        tie: str | Iterable[str] | None = None,
        store: str | os.PathLike[str] = "study.sqlite",
        costs: str | os.PathLike[str] | None = None,
        clock_ns: float | None = None,
        metric: Function | None = None,
        transform: Function | None = None,
        context: int | None = None,
        limit: int | None = None,
        held_out: float = 0.5,
        calibration: int = 256,
        percentile: float | None = None,
        fold_batch_norm: bool = False,
        bias_correction: bool = False,
        batch_size: int = 250,
        keep_gib: float | None = None,
        decoders: int | None = None,
        seed: int = 0,
        device: str | None = None,
        ray: str | None = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> None:
        _check_positive(clock_ns=clock_ns, workers=workers)
        data = anchored_data(data)
        self._setup = Setup(
            model=anchored_model(model, for_text=is_text(data)),
            data=data,
            metric=anchored(metric),
            transform=anchored(transform),
            context=context,
            limit=limit,
            held_out=held_out,
            calibration=calibration,
            percentile=percentile,
            fold_batch_norm=fold_batch_norm,
            bias_correction=bias_correction,
            batch_size=batch_size,
            keep_gib=keep_gib,
            decoders=decoders,
            seed=seed,
            device=device,
        )
        _check(self._setup)
        listed = read_costs(Path(costs)) if costs else {}
        self._space = design_space(
            multipliers, x_formats, w_formats, accumulators, listed, clock_ns
        )
        self.failures = self._space.failures
        """Why each input or design that was left out could not be read or run."""
        for name, reason in self.failures.items():
            _log.warning("left out %s: %s", name, reason)
        if not self._space.designs:
            raise ValueError(
                "the study has no multiplier that can be read and fits its formats and accumulators"
            )
        if caveat := self._space.caveat:
            _log.warning("%s", caveat)
        self._baselines = self._space.baselines
        self._sensitivity: dict[str, dict[str, Score]] = {}
        self._front: list[Point] = []
        self._budget: int | None = None

        used = self._baselines + self._space.designs
        with ExitStack() as resources:
            database = resources.enter_context(closing(Store(Path(store))))
            pool: Workers = (
                ThisProcess(self._setup, used)
                if ray is None
                else RayCluster(self._setup, used, ray, workers)
            )
            resources.callback(pool.close)
            self._network = pool.network
            self._runner = Runner(pool, database, used, self.failures, progress=progress)
            self.layers = self._network.products
            """How many products each layer makes for one sample."""
            if tie is None:
                tie = _ties.across_blocks(self.layers) if self._network.context else []
            self.groups = _ties.tied(self.layers, [tie] if isinstance(tie, str) else list(tie))
            """The layers that make each choice, by their pattern or by the one layer's name."""
            self._resources = resources.pop_all()
        self.calibration = self._network.calibration
        """The input batches with which `anymul.torch.convert` repeats a point's scores."""

    @property
    def evaluations(self) -> int:
        """How many results this object has computed, rather than found in the store."""
        return self._runner.evaluations

    @property
    def can_search(self) -> bool:
        """Whether there is something to save: energy that is known, or the weights' size."""
        return bool(self._search_costs(self._options()))

    def sweep(self) -> list[Point]:
        """The float and exactly quantised baselines, then each design on the whole network."""
        self._runner.check_stored_scores()
        baselines, singles = self._sweep()
        return baselines + singles

    def sensitivity(self) -> dict[str, dict[str, Score]]:
        """By group and design, the search data's score with the other layers left in float."""
        self.sweep()
        cells = {
            (group, design.name): self._alone(group, design)
            for design in self._working()
            for group in self.groups
        }
        self._runner.evaluate("sensitivity", cells.values(), ["search"])
        self._sensitivity = {group: {} for group in self.groups}
        for (group, name), assignment in cells.items():
            if (scores := self._runner.scores(assignment, "search")) is not None:
                self._sensitivity[group][name] = self._runner.scale.score(scores)
        return self._sensitivity

    def search(self, budget: int = 300) -> list[Point]:
        """The front of score against energy and size, cheapest first, after `budget` evaluations.

        It is chosen on the search data, and then scored on the held-out data.
        """
        _check_positive(budget=budget)
        if self.can_search:
            self.sensitivity()
        options, runner = self._options(), self._runner
        if not (costs := self._search_costs(options)):
            raise ValueError(
                "the search needs multipliers that run and whose power is known: give a file of "
                "costs, or else several weight formats"
            )
        scores = runner.scores(self._assignment({}), "search")
        assert scores is not None
        baseline = Score.of(scores)

        def assignment(choice: _search.Choice) -> Assignment:
            return self._assignment(
                dict(zip(self.groups, (options[i] for i in choice), strict=True))
            )

        def loss(assignment: Assignment) -> float:
            scores = runner.scores(assignment, "search")
            return np.inf if scores is None else baseline.mean - Score.of(scores).mean

        def measure(choices: list[_search.Choice]) -> list[float]:
            jobs = runner.missing(map(assignment, choices), ["search"])
            bar.total -= len(choices) - len(jobs)
            runner.run(jobs, bar)
            return [loss(assignment(choice)) for choice in choices]

        uniform = [(index,) * len(self.groups) for index in range(len(options))]
        noise = (baseline.high - baseline.low) / 4 or 1e-6
        with runner.bar("search", budget) as bar:
            front = _search.search(
                costs=np.array(costs, np.float64),
                loss=np.array([[loss(self._alone(g, d)) for d in options] for g in self.groups]),
                noise=_LOG_LIKELIHOOD_THAT_MATTERS if self._network.is_perplexity else noise,
                known={choice: loss(assignment(choice)) for choice in uniform},
                measure=measure,
                budget=budget,
                seed=self._setup.seed,
            )
        named = {f"front-{n:02}": assignment(choice) for n, choice in enumerate(front, 1)}
        runner.evaluate("held-out check", named.values(), ["held_out"])
        self._front, self._budget = runner.points(named.items()), budget
        return self._front

    def write(self, folder: str | os.PathLike[str], *, command: str | None = None) -> None:
        """Writes the report, plots, tables and mappings of the stages that have run to `folder`.

        The report records `command`, which by default is the name of the running script.
        """
        write_files(self._findings(command), self.calibration, Path(folder))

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

    def _working(self) -> list[Design]:
        return [design for design in self._space.designs if design.name not in self.failures]

    def _options(self) -> list[Design]:
        """For the search. If any design's energy is known, it takes only those."""
        working = self._working()
        return [design for design in working if design.energy_pj is not None] or working

    def _sizes_vary(self, designs: list[Design]) -> bool:
        return bool(self._network.weights) and len({design.w_format for design in designs}) > 1

    def _search_costs(self, options: list[Design]) -> list[list[list[float]]]:
        """By kind of cost, group and option."""
        kinds = []
        if any(design.energy_pj is not None for design in options):
            kinds.append(self._runner.energy_nj)
        if self._sizes_vary(options):
            kinds.append(self._runner.weight_bytes)
        return [
            [[sum(cost(n, d) for n in layers) for d in options] for layers in self.groups.values()]
            for cost in kinds
        ]

    def _assignment(self, by_group: dict[str, Design]) -> Assignment:
        """The other groups stay in float."""
        chosen = {n: design for group, design in by_group.items() for n in self.groups[group]}
        return tuple(chosen.get(layer, FLOAT) for layer in self.layers)

    def _alone(self, group: str, design: Design) -> Assignment:
        return self._assignment({group: design})

    def _sweep(self) -> tuple[list[Point], list[Point]]:
        baselines, singles = (
            [(design.name, (design,) * len(self.layers)) for design in designs]
            for designs in (self._baselines, self._working())
        )
        self._runner.evaluate("sweep", [each for _, each in baselines + singles], SPLITS)
        return self._runner.points(baselines), self._runner.points(singles)

    def _findings(self, command: str | None = None) -> Findings:
        if not self._runner.has_checked_store:
            self._runner.check_stored_scores()
        baselines, singles = self._sweep()
        return Findings(
            metric=self._network.metric,
            is_perplexity=self._network.is_perplexity,
            context=self._network.context,
            layers=self.layers,
            groups=self.groups,
            space=self._space,
            sizes_vary=self._sizes_vary(self._working()),
            baselines=baselines,
            singles=singles,
            sensitivity=self._sensitivity,
            front=self._front,
            record=self._record(command),
        )

    def _record(self, command: str | None) -> Record:
        """Names no folder, except in the command, since the report may be sent to others."""
        setup, model = self._setup, self._setup.model
        if is_name(model) and Path(str(model)).is_absolute():
            model = Path(str(model)).name
        settings = {
            "model": model if is_name(setup.model) else None,
            "data": setup.data.name if isinstance(setup.data, Path) else None,
            "context": self._network.context,
            "limit": setup.limit,
            "held_out": setup.held_out,
            "calibration": setup.calibration,
            "percentile": setup.percentile,
            "fold_batch_norm": setup.fold_batch_norm,
            "bias_correction": setup.bias_correction,
            "batch_size": self._network.batch_size,
            "budget": self._budget,
            "seed": setup.seed,
        }
        machines = self._runner.machines
        return Record(
            command=command
            or f"anymul.study.Study, called from {Path(sys.argv[0]).name or 'Python'}",
            settings={name: value for name, value in settings.items() if value is not None},
            hardware=sorted({machine.hardware for machine in machines}),
            software=sorted({machine.software for machine in machines})
            + versions(["pymoo"] if self._front else []),
        )
