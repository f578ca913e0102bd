"""One call of one module: it names the multiplications, counts them and hands them on."""

import torch
from torch import Tensor, nn

from anymul.torch._conversion import Conversion, Multiplication, Observer, Position, Tally
from anymul.torch._frozen import Frozen
from anymul.torch._planning import Speed
from anymul.torch._products import MatrixProduct, Product
from anymul.torch._tracing import warn

EXPERTS = "grouped_mm"
# The last part of a layer's name, unless the layer is a module of its own.
LABELS = (
    *("conv1d", "conv2d", "linear", "matmul", "einsum", EXPERTS),
    *("q_proj", "k_proj", "v_proj", "qk", "pv", "out_proj"),
)
# Products whose function does not tell what their operands are.
GENERAL = ("matmul", "einsum")


def is_parameter(tensor: Tensor) -> bool:
    if type(tensor) in (nn.Parameter, Frozen) or type(tensor._base) is nn.Parameter:
        return True  # without the slow metaclass
    return isinstance(tensor, nn.Parameter) or isinstance(tensor._base, nn.Parameter)


def _viewed(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _is_weight_matrix(tensor: Tensor) -> bool:
    return is_parameter(tensor) and _viewed(tensor).dim() > 1


def joined(module: str, part: str) -> str:
    return f"{module}.{part}" if module else part


class Frame:
    tally: Tally | None = None
    observer: Observer | None = None
    is_folded = False
    exact_because: str | None = None  # set where the code that runs is not the model's arithmetic
    # (stack, index, stack[index]) for the latest parameter that was indexed by a tensor.
    selection: tuple[Tensor, Tensor, Tensor] | None = None
    has_scores = False  # two activations have been multiplied
    has_probabilities = False  # and a softmax has followed
    has_ramp = False  # arange or linspace has been called
    outer_product: str | None = None  # the latest one that was taken for a layer

    def __init__(
        self, conversion: Conversion, name: str, module: nn.Module, name_is_free: bool = False
    ) -> None:
        self.conversion = conversion
        self.name = name
        self.training = module.training
        self._module = module
        self._name_is_free = name_is_free
        self._uses: dict[str, int] = {}

    def position(self) -> Position:
        return Position(self.name, self._name_is_free, dict(self._uses))

    def go_to(self, position: Position) -> None:
        self.name, self._name_is_free = position.name, position.name_is_free
        self._uses = dict(position.uses)

    def repetition(self) -> "Frame":
        """A frame that gives the next products the same names as this one, and counts none."""
        frame = Frame(self.conversion, self.name, self._module)
        frame.go_to(self.position())
        frame.training, frame.is_folded = self.training, self.is_folded
        frame.exact_because, frame.has_ramp = self.exact_because, self.has_ramp
        frame.observer = self.observer
        return frame

    def multiply(
        self,
        label: str,
        product: Product,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None = None,
        *,
        has_weights: bool = True,
        name: str | None = None,
    ) -> Tensor:
        name = name or self.next_name(label)
        is_learning = self.training and w.requires_grad and torch.is_grad_enabled()
        keep = has_weights and not is_learning and is_parameter(w)
        call = Multiplication(
            name, label, product, x, w, bias, has_weights, keep, self.speeds(name)
        )
        out = self.conversion.multiply(call) if self.observer is None else self.observer(call)
        if self.tally is not None:
            self.count(name, label, product.count(out, w))
            if name != self.name and label != EXPERTS and is_parameter(w):
                self._follow_weights(name, w)
        if not has_weights and label in GENERAL:
            self._follow_attention(name, x)
            if w.size(-2) == 1:
                self.outer_product = name
        return out

    def matmul(
        self, label: str, x: Tensor, w: Tensor, bias: Tensor | None = None, *, weights: bool = False
    ) -> Tensor:
        """`torch.matmul`, on operands of any rank."""
        if x.dim() == 0 or w.dim() == 0:
            raise ValueError(f"{label} in {self.name!r}: an operand has no axis")
        if w.dim() == 1:
            return self.matmul(label, x, w.unsqueeze(1), bias, weights=weights).squeeze(-1)
        if label in GENERAL and w.size(-2) == 1 and self._computes_phases(x, w):
            self.next_name(label)  # so that later products have one name for all shapes
            out = MatrixProduct().exact(x, w, bias)
            self.count_elementwise("outer", out.numel())
            if self.tally is not None:
                self.tally.reasons[self.name, "outer"] = "it sums nothing, and may be rotary phases"
            return out
        if w.dim() == 2:
            rows = x.flatten(0, -2) if x.dim() > 1 else x.unsqueeze(0)
            weights, name = weights or is_parameter(w), None
            if self.selection is not None and _viewed(w) is self.selection[0]:
                label, name = EXPERTS, self.name_of_experts(w)
            out = self.multiply(
                label, MatrixProduct(), rows, w, bias, has_weights=weights, name=name
            )
            return out.view(*x.shape[:-1], w.size(1))
        if x.dim() == 1:
            return self.matmul(label, x.unsqueeze(0), w).squeeze(-2)
        return self.multiply(label, MatrixProduct(), x, w, has_weights=False)

    def linear(self, label: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if bias is not None and bias.shape != weight.shape[:1]:
            return self.linear(label, x, weight, None) + bias
        return self.matmul(label, x, weight.t(), bias, weights=True)

    def name_of_experts(self, stack: Tensor) -> str:
        """That of the parameter, since the number and order of the experts that run vary."""
        for name, parameter in self._module._parameters.items():
            if parameter is _viewed(stack):
                return joined(self.name, name)
        return self.next_name(EXPERTS)

    def count(self, name: str, label: str, products: int | Tensor) -> None:
        if self.tally is not None:
            before = self.tally.layers.get((name, label))
            self.tally.layers[name, label] = products if before is None else before + products

    def speeds(self, name: str) -> list[Speed] | None:
        return None if self.tally is None else self.tally.speeds.setdefault(name, [])

    def count_elementwise(self, operation: str, products: int) -> None:
        if self.tally is not None:
            before = self.tally.others.get((self.name, operation)) or 0
            self.tally.others[self.name, operation] = before + products

    def list_as_exact(self, operation: str, reason: str) -> None:
        if self.tally is not None:
            self.tally.others[self.name, operation] = None
            self.tally.reasons[self.name, operation] = reason

    def _computes_phases(self, x: Tensor, w: Tensor) -> bool:
        """Whether an outer product may be positions by frequencies, which a module makes or holds.

        Any other is a sum that happens to have one term, as in decoding, and takes the multiplier.
        """
        if self.has_probabilities or _is_weight_matrix(x) or _is_weight_matrix(w):
            return False
        held = [*self._module._buffers.values(), *self._module._parameters.values()]
        has_vector = any(t is not None and t.dim() == 1 and t.is_floating_point() for t in held)
        return (self.has_ramp or has_vector) and not self._name_is_free

    def _follow_weights(self, name: str, w: Tensor) -> None:
        """Repeats are numbered, so a loop that skips one gives the next another's range."""
        if torch.compiler.is_compiling():
            return
        known, weights = self.conversion.first_weights, (id(_viewed(w)), int(w.storage_offset()))
        has_shifted = known.setdefault(name, weights) != weights and weights in known.values()
        if has_shifted and any(self.conversion.datapath(name).calibrates):
            warn(
                f"{name!r} now has another layer's weights, and so the wrong range: make each "
                "expert a module, or select it from one parameter with a tensor as the index"
            )

    def _follow_attention(self, name: str, x: Tensor) -> None:
        if self.has_probabilities and self.tally is not None and x.numel() and not x.is_meta:
            has_zeros = x.detach().amin() == 0
            self.tally.written_out[name] = has_zeros | self.tally.written_out.get(name, False)
        self.has_scores, self.has_probabilities = not self.has_probabilities, False

    def next_name(self, label: str) -> str:
        if self._name_is_free:
            self._name_is_free = False
            return self.name
        earlier = self._uses.get(label, 0)
        self._uses[label] = earlier + 1
        return joined(self.name, f"{label}_{earlier}" if earlier else label)
