"""The codes of a graph's values. Each is one node at first, and ATen operations in the end."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Graph, Node

from anymul import Quantization
from anymul.torch._activations import ROW_ALIGNMENT
from anymul.torch._graphs import REARRANGING, are_equal, aten, call, replace, value_of
from anymul.torch._quantization import Codes

# The steps that codes may take in the place of their values.
PASSED_BY_CODES = REARRANGING | {aten.slice.Tensor, aten.clamp_max.default}
_CONVERT = torch.ops.prims.convert_element_type.default


def quantized(values: Tensor, to: Quantization) -> Tensor:
    """Stands for quantising until `GraphCodes.spell_out`, and so sees only fake tensors."""
    return torch.empty_like(values, dtype=Codes(to.min, to.max).dtype)


def _below(to: Quantization, ceiling: float) -> Quantization:
    """Quantising keeps the order of values, so it can clamp their codes in their place."""
    with np.errstate(over="ignore"):
        steps = np.rint(np.float32(ceiling) / np.float32(to.scale))
    return to._replace(max=int(min(to.max, to.zero_point + float(steps))))


def _drops_padding(node: Node) -> bool:
    """Whether it cuts rows that were filled up to their alignment back to their length."""
    if node.target is not aten.slice.Tensor:
        return False
    *batch, length = value_of(node).shape
    if not isinstance(length, int):
        return False
    padded = (*batch, length + -length % ROW_ALIGNMENT)
    return are_equal(value_of(node.all_input_nodes[0]).shape, padded)


class GraphCodes:
    """Makes the codes of each fp32 value once for each quantiser."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._made: dict[Hashable, Node] = {}
        self._stored: set[Node] = set()  # which Inductor is to compute once, and whole

    def of(self, values: Node, to: Quantization) -> Node:
        """New nodes go to the graph's insertion point, which must only move forwards."""
        if values.target is aten.clone.default:  # Nothing writes codes, so they need no copy.
            return self.of(values.all_input_nodes[0], to)
        if values.target in REARRANGING:
            source = self.of(values.all_input_nodes[0], to)
            return self._once(values.target, source, *values.args[1:], **values.kwargs)
        if _drops_padding(values):  # Inductor's kernels are faster on whole rows.
            source = self.of(values.all_input_nodes[0], to)
            self._stored.add(source)
            return self._once(values.target, source, *values.args[1:], **values.kwargs)
        if values.target is aten.clamp_max.default:
            ceiling = values.args[1]
            if isinstance(ceiling, (int, float)) and ceiling >= 0:
                return self.of(values.all_input_nodes[0], _below(to, ceiling))
        return self._once(quantized, values, to)

    def spell_out(self) -> None:
        """Inductor can then merge each into the kernel that makes its values."""
        for node in self._graph.find_nodes(op="call_function", target=quantized):
            with self._graph.inserting_before(node):
                codes = self._arithmetic(*node.args)
                if node in self._stored:
                    codes = call(self._graph, torch.ops.anymul.stored.default, codes)
            replace(node, codes)

    def _once(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        key = (target, args, tuple(kwargs.items()))
        if key in self._made:
            self._stored.add(self._made[key])
        else:
            self._made[key] = call(self._graph, target, *args, **kwargs)
        return self._made[key]

    def _arithmetic(self, values: Node, to: Quantization) -> Node:
        """A GPU's compiled division is approximate, so this multiplies by the reciprocal in fp64.

        That errs by 2^-52 at most. No quotient of two fp32 values lies within 2^-49 of a point at
        which rounding to fp32 changes, so the result rounds to the true quotient.
        """
        graph, low, high = self._graph, to.min - to.zero_point, to.max - to.zero_point
        wide = call(graph, _CONVERT, values, torch.float64)
        quotient = call(graph, aten.mul.Tensor, wide, 1 / to.scale)
        steps = call(graph, aten.round.default, call(graph, _CONVERT, quotient, torch.float32))
        device = value_of(values).device
        lowest = call(graph, aten.full.default, [], low, dtype=torch.float32, device=device)
        # A comparison, since clamping would keep NaN.
        steps = call(graph, aten.where.self, call(graph, aten.gt.Scalar, steps, low), steps, lowest)
        steps = call(graph, aten.clamp_max.default, steps, high)
        codes = call(graph, aten.add.Tensor, steps, to.zero_point)
        return call(graph, _CONVERT, codes, Codes(to.min, to.max).dtype)
