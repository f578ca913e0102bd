"""Rewrites a functional graph of ATen operations so that layers hand each other codes.

1. Each product becomes `anymul::fused`. An operand with a fixed range becomes codes as early as it
   can, and once for all the layers that have its quantiser.
2. Each product takes over what follows it, as long as nothing else reads the values in between:
   an addition, relu, and quantising.
3. The quantising that is left goes to Inductor.

No step changes a bit. So gelu is left alone, since the epilogue's rounds in another way than
PyTorch's, and a 16-bit layer takes only relu, since its result is rounded before any other step.
"""

from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch._inductor.pattern_matcher import is_mutation_op
from torch.fx import Graph, Node, map_arg

from anymul import Quantization
from anymul.torch._activations import in_aligned_rows
from anymul.torch._arithmetic import MEASURED, Arithmetic
from anymul.torch._graph_codes import PASSED_BY_CODES, GraphCodes, quantized
from anymul.torch._graphs import (
    REARRANGING,
    RESHAPING,
    are_equal,
    arguments_of,
    aten,
    call,
    have_one_layout,
    only_reader,
    refresh,
    replace,
    update_arguments,
    value_of,
)
from anymul.torch._planning import memory_format
from anymul.torch._quantization import Codes

_CONV2D, _MATMUL = torch.ops.anymul.conv2d.default, torch.ops.anymul.matmul.default
_FUSED = torch.ops.anymul.fused.default
_ARITHMETIC = ("multiplier", "x_range", "w_range", "x_format", "w_format", "accumulator")

PRODUCTS = (_CONV2D, _MATMUL)


def fuse(graph: Graph, stamp: str) -> None:
    """Rewrites the products that carry `stamp`."""
    # Steps move past each other, so only those before the first write are touched.
    pure = list(takewhile(lambda node: not is_mutation_op(node), graph.nodes))
    products = [n for n in pure if n.target in PRODUCTS and arguments_of(n)["fusion"] == stamp]
    if not products:
        return
    codes = GraphCodes(graph)
    layers = [_Layer(product, codes) for product in products]
    for node in reversed(pure):  # The floats that layers no longer read.
        if not node.users and node.target in PASSED_BY_CODES:
            graph.erase_node(node)
    end = next(node for node in graph.nodes if is_mutation_op(node) or node.op == "output")
    for layer in layers:
        layer.absorb_readers(before=end)
    codes.spell_out()
    for layer in layers:
        layer.require_layouts()


def _fixed_quantizers(how: Arithmetic) -> dict[str, Quantization]:
    """Of the operands whose codes are bytes, and follow from their values alone."""
    if not how.takes_codes:
        return {}
    sides = {"x": (how.x_range, how.x_quantization), "w": (how.w_range, how.w_quantization)}
    return {
        name: to
        for name, (limits, to) in sides.items()
        if to is not None and limits != MEASURED and Codes(to.min, to.max).dtype.itemsize == 1
    }


def _is_relu(node: Node) -> bool:
    if node.target is aten.clamp_min.default:
        return bool(node.args[1] == 0)
    return node.target is aten.relu.default


class _Layer:
    """One product, which it replaces by a call of `anymul::fused`."""

    def __init__(self, product: Node, codes: GraphCodes) -> None:
        given = arguments_of(product)
        arithmetic = [given[name] for name in _ARITHMETIC]
        self._how = Arithmetic.of(*arithmetic)
        self._is_fp32 = value_of(product).dtype == torch.float32
        self._window, self._layout = None, torch.contiguous_format
        if product.target is _CONV2D:
            self._window = [
                *given["stride"],
                *given["padding"],
                *given["dilation"],
                given["groups"],
            ]
            self._layout = memory_format(value_of(given["x"]), value_of(given["w"]))

        operands = {name: given[name] for name in ("x", "w", "bias")}
        # Kept weights are known by their memory, so Inductor must not copy them to another layout.
        self._layouts = map_arg(operands, value_of).copy()
        if "eager_input_vals" in product.meta:
            self._layouts |= zip(operands, product.meta["eager_input_vals"][0], strict=False)
        with product.graph.inserting_before(product):
            for name, to in _fixed_quantizers(self._how).items():
                if self._is_fp32 and value_of(given[name]).dtype == torch.float32:
                    operands[name] = codes.of(given[name], to)
                    self._layouts[name] = self._layout_of_codes(name, value_of(operands[name]))
            self._node = call(
                product.graph,
                _FUSED,
                *operands.values(),
                *(None, self._window, self._layout == torch.channels_last, False, 1.0, None),
                given["keep_weights"],
                *arithmetic,
                given["parameter"],
            )
        self._node.meta = product.meta | self._node.meta
        replace(product, self._node)

    def absorb_readers(self, before: Node) -> None:
        """Follows the result for as long as each value has one reader."""
        passed: list[Node] = []
        while True:
            last = passed[-1] if passed else self._node
            reader = only_reader(last)
            if reader is None or not reader < before:
                return
            if reader.target in REARRANGING:
                passed.append(reader)
                continue
            step = self._step_for(reader, last, passed)
            if step is None:
                return
            update_arguments(self._node, **step)
            replace(reader, last)
            if reader.target is quantized:
                for node in (self._node, *passed):
                    refresh(node)
                return

    def require_layouts(self) -> None:
        """Inductor gives a custom op the strides that it finds here."""
        arguments = map_arg(arguments_of(self._node), value_of) | self._layouts
        self._node.meta["eager_input_vals"] = tuple(arguments.values()), {}

    def _layout_of_codes(self, name: str, codes: Tensor) -> Tensor:
        """The fastest: dense along the sum."""
        if self._window is not None:
            return torch.empty_like(codes, memory_format=self._layout)
        if name == "x":
            return in_aligned_rows(codes, codes.dtype)
        return in_aligned_rows(codes.mT, codes.dtype).mT

    def _step_for(self, reader: Node, last: Node, passed: list[Node]) -> dict[str, Any] | None:
        """The arguments with which the layer does the work of `reader`, if it can."""
        if reader.target is quantized:
            to: Any = reader.args[1]
            # Under float sums, another type of output could make the planner choose another order.
            return {"out_scale": to.scale, "out_codes": to[1:]} if self._how.takes_codes else None
        if _is_relu(reader):
            return {"relu": True} if have_one_layout(value_of(reader), value_of(last)) else None
        if reader.target is aten.add.Tensor and all(node.target in RESHAPING for node in passed):
            residual = self._residual_in(reader, last)
            return None if residual is None else {"residual": residual}
        return None

    def _residual_in(self, addition: Node, last: Node) -> Node | None:
        own, terms = arguments_of(self._node), arguments_of(addition)
        other = terms["other"] if terms["self"] is last else terms["self"]
        if own["relu"] or own["residual"] is not None or terms["alpha"] != 1 or not self._is_fp32:
            return None
        # Of two layers whose results are added, the later one does it.
        if not (isinstance(other, Node) and other < self._node):
            return None
        residual, result = value_of(other), value_of(last)
        fits = (
            isinstance(residual, Tensor)
            and (residual.dtype, residual.device) == (result.dtype, result.device)
            and are_equal(residual.shape, result.shape)
            and have_one_layout(value_of(addition), result)
        )
        return other if fits else None
