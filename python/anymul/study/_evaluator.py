"""One copy of the model and the data, which scores one assignment of multipliers at a time."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

import anymul
import anymul.torch
from anymul import Multiplier
from anymul.study import _inputs, _labels
from anymul.study._batches import Batch, Inputs, select
from anymul.study._content import Content, digest
from anymul.study._digests import behaviour_digest, data_digest
from anymul.study._packages import package_digest
from anymul.study._points import Samples

Split: TypeAlias = Literal["search", "held_out"]

_MIN_SAMPLES_PER_SPLIT = 2
_log = logging.getLogger("anymul.study")


@dataclass(frozen=True)
class Setup:
    """What a worker needs to load the model and the data. `Study` explains the fields."""

    model: nn.Module | _inputs.Function
    data: Any
    metric: _inputs.Function | None
    transform: _inputs.Function | None
    limit: int | None
    held_out: float
    calibration: int
    percentile: float | None
    fold_batch_norm: bool
    bias_correction: bool
    batch_size: int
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
    metric: str
    calibration: list[Inputs] = field(compare=False)


class Job(NamedTuple):
    split: Split
    fingerprints: tuple[str, ...]
    """Of each layer's multiplier."""


Outcome: TypeAlias = Samples | str
"""A job's scores, or why it has none."""


def _choose_device(name: str | None) -> torch.device:
    has_gpu = anymul.cuda_device_count() > 0 and torch.cuda.is_available()
    if name is not None and name.partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    device = torch.device(name or ("cuda" if has_gpu else "cpu"))
    if device.type == "cuda" and not has_gpu:
        raise ValueError(f"the device is {name}, but there is no GPU that anymul can use")
    return device


def _home(batches: list[Batch], device: torch.device) -> torch.device:
    """Where the data stays between evaluations: on the GPU, if it leaves room there."""
    size = sum(tensor.nbytes for batch in batches for tensor in batch.tensors.values())
    fits = device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 3
    return device if fits else torch.device("cpu")


