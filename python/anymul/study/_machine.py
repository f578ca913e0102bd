"""The hardware and the software on which results are computed."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch

import anymul
from anymul.study._packages import build_digest

BUILD_DIGITS = 12
_CPU_INFO = Path("/proc/cpuinfo")


class Machine(NamedTuple):
    hardware: str
    software: str


def _processor() -> str:
    text = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
    name = re.search(r"^model name\s*:\s*(.+)$", text, re.MULTILINE)
    return name[1] if name else platform.machine()


def versions(packages: Iterable[str]) -> list[str]:
    """Of those that have been imported."""
    names = sorted(set(packages) - sys.stdlib_module_names)
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return [f"{name} {version}" for name, version in found.items() if version]


def this_machine(device: torch.device, packages: Iterable[str]) -> Machine:
    hardware = [_processor()]
    software = [
        f"anymul {anymul.__version__} (build {build_digest()[:BUILD_DIGITS]})",
        f"Python {platform.python_version()}",
        *versions({"numpy", "torch", *packages} - {"anymul"}),
    ]
    if device.type == "cuda":
        hardware.insert(0, torch.cuda.get_device_name(device))
        software.append(f"CUDA {torch.version.cuda}")
    return Machine(", ".join(hardware), ", ".join(software))
