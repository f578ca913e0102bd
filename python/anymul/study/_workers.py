"""Where evaluations run."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import anymul
from anymul.study._designs import Design
from anymul.study._evaluator import Evaluator, Job, Network, Outcome, Setup
from anymul.study._machine import Machine


class Workers(Protocol):
    network: Network

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome, Machine]]:
        """Yields each outcome as it finishes."""

    def close(self) -> None: ...


class ThisProcess:
    def __init__(self, setup: Setup, designs: list[Design]) -> None:
        with ThreadPoolExecutor(anymul.num_threads()) as threads:
            # Factorising takes the CPU a moment per table, which a GPU would spend waiting.
            for design in designs:
                threads.submit(getattr, design.multiplier, "terms")
            self._evaluator = Evaluator(setup, designs)
        self.network = self._evaluator.network

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome, Machine]]:
        waiting = dict.fromkeys(jobs)
        while waiting:
            for job, outcome in self._evaluator.evaluate(list(waiting)).items():
                del waiting[job]
                yield job, outcome, self.network.machine

    def close(self) -> None:
        self.__dict__.pop("_evaluator", None)