class Evaluator:
    def __init__(self, setup: Setup, multipliers: list[Multiplier]) -> None:
        self._setup = setup
        self._multipliers = {multiplier.fingerprint: multiplier for multiplier in multipliers}
        self._device = _choose_device(setup.device)
        self._metric = _inputs.load_function(setup.metric or _labels.top1)
        with _inputs.seeded(setup.seed), torch.no_grad():
            model = copy.deepcopy(_inputs.load_model(setup.model)).to(self._device).eval()
            batches = _inputs.load_batches(
                setup.data,
                model,
                setup.transform,
                setup.limit,
                has_own_metric=setup.metric is not None,
            )
            self._divide(list(batches))
            self._model = anymul.torch.convert(
                model,
                "exact",
                calibration=self._calibration_inputs(),
                percentile=setup.percentile,
                fold_batch_norm=setup.fold_batch_norm,
            )
            self.network = self._describe(model)

    def _divide(self, batches: list[Batch]) -> None:
        setup = self._setup
        count = sum(map(len, batches))
        searched = count - round(count * setup.held_out)
        if min(searched, count - searched) < _MIN_SAMPLES_PER_SPLIT:
            raise ValueError(
                f"{count} samples are too few to hold {setup.held_out:.0%} of them out"
            )
        home = _home(batches, self._device)
        batches = [batch.to(home) for batch in batches]
        rank = np.random.default_rng(setup.seed).permutation(count)
        self._splits: dict[Split, list[Batch]] = {
            "search": list(select(batches, rank < searched, setup.batch_size)),
            "held_out": list(select(batches, rank >= searched, setup.batch_size)),
        }
        chosen = rank < min(setup.calibration, searched)
        cpu = torch.device("cpu")
        self._calibration = [batch.to(cpu) for batch in select(batches, chosen, setup.batch_size)]

    def _calibration_inputs(self) -> list[Inputs]:
        return [batch.copy().inputs for batch in self._calibration]

    def _products(self, batches: list[Batch]) -> Counter[str]:
        products: Counter[str] = Counter()
        for batch in batches:
            inputs = batch.to(self._device).copy().inputs
            for layer in anymul.torch.report(self._model, inputs).layers:
                products[layer.name] += layer.products
        return products

    def _products_per_sample(self, probe: Batch) -> dict[str, int]:
        """The probe's, or a mean where other samples reach other layers, as with experts."""
        of_one, of_many = self._products([probe]), self._products(self._calibration)
        if of_many.keys() <= of_one.keys():
            return dict(of_one)
        samples = sum(map(len, self._calibration))
        return {name: round(of_many[name] / samples) for name in {**of_one, **of_many}}

    def _describe(self, original: nn.Module) -> Network:
        setup = self._setup
        probe = self._splits["search"][0].rows(slice(1)).to(self._device)
        products = self._products_per_sample(probe)
        if not products:
            raise ValueError("the model has no convolution, linear layer or attention product")
        content = Content()
        metric_digest, model_digest = content.of(self._metric), content.of(original)
        shared = digest(
            anymul.__version__,
            self._device.type,
            behaviour_digest(original, probe, content),
            metric_digest,
            data_digest(self._calibration),
            [setup.percentile, setup.fold_batch_norm, setup.bias_correction],
            list(products),
        )
        digests = {name: digest(shared, data_digest(data)) for name, data in self._splits.items()}
        code_digest = digest(model_digest, *map(package_digest, sorted(content.packages)))

        metric = "accuracy" if setup.metric is None else getattr(self._metric, "__name__", "score")
        if setup.metric is None and probe.targets is None:
            metric = "agreement"
            probe = self._labelled_by_the_model(probe)
            for batches in self._splits.values():
                batches[:] = map(self._labelled_by_the_model, batches)
        else:
            self._check_labels(probe)
        self._score(probe)
        calibration = self._calibration_inputs()
        return Network(digests, code_digest, content.obstacle, products, metric, calibration)

    def _labelled_by_the_model(self, batch: Batch) -> Batch:
        outputs = batch.to(self._device).copy().through(self._model)
        labels = _labels.predictions(outputs, len(batch))
        if (labels == _labels.NO_CLASS).any():
            raise ValueError("the float model gives NaN, so it has no answer to agree with")
        return batch.with_targets(labels)

    def _check_labels(self, probe: Batch) -> None:
        classes = _labels.class_count(probe.copy().through(self._model))
        batches = [batch for split in self._splits.values() for batch in split]
        targets = [batch.targets for batch in batches if batch.targets is not None]
        if 0 < len(targets) < len(batches):
            raise ValueError("some batches have targets, and others have none")
        if not (classes and targets and all(map(_labels.is_one_per_sample, targets))):
            return
        if fault := _labels.impossible_labels(targets, classes):
            if self._metric is _labels.top1:
                raise ValueError(f"{fault}: renumber them, leave them out or give a metric")
            if not targets[0].is_floating_point():
                _log.warning("%s: the metric must allow for that", fault)

    def _score(self, batch: Batch) -> Tensor:
        batch = batch.to(self._device).copy()
        scores = torch.as_tensor(self._metric(batch.through(self._model), batch.targets))
        if scores.shape != (len(batch),):
            raise TypeError(
                f"the metric must return one score per sample, of shape {(len(batch),)}, "
                f"not {tuple(scores.shape)}"
            )
        return scores.to(torch.float32, copy=True)  # The metric may use its memory again.

    @torch.no_grad()
    def evaluate(self, job: Job) -> Outcome:
        chosen = (self._multipliers[fingerprint] for fingerprint in job.fingerprints)
        try:
            anymul.torch.set_multiplier(
                self._model, dict(zip(self.network.products, chosen, strict=True))
            )
            if self._setup.bias_correction:
                anymul.torch.correct_bias(self._model, self._calibration_inputs())
            return (
                torch.cat([self._score(batch) for batch in self._splits[job.split]]).cpu().numpy()
            )
        except (TypeError, ValueError) as error:
            return str(error)
