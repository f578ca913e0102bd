"""Evaluations on a Ray cluster, whose nodes may come and go."""

from __future__ import annotations

import logging
import math
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

import anymul
from anymul.study._designs import Design
from anymul.study._evaluator import Evaluator, Job, Network, Outcome, Setup
from anymul.study._machine import Machine

_MAX_LOSSES = 3
_CONNECT_SECONDS = 10
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_OF_SILENT_WAITING = 60
_MOST_JOBS_PER_CALL = 64
_log = logging.getLogger("anymul.study")


class _Actor:
    def load(self, setup: Setup, designs: list[Design], threads: int) -> Network:
        anymul.set_num_threads(threads)
        torch.set_num_threads(threads)
        self._evaluator = Evaluator(setup, designs)
        return self._evaluator.network

    def evaluate(self, jobs: list[Job]) -> dict[Job, Outcome]:
        return self._evaluator.evaluate(jobs)


@dataclass
class _Worker:
    actor: Any
    jobs: list[Job]
    """Those that it has been given, and has not answered."""
    network: Network | None = None
    """None while it waits for a node or loads."""


def _share_out(nodes: list[dict[str, float]], use_gpus: bool, count: int | None) -> tuple[int, int]:
    """How many workers there are, and the cores of each: one per GPU, or else one per node."""
    nodes = [node for node in nodes if node.get("GPU" if use_gpus else "CPU", 0) >= 1]
    if not nodes:
        return 0, 0
    if use_gpus:
        cores = min(node.get("CPU", 0) // node["GPU"] for node in nodes)
        return count or int(sum(node["GPU"] for node in nodes)), int(cores)
    count = count or len(nodes)
    per_node = -(-count // len(nodes))
    return count, max(int(min(node["CPU"] for node in nodes) // per_node), 1)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying a wrong address for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if port.isdecimal():
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except OSError as error:
            raise ConnectionError(f"no Ray cluster answers at {address}: {error}") from None


class RayCluster:
    """A lost worker's jobs go to others. Workers that have no node are what an autoscaler sees."""

    def __init__(
        self, setup: Setup, designs: list[Design], address: str, count: int | None
    ) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        self._ray, self._count = ray, count
        self._owns_connection = not ray.is_initialized()
        self._idle: list[_Worker] = []
        self._busy: dict[Any, _Worker] = {}
        """By the reply that is awaited."""
        self._losses: Counter[Job | None] = Counter()
        """Of workers, in turn, by the job that they had. Under None, those that were loading."""
        if self._owns_connection:
            _check_reachable(address)
            ray.init(address)
        try:
            self.network = self._start(setup, designs)
        except BaseException:
            self.close()
            raise

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]

    def _start(self, setup: Setup, designs: list[Design]) -> Network:
        if setup.device is None:
            has_gpus = any("GPU" in node for node in self._nodes())
            setup = replace(setup, device="cuda" if has_gpus else "cpu")
            if not has_gpus:
                _log.warning(
                    "the Ray cluster has no GPU at present, so the study runs on CPUs: give the "
                    "device cuda to ask the cluster for GPU nodes, or cpu to confirm this"
                )
        self._use_gpus = setup.device != "cpu"
        self._actor = self._ray.remote(_Actor)
        self._load_arguments = self._ray.put(setup), self._ray.put(designs)
        self._wait_for_a_node()
        while not self._idle:
            self._next_reply()
        network = self._idle[0].network
        assert network is not None
        return network

    def _has_a_node(self) -> bool:
        return _share_out(self._nodes(), self._use_gpus, None)[0] > 0

    def _wait_for_a_node(self) -> None:
        """A worker's share of the cores depends on its node, so idle actors ask for the first."""
        if self._has_a_node():
            return
        count, kind = self._count or 1, "GPU" if self._use_gpus else "CPU"
        _log.warning("the Ray cluster has no %s: asked for %d, and waiting for a node", kind, count)
        # Not tasks: cancelling one just as it ends can abort the calling process.
        least = self._actor.options(num_cpus=int(not self._use_gpus), num_gpus=int(self._use_gpus))
        stand_ins = [least.remote() for _ in range(count)]
        try:
            while not self._has_a_node():
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            for actor in stand_ins:
                self._ray.kill(actor)

    def _grow(self) -> None:
        """Starts workers for the nodes that have joined."""
        if self._losses[None] >= _MAX_LOSSES:
            return
        count, cores = _share_out(self._nodes(), self._use_gpus, self._count)
        for _ in range(count - len(self._idle) - len(self._busy)):
            self._cores = cores
            self._add_worker()

    def _add_worker(self) -> None:
        actor = self._actor.options(
            num_cpus=self._cores, num_gpus=int(self._use_gpus), scheduling_strategy="SPREAD"
        ).remote()
        reply = actor.load.remote(*self._load_arguments, max(self._cores, 1))
        self._busy[reply] = _Worker(actor, [])

    def _wait(self) -> Any:
        patience = time.monotonic() + _SECONDS_OF_SILENT_WAITING
        while True:
            self._grow()
            ready, _ = self._ray.wait(list(self._busy), timeout=_SECONDS_BETWEEN_LOOKS)
            if ready:
                return ready[0]
            if time.monotonic() > patience and not any(w.network for w in self._busy.values()):
                _log.warning("no Ray worker is ready yet: they are loading, or waiting for a node")
                patience = math.inf

    def _next_reply(self) -> tuple[_Worker, list[Job], dict[Job, Outcome]]:
        """Waits for any worker. Returns it, the jobs that it had, and the outcomes of some."""
        errors = self._ray.exceptions
        worker = self._busy.pop(ready := self._wait())
        jobs, worker.jobs = worker.jobs, []
        try:
            reply = self._ray.get(ready)
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            self._replace(worker, jobs, error)
            return worker, jobs, {}
        except errors.RayTaskError as error:
            self._ray.kill(worker.actor)
            if isinstance(error.cause, ImportError | OSError | TypeError | ValueError):
                raise error.cause from None  # The user's input is at fault, and this says how.
            raise
        self._idle.append(worker)
        if isinstance(reply, Network):
            self._losses.pop(None, None)
            worker.network = reply
            return worker, [], {}
        return worker, jobs, reply

    def _replace(self, worker: _Worker, jobs: list[Job], error: Exception) -> None:
        self._ray.kill(worker.actor)
        self._losses.update(jobs)
        self._losses[None] += not jobs
        if jobs or self._losses[None] < _MAX_LOSSES:
            self._add_worker()
        elif not (self._idle or self._busy):
            raise ChildProcessError(f"every worker died while loading: {error}") from None

    def _hand_out(self, waiting: list[Job]) -> None:
        while waiting and self._idle:
            workers = len(self._idle) + sum(bool(w.network) for w in self._busy.values())
            worker = self._idle.pop()
            if worker.network != self.network:
                self._ray.kill(worker.actor)
                raise ValueError("the workers loaded different models or data")
            worker.jobs = waiting[:1]
            # A job that may have ended a worker runs alone, so that no other gets the blame.
            if not (worker.network.is_kept or self._losses[waiting[0]] > 1):
                alike = [j for j in waiting if j.split == waiting[0].split and self._losses[j] < 2]
                worker.jobs = alike[: min(math.ceil(len(waiting) / workers), _MOST_JOBS_PER_CALL)]
            waiting[:] = [job for job in waiting if job not in worker.jobs]
            self._busy[worker.actor.evaluate.remote(worker.jobs)] = worker

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome, Machine]]:
        waiting, unfinished = list(jobs), set(jobs)
        while unfinished:
            self._hand_out(waiting)
            worker, given, outcomes = self._next_reply()
            for job in filter(unfinished.__contains__, given):
                if job not in outcomes and self._losses[job] < _MAX_LOSSES:
                    waiting.append(job)
                    continue
                unfinished.remove(job)
                self._losses.pop(job, None)
                outcome = outcomes.get(job, f"it ended {_MAX_LOSSES} workers in turn")
                yield job, outcome, (worker.network or self.network).machine

    def close(self) -> None:
        for worker in [*self._idle, *self._busy.values()]:
            self._ray.kill(worker.actor)
        self._idle, self._busy = [], {}
        if self._owns_connection:
            self._ray.shutdown()
            self._owns_connection = False
