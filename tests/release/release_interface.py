"""Describes the public Python names and the command lines, in a form that releases can compare."""

import dataclasses
import importlib
import inspect
import re
import subprocess

MODULES = "anymul", "anymul.memory", "anymul.torch", "anymul.study"
COMMANDS = "conv", "matmul", "project", "bench", "tune", "inspect", "import", "export"
SPECIAL_METHODS = "__init__", "__enter__", "__exit__", "__dlpack__", "__dlpack_device__"


def _parameters(function):
    """[name, kind, default] of each, or None where Python cannot tell."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in parameters
    ]


def _members(kind):
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    inherited = dir(tuple) if issubclass(kind, tuple) else []
    names = [n for n in dir(kind) if not n.startswith("_") and n not in inherited]
    return sorted({*fields, *names, *(n for n in SPECIAL_METHODS if n in vars(kind))})


def python_names():
    """The parameters of each public function, class and member, or None if it has none."""
    names = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            names[f"{module.__name__}.{name}"] = _parameters(value) if callable(value) else None
            for member in _members(value) if inspect.isclass(value) else []:
                method = getattr(value, member, None)
                parameters = _parameters(method) if inspect.isroutine(method) else None
                names[f"{module.__name__}.{name}.{member}"] = parameters
    return names


def flags(*command):
    text = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
    declarations = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE)
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(declarations))))
