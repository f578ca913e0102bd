"""Tells installed packages from the user's own code, and digests their files."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

import anymul
from anymul import _core

_ALWAYS_PACKAGES = {"anymul", "numpy", "torch"}  # Even when they run from a source tree.
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# Larger libraries come with numbered releases, and would take seconds to read.
_LARGEST_FILE_READ = 2**24


def _places(package: str) -> list[Path] | None:
    """Its folders or its one file. Python's built-in modules have neither."""
    try:
        spec = None if package == "__main__" else importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    files = [spec.origin] if spec.origin and spec.has_location else []
    return [Path(place) for place in spec.submodule_search_locations or files]


def _is_standard(package: str, places: list[Path]) -> bool:
    return package in sys.stdlib_module_names and all(
        place.is_relative_to(sysconfig.get_path("stdlib")) for place in places
    )


def is_installed(package: str) -> bool:
    places = _places(package)
    if places is None:
        return False
    return (
        package in _ALWAYS_PACKAGES
        or _is_standard(package, places)
        or (bool(places) and all(_PACKAGE_FOLDERS & set(place.parts) for place in places))
    )


def _files_digest(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


@functools.cache
def package_digest(package: str) -> str:
    """Follows the files, since a package can be edited or rebuilt under one version number."""
    places = _places(package) or []
    if _is_standard(package, places):
        return ".".join(map(str, sys.version_info))
    return _files_digest(
        path
        for place in places
        for path in (place.rglob("*") if place.is_dir() else [place])
        if path.suffix in (".py", ".so")
        and path.is_file()
        and path.stat().st_size <= _LARGEST_FILE_READ
    )


@functools.cache
def build_digest() -> str:
    """Of anymul itself, so that no score outlives a correction to the code that made it."""
    sources, libraries = (Path(module.__file__ or "").parent for module in (anymul, _core))
    return _files_digest([*sources.rglob("*.py"), *libraries.glob("*.so")])
