"""Class labels, and the default metric."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

NO_CLASS = -1


def class_count(outputs: Any) -> int | None:
    """How many classes the outputs choose from, if they are a row of scores for each sample."""
    logits = getattr(outputs, "logits", outputs)
    is_rows = isinstance(logits, Tensor) and logits.ndim == 2 and logits.shape[1] > 1
    return logits.shape[1] if is_rows else None


def predictions(outputs: Any, samples: int) -> Tensor:
    """The class with the highest score, or `NO_CLASS` where a score is NaN."""
    logits: Tensor = getattr(outputs, "logits", outputs)
    if class_count(outputs) is None or len(logits) != samples:
        raise ValueError(
            "the model's output is not one row of two or more scores per sample: give a metric"
        )
    return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_CLASS)


def top1(outputs: Any, targets: Tensor) -> Tensor:
    if not is_one_per_sample(targets):
        raise ValueError("the targets are not one class number per sample: give a metric")
    return predictions(outputs, len(targets)) == targets.flatten().long()


def is_one_per_sample(targets: Tensor) -> bool:
    return targets.numel() == len(targets)


def impossible_labels(targets: list[Tensor], classes: int) -> str | None:
    """Describes the labels that are none of the model's classes, if there are any."""
    labels = torch.cat([part.flatten().cpu().double() for part in targets])
    wrong = labels[(labels < 0) | (labels >= classes) | (labels != labels.round())]
    if not len(wrong):
        return None
    return (
        f"the model's classes are 0 to {classes - 1}, but {len(wrong):,} of the {len(labels):,} "
        f"labels are not, such as {wrong[0]:g}"
    )
