"""A tiny model and its data, which the studies' tests load by name."""

import os
import signal
import threading
from pathlib import Path

import torch
from torch import nn


def model():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4)
    )
    with torch.no_grad():
        network[-1].bias -= network(torch.randn(100, 3, 6, 6)).mean(0)
    return network


def data():
    network = model()
    images = torch.randn(400, 3, 6, 6)
    return images, network(images).argmax(1)


def accuracy(outputs, targets):
    """Top-1 accuracy, which kills its process at the 60th call that the file $STUDY_FUSE counts.

    With $STUDY_STUCK, it makes that file at its first whole batch, and never returns.
    """
    if len(targets) > 1 and (stuck := os.environ.get("STUDY_STUCK")):
        Path(stuck).touch()
        threading.Event().wait()
    fuse = Path(os.environ.get("STUDY_FUSE", ""))
    if fuse.is_file():
        with fuse.open("a") as calls:
            calls.write(".")
            if calls.tell() == 60:
                fuse.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
    return outputs.argmax(1) == targets
