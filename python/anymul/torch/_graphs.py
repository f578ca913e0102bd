"""Reading and editing the graphs that Inductor's passes see. It needs their fake tensor mode."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten

# These keep the elements in their order.
RESHAPING = frozenset(
    {aten.reshape.default, aten.unsqueeze.default}
    | {aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims}
)
# These keep every element, so a function of each can go before them or after.
REARRANGING = RESHAPING | {aten.permute.default, aten.expand.default, aten.clone.default}


def arguments_of(node: Node) -> dict[str, Any]:
    """By name, in the operation's order, and with its defaults."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def update_arguments(node: Node, **changes: Any) -> None:
    node.args, node.kwargs = tuple((arguments_of(node) | changes).values()), {}


def value_of(node: Node) -> Tensor:
    """The fake tensor that describes what `node` gives."""
    value: Tensor = node.meta["val"]
    return value


def refresh(node: Node) -> Node:
    """Works out its fake tensor again. Inductor's own update overlooks a change of type."""
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    node.meta["val"] = node.target(*args, **kwargs)  # type: ignore[operator]
    return node


def call(graph: Graph, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    return refresh(graph.call_function(target, args, kwargs))


def replace(node: Node, by: Node) -> None:
    node.replace_all_uses_with(by)
    node.graph.erase_node(node)


def only_reader(node: Node) -> Node | None:
    """Asking for a size does not count as reading."""
    readers = [user for user in node.users if user.target is not aten.sym_size.int]
    return readers[0] if len(readers) == 1 else None


def are_equal(sizes: tuple[int, ...], others: tuple[int, ...]) -> bool:
    """For every value of the symbols in them. It adds no guard."""
    return statically_known_true(sym_eq(tuple(sizes), tuple(others)))


def have_one_layout(tensor: Tensor, other: Tensor) -> bool:
    return are_equal(tensor.shape, other.shape) and all(
        statically_known_true(size == 1) or statically_known_true(stride == other_stride)
        for size, stride, other_stride in zip(
            tensor.shape, tensor.stride(), other.stride(), strict=True
        )
    )
