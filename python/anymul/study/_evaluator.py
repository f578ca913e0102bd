"""One copy of the model and the data, which scores assignments of designs to layers."""

from __future__ import annotations

import itertools
import logging
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

import anymul
import anymul.torch
from anymul.study import _inputs, _labels
from anymul.study._batches import Batch, Inputs
from anymul.study._chance import seeded
from anymul.study._content import Content, digest
from anymul.study._data import Data, Source, Split
from anymul.study._designs import Design, keywords
from anymul.study._digests import behaviour_digest
from anymul.study._loaders import Loader
from anymul.study._machine import Machine, this_machine
from anymul.study._packages import package_digest
from anymul.study._scores import Samples
from anymul.study._sizes import Weights, weights_of
from anymul.study._text import Text, log_likelihood
from anymul.torch._adoption import conversion_of

# A pass over data that is not kept ends in about this time, since a kill loses all of it. But it
# takes enough jobs to outlast the reading several times.
_SECONDS_PER_PASS = 300
_SCORING_PER_READING = 4
_MOST_DECODERS = 16
_log = logging.getLogger("anymul.study")


@dataclass(frozen=True)
class Setup:
    """What a worker needs to load the model and the data. `Study` explains the fields."""

    model: nn.Module | _inputs.Function
    data: Any
    metric: _inputs.Function | None
    transform: _inputs.Function | None
    context: int | None
    limit: int | None
    held_out: float
    calibration: int
    percentile: float | None
    fold_batch_norm: bool
    bias_correction: bool
    batch_size: int
    keep_gib: float | None
    decoders: int | None
    seed: int
    device: str | None


@dataclass(frozen=True)
class Network:
    """What a worker has loaded."""

    digests: dict[Split, str]
    """Of a split's data, the options, the metric and the model's weights and behaviour."""
    code_digest: str = field(compare=False)
    """Of the whole model and the installed packages, which may differ from node to node."""
    obstacle: str | None = field(compare=False)
    """What the digests could not cover."""
    products: dict[str, int]
    """For one sample, by layer."""
    weights: dict[str, Weights]
    metric: str
    is_perplexity: bool
    context: int | None
    """The tokens of each sample, if the data is a text."""
    batch_size: int
    calibration: list[Inputs] = field(compare=False)
    is_kept: bool = field(compare=False)
    """Whether the data stays in memory."""
    machine: Machine = field(compare=False)


class Job(NamedTuple):
    split: Split
    keys: tuple[str, ...]
    """Of each layer's design."""


Outcome: TypeAlias = Samples | str
"""A job's scores, or why it has none."""


def is_text(data: Any) -> bool:
    return isinstance(data, Path) and data.is_file()


def check_device(name: str | None) -> None:
    if name is not None and name.partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"the device must be cpu, cuda or cuda:N, not {name!r}")


def _choose_device(name: str | None) -> torch.device:
    has_gpu = anymul.cuda_device_count() > 0 and torch.cuda.is_available()
    device = torch.device(name or ("cuda" if has_gpu else "cpu"))
    if device.type == "cuda" and not has_gpu:
        raise ValueError(f"the device is {name}, but there is no GPU that anymul can use")
    return device


def _source(setup: Setup, model: nn.Module) -> Source:
    data = setup.data
    if setup.context is not None and not is_text(data):
        _log.warning("the context is not used, as the data is not a text")
    if isinstance(data, Path) and data.is_dir():
        from anymul.study._images import ImageFolder  # timm takes seconds to import.

        transform = None if setup.transform is None else _inputs.load_function(setup.transform)
        cores = min(anymul.num_threads(), _MOST_DECODERS)
        decoders = cores if setup.decoders is None else setup.decoders
        has_own_metric = setup.metric is not None
        return ImageFolder(
            data, model, transform, setup.limit, decoders, has_own_metric=has_own_metric
        )
    if setup.transform is not None:
        _log.warning("the transform is not used, as the data is not a folder of images")
    if is_text(data):
        return Text(data, model, setup.context, setup.limit)
    return Loader(data, setup.limit, setup.decoders or 0)


