"""Folds batch norms into the layers before them, and keeps them folded when a checkpoint loads."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy
from torch.nn.utils import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_iter

from anymul.torch._batches import evaluating, run
from anymul.torch._tracing import warn

_LAYERS = (nn.Conv1d, nn.Conv2d, nn.Linear)
_STATE = ("running_mean", "running_var", "weight", "bias")


def _is_norm(module: nn.Module) -> bool:
    """Frozen norms share no base class, since each library writes its own."""
    return all(isinstance(getattr(module, name, None), Tensor) for name in _STATE[:2])


def _eps(norm: nn.Module) -> float:
    return getattr(norm, "eps", 1e-5)


def _state(norm: nn.Module) -> dict[str, Tensor]:
    return {name: value for name in _STATE if (value := getattr(norm, name, None)) is not None}


def _identity(state: Mapping[str, Tensor], eps: float) -> dict[str, Tensor]:
    """The state in which a norm changes nothing."""
    values = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
    identity = {name: torch.full_like(like, values[name]) for name, like in state.items()}
    if "running_var" in identity:
        identity["running_var"] -= eps
    return identity


def _is_identity(state: Mapping[str, Tensor], eps: float) -> bool:
    return all(map(torch.equal, state.values(), _identity(state, eps).values()))


def _fused(
    weight: Tensor, bias: Tensor | None, state: Mapping[str, Tensor], eps: float
) -> tuple[nn.Parameter, nn.Parameter]:
    mean, variance, scale, shift = (state.get(name) for name in _STATE)
    assert mean is not None
    assert variance is not None
    return fuse_conv_bn_weights(weight, bias, mean, variance, eps, scale, shift)


@torch.no_grad()
def _make_identity(norm: nn.Module) -> None:
    """The norm stays, since subclasses add an activation."""
    for name, value in _identity(_state(norm), _eps(norm)).items():
        getattr(norm, name).copy_(value)
    if isinstance(norm, _BatchNorm) and norm.num_batches_tracked is not None:
        norm.num_batches_tracked.zero_()
    for parameter in norm.parameters(recurse=False):
        parameter.requires_grad_(False)


@torch.no_grad()
def _acts_as_frozen_norm(norm: nn.Module, like: Tensor) -> bool:
    """Tries whether a module of unknown code applies its statistics, and keeps them in training."""
    state = _state(norm)
    if any(value.shape != like.shape[1:2] for value in state.values()):
        return False
    probe = torch.arange(like.numel(), device=like.device).view(like.shape).sin().to(like.dtype)
    mean, variance, scale, shift = (state.get(name) for name in _STATE)
    normalized = functional.batch_norm(probe, mean, variance, scale, shift, eps=_eps(norm))
    before, after = copy.deepcopy(norm), copy.deepcopy(norm)
    _make_identity(after)
    tolerance = max(1e-4, 8 * torch.finfo(like.dtype).eps)
    for training in (False, True):
        expected = before.train(training)(probe.clone())
        actual = after.train(training)(normalized.clone())
        if not (actual - expected).norm() <= tolerance * expected.norm():
            return False
    return _is_identity(_state(after), _eps(norm))


class _DataFlow(TorchFunctionMode):
    """Follows one forward pass, since the order of modules does not tell what feeds what."""

    def __init__(self) -> None:
        super().__init__()
        self.uses: Counter[Tensor] = Counter()  # of the weights, statistics and outputs below
        self.weights: dict[Tensor, Tensor] = {}  # a layer's output -> its weight
        self.normalized: dict[Tensor, Tensor] = {}  # a norm's running mean -> its input
        self._is_in_frozen_norm = False

    def use(self, values: object) -> None:
        self.uses.update(
            leaf
            for leaf in tree_iter(values)
            if isinstance(leaf, nn.Parameter) or (isinstance(leaf, Tensor) and leaf in self.weights)
        )

    def enter_frozen_norm(self, norm: Any, args: tuple[Any, ...]) -> None:
        """All that such a norm does is one use, as if it called `batch_norm`."""
        self.use(args)
        self.uses[norm.running_mean] += 1
        if len(args) == 1 and isinstance(args[0], Tensor):
            self.normalized[norm.running_mean] = args[0]
        self._is_in_frozen_norm = True

    def leave_frozen_norm(self, *_: object) -> None:
        self._is_in_frozen_norm = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._is_in_frozen_norm:
            return result
        if result is None or any(isinstance(leaf, Tensor) for leaf in tree_iter(result)):
            self.use((args, kwargs))  # asking for a shape is not a use
        if func in (torch.conv1d, torch.conv2d, functional.linear) and len(args) > 1:
            if result.dim() == args[1].dim():  # so that the channels are on the norm's axis
                self.weights[result] = args[1]
        elif func is functional.batch_norm and args[1] is not None:
            self.normalized[args[1]] = args[0]
            self.uses[args[1]] += 1
        return result


def _follow(model: nn.Module, batch: Any) -> _DataFlow:
    flow = _DataFlow()
    with evaluating(model), ExitStack() as hooks:
        if any(map(is_lazy, [*model.parameters(), *model.buffers()])):
            run(model, batch)
        for norm in model.modules():
            if _is_norm(norm) and not isinstance(norm, _BatchNorm):
                hooks.enter_context(norm.register_forward_pre_hook(flow.enter_frozen_norm))
                hooks.enter_context(norm.register_forward_hook(flow.leave_frozen_norm))
        with flow:
            flow.use(run(model, batch))
    return flow


def fold_batch_norms(model: nn.Module, batch: Any) -> list[nn.Module]:
    """Folds each norm that is the only reader of one layer's output, and returns those norms."""
    flow = _follow(model, batch)
    names = {module: name for name, module in model.named_modules()}
    layers: dict[Tensor | None, Any] = {
        module._parameters.get("weight"): module for module in names if isinstance(module, _LAYERS)
    }
    folded: list[nn.Module] = []
    for norm in filter(_is_norm, names):
        mean = _state(norm)["running_mean"]
        output = flow.normalized.get(mean)
        weight = None if output is None else flow.weights.get(output)
        if output is None or weight is None or weight not in layers:
            continue
        if not flow.uses[mean] == flow.uses[output] == flow.uses[weight] == 1:
            continue
        if not (isinstance(norm, _BatchNorm) or _acts_as_frozen_norm(norm, output[:2])):
            continue
        layer = layers[weight]
        _refold_on_load(model, names[layer], names[norm], layer.bias is not None)
        layer.weight, bias = _fused(weight, layer.bias, _state(norm), _eps(norm))
        layer.bias = nn.Parameter(bias, weight.requires_grad)
        _make_identity(norm)
        folded.append(norm)
    return folded


