"""Digests any Python object by its state and its code, with all that the code can reach."""

from __future__ import annotations

import copyreg
import ctypes
import dis
import functools
import hashlib
import importlib
import inspect
import json
import pickle
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from anymul.study._packages import is_installed

_PLAIN = type(None), type(...), bool, int, float, complex, str
_STORAGE_DESCRIPTORS = types.MemberDescriptorType, types.GetSetDescriptorType
_C_METHODS = types.MethodDescriptorType, types.WrapperDescriptorType
_HIDES_NAMES = {"eval", "exec", "globals", "__import__"}
# Their keys count all the hooks that the process has ever made.
_HOOK_TABLES = {name for name in vars(nn.Module()) if "_hooks" in name}
# transformers keeps this in a model's generation settings, and it differs in every process.
_SALTED_HASH = repr("_original_object_hash")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def tensor_digest(tensor: Tensor) -> str:
    content = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return digest(str(tensor.dtype), tensor.shape, hashlib.sha256(content.data).hexdigest())


class Content:
    """Installed code counts by its name, and other code by what it says.

    An object must not change between two calls of `of`.
    """

    def __init__(self) -> None:
        self.packages: set[str] = set()
        """The installed packages that the digests name."""
        self.obstacle: str | None = None
        """The first thing that had no digest. If there is one, equal digests prove nothing."""
        # Holds each object, so its id stays its own. The digest is None while it is being made.
        self._seen: dict[int, tuple[Any, str | None]] = {}
        self._cycles: dict[int, int] = {}  # Numbers the objects that contain themselves.
        self._is_installed = functools.cache(is_installed)

    def of(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        key = id(value)
        if key in self._seen:
            known = self._seen[key][1]
            return known or f"cycle {self._cycles.setdefault(key, len(self._cycles))}"
        self._seen[key] = value, None
        try:
            parts = self._parts(value)
        except Exception as error:  # Objects refuse to give their state with any exception.
            self.obstacle = self.obstacle or f"a {type(value).__name__} ({error})"
            parts = []
        result = digest(parts, self._cycles.get(key))
        self._seen[key] = value, result
        return result

    def is_in_package(self, module: Any) -> bool:
        """Whether `module` names an installed module. If so, its package is recorded."""
        package = module.partition(".")[0] if isinstance(module, str) else ""
        if package and self._is_installed(package):
            self.packages.add(package)
            return True
        return False

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (bytes, bytearray):
            return [kind.__name__, hashlib.sha256(value).hexdigest()]
        if kind in (tuple, list):
            return [kind.__name__, *map(self.of, value)]
        if kind in (set, frozenset):
            return [kind.__name__, *sorted(map(self.of, value))]
        if kind in (dict, types.MappingProxyType):
            items = [(self.of(key), item) for key, item in list(value.items())]
            return ["dict", *([key, self.of(item)] for key, item in items if key != _SALTED_HASH)]
        if isinstance(value, Tensor):
            return [self.of((kind, vars(value))), tensor_digest(value)]
        if isinstance(value, torch.device):
            return ["device", value.type]
        return [kind.__name__, self.of(self._installed_name(value) or self._definition(value))]

    def _installed_name(self, value: Any) -> str | None:
        if inspect.ismodule(value):
            return value.__name__ if self.is_in_package(value.__name__) else None
        if not (inspect.isclass(value) or inspect.isfunction(value) or inspect.isbuiltin(value)):
            return None
        module, name = value.__module__, value.__name__
        is_public = getattr(sys.modules.get(module or ""), name, None) is value
        return f"{module}.{name}" if is_public and self.is_in_package(module) else None

    def _definition(self, value: Any) -> Any:
        match value:
            case types.FunctionType():
                return self._function(value)
            case types.CodeType():
                arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
                body = value.co_code, value.co_exceptiontable, value.co_consts, value.co_names
                return sys.implementation.cache_tag, arguments, body
            case types.MethodType():
                return value.__func__, value.__self__
            case types.ModuleType():
                return _members(value)
            case type():
                return value.__name__, value.__bases__, type(value), _members(value)
            case staticmethod() | classmethod():
                return value.__func__
            case property():
                return value.fget, value.fset
            case functools.cached_property():
                return value.func
            case weakref.ref():
                return value()
            case nn.Module():
                return type(value), {
                    name: list(item.values()) if name in _HOOK_TABLES else item
                    for name, item in vars(value).items()
                }
        return self._instance(value)

    def _function(self, function: types.FunctionType) -> Any:
        cells = [_cell_content(cell) for cell in function.__closure__ or ()]
        own = function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)
        module = function.__globals__.get("__name__")
        if self.is_in_package(module):
            return own, cells, module
        return own, cells, list(self._reached(function.__code__, function.__globals__))

    def _reached(self, code: types.CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        """The globals that `code` and the code inside it read, and the modules that they import."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            name = step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if name in scope:
                    yield name, scope[name]
                elif name in _HIDES_NAMES:
                    raise TypeError(f"{code.co_name} calls {name}")
            elif step.opname == "IMPORT_NAME":
                level, wanted = steps[index - 2].argval, steps[index - 1].argval
                if level or not self.is_in_package(name):
                    yield importlib.__import__(name, scope, None, wanted or (), level)
        for inner in filter(inspect.iscode, code.co_consts):
            yield from self._reached(inner, scope)

    def _instance(self, value: Any) -> Any:
        """What pickle would save."""
        if isinstance(value, ctypes.CDLL) or (
            isinstance(value, _C_METHODS) and not self.is_in_package(value.__objclass__.__module__)
        ):
            raise TypeError("it is compiled code")
        reduce = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):  # The name of a global.
            module = pickle.whichmodule(value, recipe)  # type: ignore[attr-defined]
            if self.is_in_package(module):
                return module, recipe
            if not hasattr(value, "__wrapped__"):
                raise TypeError(f"{recipe} is compiled code")
            return value.__wrapped__
        parts = [list(part) if isinstance(part, Iterator) else part for part in recipe]
        if self.is_in_package(type(value).__module__):
            return parts
        # The user's own __getstate__ or __reduce__ may leave something out.
        return parts, type(value), object.__getstate__(value)


def _cell_content(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # The variable has no value yet.
        return []


def _members(owner: type | types.ModuleType) -> dict[str, Any]:
    """Without Python's bookkeeping, which holds places and changes as the program runs."""
    return {
        name: member
        for name, member in sorted(vars(owner).items())
        if (callable(member) or not (name.startswith("__") or name == "_abc_impl"))
        and not isinstance(member, _STORAGE_DESCRIPTORS)
    }