class Evaluator:
    def __init__(self, setup: Setup, designs: list[Design]) -> None:
        self._setup = setup
        self._designs = {design.key: design for design in designs}
        self._device = _choose_device(setup.device)
        if isinstance(setup.data, Path) and not setup.data.exists():
            raise ValueError(
                f"the data {setup.data} is neither a folder, a text file nor file.py:function"
            )
        default = log_likelihood if is_text(setup.data) else _labels.top1
        self._metric = _inputs.load_function(setup.metric or default)
        self._answers: dict[Split, list[Tensor]] = {}
        """The float model's, batch by batch, where they stand in for targets."""
        with seeded(setup.seed), torch.no_grad(), ThreadPoolExecutor() as threads:
            self._model = _inputs.load_model(
                setup.model, self._device, for_text=is_text(setup.data)
            )
            self.network = self._load(threads)

    def _load(self, threads: ThreadPoolExecutor) -> Network:
        setup, source = self._setup, _source(self._setup, self._model)
        batch_size, context = setup.batch_size, None
        if isinstance(source, Text):
            batch_size, context = min(batch_size, source.most_per_batch), source.context
        data = self._data = Data(source, self._device, setup.keep_gib, batch_size)
        data.divide(setup.held_out, setup.calibration, setup.seed)

        probe, content = data.calibration[0].rows(slice(1)).to(self._device), Content()
        metric_digest, model_digest = content.of(self._metric), content.of(self._model)
        behaviour = behaviour_digest(self._model, probe, content)
        packages = threads.map(package_digest, sorted(content.packages))
        anymul.torch.convert(
            self._model,
            "exact",
            inplace=True,
            calibration=self._calibration_inputs(),
            percentile=setup.percentile,
            fold_batch_norm=setup.fold_batch_norm,
        )
        products, weights = self._layers(probe)
        shared = digest(
            anymul.__version__,
            self._device.type,
            behaviour,
            metric_digest,
            data.calibration_digest,
            [setup.percentile, setup.fold_batch_norm, setup.bias_correction],
            list(products),
        )
        readers = ["tokenizers"] if context else ["PIL"] if isinstance(setup.data, Path) else []
        return Network(
            digests={split: digest(shared, own) for split, own in data.digests.items()},
            metric=self._prepare_metric(probe),
            code_digest=digest(model_digest, *packages),
            obstacle=content.obstacle,
            products=products,
            weights=weights,
            is_perplexity=self._metric is log_likelihood,
            context=context,
            batch_size=batch_size,
            calibration=self._calibration_inputs(),
            is_kept=data.is_kept,
            machine=this_machine(self._device, [*content.packages, *readers]),
        )

    def _calibration_inputs(self) -> list[Inputs]:
        return [batch.copy().inputs for batch in self._data.calibration]

    def _inputs_of(self, batches: list[Batch]) -> Iterable[Inputs]:
        return (batch.to(self._device).copy().inputs for batch in batches)

    def _products(self, batches: list[Batch]) -> Counter[str]:
        products: Counter[str] = Counter()
        for inputs in self._inputs_of(batches):
            for layer in anymul.torch.report(self._model, inputs).layers:
                products[layer.name] += layer.products
        return products

    def _layers(self, probe: Batch) -> tuple[dict[str, int], dict[str, Weights]]:
        """The probe's products, or a mean where other samples reach other layers, as experts do."""
        products, batches = dict(self._products([probe])), [probe]
        if not conversion_of(self._model).ranges.keys() <= products.keys():
            batches = self._data.calibration
            of_many, samples = self._products(batches), sum(map(len, batches))
            products = {name: round(of_many[name] / samples) for name in {**products, **of_many}}
        if not products:
            raise ValueError("the model has no convolution, linear layer or attention product")
        return products, weights_of(self._model, self._inputs_of(batches))

    def _prepare_metric(self, probe: Batch) -> str:
        """Checks that it can score the data, and returns its name."""
        if len(self._data.has_targets) > 1:
            raise ValueError("some batches have targets, and others have none")
        if self._metric is _labels.top1 and probe.targets is None:
            self._answers = {
                split: [self._answer(batch) for batch in self._data.batches(split)]
                for split in self._data.counts
            }
            return "agreement"
        self._check_labels(probe)
        self._score(probe)
        if self._setup.metric is None:
            return "perplexity" if self._metric is log_likelihood else "accuracy"
        return getattr(self._metric, "__name__", "score")

    def _answer(self, batch: Batch) -> Tensor:
        labels = _labels.predictions(batch.to(self._device).copy().through(self._model), len(batch))
        if (labels == _labels.NO_CLASS).any():
            raise ValueError("the float model gives NaN, so it has no answer to agree with")
        return labels

    def _check_labels(self, probe: Batch) -> None:
        classes, labels = _labels.class_count(probe.copy().through(self._model)), self._data.labels
        if classes and labels and (fault := _labels.impossible_labels(labels, classes)):
            if self._metric is _labels.top1:
                raise ValueError(f"{fault}: renumber them, leave them out or give a metric")
            if not labels[0].is_floating_point():
                _log.warning("%s: the metric must allow for that", fault)

    def _score(self, batch: Batch) -> Tensor:
        batch = batch.copy()
        scores = torch.as_tensor(self._metric(batch.through(self._model), batch.targets))
        if scores.shape != (len(batch),):
            raise TypeError(
                f"the metric must return one score per sample, of shape {(len(batch),)}, "
                f"not {tuple(scores.shape)}"
            )
        return scores.to(torch.float32, copy=True)  # The metric may use its memory again.

    def _switch_to(self, job: Job, corrections: dict[Job, Any]) -> None:
        designs = (self._designs[key] for key in job.keys)
        chosen = keywords(dict(zip(self.network.products, designs, strict=True)))
        anymul.torch.set_multiplier(self._model, **chosen)
        if self._setup.bias_correction:
            conversion = conversion_of(self._model)
            if job not in corrections:
                anymul.torch.correct_bias(self._model, self._calibration_inputs())
                corrections[job] = conversion.corrections
            conversion.corrections = corrections[job]

    @torch.no_grad()
    def evaluate(self, jobs: list[Job]) -> dict[Job, Outcome]:
        """The first job, and as many more of its split as should share one pass over the data."""
        data, split = self._data, jobs[0].split
        jobs = jobs[:1] if data.is_kept else [job for job in jobs if job.split == split]
        seconds = max(_SECONDS_PER_PASS, _SCORING_PER_READING * data.seconds_to_read)
        scores: dict[Job, Tensor] = {}
        faults: dict[Job, Outcome] = {}
        corrections: dict[Job, Any] = {}
        present, done = None, 0
        answers = self._answers.get(split) or itertools.repeat(None)
        for batch, answer in zip(data.batches(split), answers, strict=False):
            batch = (batch if answer is None else batch.with_targets(answer)).to(self._device)
            deadline = time.monotonic() + seconds * len(batch) / data.counts[split]
            for job in jobs:
                try:
                    if job != present:
                        self._switch_to(present := job, corrections)
                    part = self._score(batch)
                except (TypeError, ValueError) as error:
                    faults[job] = str(error)
                    continue
                if job not in scores:
                    scores[job] = part.new_empty(data.counts[split])
                scores[job][done : done + len(batch)] = part
                if not done and len(jobs) > 1 and self._is_past(deadline):
                    break
            jobs, done = [job for job in scores if job not in faults], done + len(batch)
            if not jobs:
                break
        return {job: scores[job].cpu().numpy() for job in jobs} | faults

    def _is_past(self, deadline: float) -> bool:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.monotonic() > deadline