def _refold_on_load(model: nn.Module, layer: str, norm: str, had_bias: bool) -> None:
    """Hooks the innermost module that holds both, so that parts of the model load too."""
    paths = [[f"{part}." for part in name.split(".") if part] for name in (layer, norm)]
    shared = len([*takewhile(lambda pair: pair[0] == pair[1], zip(*paths, strict=False))])
    parent = model.get_submodule("".join(paths[0][:shared]).removesuffix("."))
    refold = Refold("".join(paths[0][shared:]), "".join(paths[1][shared:]), had_bias)
    parent.register_load_state_dict_pre_hook(refold)


@dataclass(frozen=True)
class Refold:
    """Folds one norm of an unfolded checkpoint, before that is loaded."""

    layer: str  # prefixes of keys, from the hooked module on
    norm: str
    had_bias: bool

    def __call__(self, parent: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
        norm = dict(parent.named_modules()).get(self.norm.removesuffix("."))
        weight, bias = f"{prefix}{self.layer}weight", f"{prefix}{self.layer}bias"
        if norm is None or not _is_norm(norm) or weight not in state:
            return
        keys = {name: f"{prefix}{self.norm}{name}" for name in _state(norm)}
        if not all(key in state for key in keys.values()):
            warn(
                f"{weight} is taken as folded already, since it comes without all of "
                f"{prefix}{self.norm}*: load the two together if it is not"
            )
            return
        given = {name: state[key] for name, key in keys.items()}
        if (bias in state and _is_identity(given, _eps(norm))) or (
            self.had_bias and bias not in state
        ):
            return
        state[weight], state[bias] = _fused(state[weight], state.get(bias), given, _eps(norm))
        state.update({keys[name]: value for name, value in _identity(given, _eps(norm)).items()})


def _refuse_statistics(norm: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    given = {name: state[prefix + name] for name in _STATE if prefix + name in state}
    if not _is_identity(given, _eps(norm)):
        raise ValueError(
            f"the norm {prefix.removesuffix('.')!r} is folded, and this checkpoint cannot be "
            "folded into its layer: load it into the original model, and convert that again"
        )


def guard_folded(norm: nn.Module) -> None:
    """Statistics that reach a folded norm would be ignored, so they are refused."""
    hooks = [getattr(hook, "hook", None) for hook in norm._load_state_dict_pre_hooks.values()]
    if _refuse_statistics not in hooks:
        norm.register_load_state_dict_pre_hook(_refuse_statistics)
