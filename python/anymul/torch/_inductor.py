"""Hands the graphs that hold converted layers to `fuse`. Importing this is what hooks it in.

Inductor's `post_grad_custom_*_pass` settings hold one pass each, and are the user's. A pattern
takes no such place, and matches only calls that carry the stamp, so other graphs never meet it.
"""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch._inductor.fx_passes.post_grad import pass_patterns
from torch._inductor.ir import ExternKernel, IRNode, TensorBox
from torch._inductor.lowering import register_lowering
from torch._inductor.pattern_matcher import CallFunctionVarArgs, Match, register_graph_pattern
from torch._inductor.virtualized import V

from anymul.torch._fusion import PRODUCTS, fuse
from anymul.torch._graphs import arguments_of, value_of


def _digest_of_sources() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


# Inductor's caches know nothing of patterns, but their keys cover the graph and so this.
STAMP = _digest_of_sources()


def _is_stamped(match: Match) -> bool:
    return bool(arguments_of(match.output_node())["fusion"] == STAMP)


@register_graph_pattern(
    CallFunctionVarArgs(list(PRODUCTS)), extra_check=_is_stamped, pass_dict=pass_patterns[-1]
)
def _fuse_graph(match: Match, *_args: Any, **_kwargs: Any) -> None:
    """The first match replaces every stamped call, so there is no second."""
    with V.fake_mode:
        fuse(match.graph, STAMP)


@register_lowering(torch.ops.anymul.stored.default)
def _store(codes: TensorBox) -> IRNode:
    """With the strides that its readers were planned for, which Inductor might otherwise pad."""
    return ExternKernel.require_exact_strides(codes, value_of(V.graph.current_node).stride())
