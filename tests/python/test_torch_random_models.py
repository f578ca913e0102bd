"""Seeded random models against the originals, and their reports against PyTorch's own count."""

import math
import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from torch_support import FLOAT, INTEGER, LOSSLESS, products

from anymul.torch import convert, report

BATCH, TOKENS, WIDTH, HEADS = 2, 5, 8, 2


class Block(nn.Module):
    """`function(self, x)`, from tokens to tokens. PyTorch counts `excess` products too many."""

    def __init__(self, function, excess=0, **members):
        super().__init__()
        self.function, self.excess = function, excess
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


class Builder:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.random = random.Random(seed)
        self.blocks, self.layers = [], []

    def block(self, depth):
        kinds = [self.linear, self.convolution, self.gram, self.attention, self.multi_head]
        if self.blocks:
            kinds += [self.shared]
        if self.layers:
            kinds += [self.tied]
        if depth:
            kinds = [self.sequence, self.branches, self.checkpointed, self.hooked] * 3 + kinds
        self.depth = depth - 1
        self.blocks.append(self.random.choice(kinds)())
        return self.blocks[-1]

    def parts(self, count):
        depth = self.depth
        return nn.ModuleList([self.block(depth) for _ in range(count)])

    def linear(self):
        layer = nn.Linear(WIDTH, WIDTH, bias=self.random.random() < 0.5)
        if self.random.random() < 0.3:
            layer = parametrizations.weight_norm(layer)
        else:
            self.layers.append(layer)
        return Block(lambda self, x: self.layer(x).tanh(), layer=layer)

    def tied(self):
        weight = self.random.choice(self.layers).weight
        return Block(lambda self, x: (x @ self.matrix).tanh(), matrix=weight)

    def shared(self):
        return self.random.choice(self.blocks)

    def convolution(self):
        size, groups = self.random.choice([1, 3]), self.random.choice([1, 2, WIDTH])
        layer = nn.Conv1d(WIDTH, WIDTH, size, padding=size // 2, groups=groups)
        return Block(lambda self, x: self.layer(x.mT).mT.tanh(), layer=layer)

    def gram(self):
        return Block(lambda _, x: torch.einsum("bij,bjc->bic", (x @ x.mT).sin(), x) / TOKENS)

    def mask(self):
        """What each query sees, itself included, and the products that the rest would make."""
        seen = (torch.rand(TOKENS, TOKENS) < self.random.random()) | torch.eye(TOKENS).bool()
        return seen, 2 * BATCH * WIDTH * int((~seen).sum())

    def attention(self):
        seen, hidden = self.mask()
        options, excess = self.random.choice(
            [
                ({}, 0),
                ({"is_causal": True}, BATCH * WIDTH * TOKENS * (TOKENS - 1)),
                ({"attn_mask": seen}, hidden),
                ({"attn_mask": torch.randn(TOKENS).where(seen, -math.inf)}, hidden),
                ({"attn_mask": torch.where(seen, 0, torch.finfo().min)}, hidden),
            ]
        )

        def attend(_, x):
            heads = x.unflatten(2, (HEADS, -1)).transpose(1, 2)
            out = functional.scaled_dot_product_attention(heads, heads.cos(), heads, **options)
            return out.transpose(1, 2).flatten(2)

        return Block(attend, excess)

    def multi_head(self):
        seen, hidden = self.mask()
        layer = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        return Block(lambda self, x: self.layer(x, x, x, attn_mask=~seen)[0], hidden, layer=layer)

    def sequence(self):
        return Block(lambda self, x: self.parts[1](self.parts[0](x)), parts=self.parts(2))

    def branches(self):
        return Block(lambda self, x: self.parts[0](x) + self.parts[1](x), parts=self.parts(2))

    def checkpointed(self):
        reentrant = self.random.random() < 0.5

        def run(self, x):
            def inner(x):
                return (self.parts[0](x) @ self.matrix).sin()

            return checkpoint(inner, x, use_reentrant=reentrant) if self.is_on else inner(x)

        matrix = nn.Parameter(torch.randn(WIDTH, WIDTH) / 3)
        return Block(run, parts=self.parts(1), matrix=matrix, is_on=True)

    def hooked(self):
        turn = torch.randn(WIDTH, WIDTH) / 3
        block = Block(
            lambda self, x: self.parts[0](x), BATCH * TOKENS * WIDTH**2, parts=self.parts(1)
        )
        if self.random.random() < 0.5:
            block.register_forward_pre_hook(lambda _, inputs: inputs[0] @ turn)
        else:
            block.register_forward_hook(lambda _, inputs, out: out @ turn)
        return block


def sample(seed):
    builder = Builder(seed)
    return nn.Sequential(builder.block(3), builder.block(2)), torch.randn(BATCH, TOKENS, WIDTH)


def outputs_and_gradients(model, x):
    x = x.clone().requires_grad_()
    model.zero_grad()
    out = model(x)
    out.sin().sum().backward()
    return [out, x.grad, *(parameter.grad for parameter in model.parameters())]


def counted_by_pytorch(model, x):
    excess = []
    for block in model.modules():
        if isinstance(block, Block):
            block.register_forward_hook(lambda block, *_: excess.append(block.excess))
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(x)
    return counter.get_total_flops() // 2 - sum(excess)


pytestmark = [
    pytest.mark.parametrize("seed", range(40)),
    pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad", "error:anymul"),
]


def test_exact_products_give_the_original_and_are_all_counted(seed):
    model, x = sample(seed)
    expected = outputs_and_gradients(model, x)
    converted = [convert(model, multiplier) for multiplier in ["exact", LOSSLESS]]
    count = counted_by_pytorch(model, x)
    for each in converted:
        assert_close(outputs_and_gradients(each, x), expected, rtol=1e-3, atol=1e-4)
        assert sum(products(each).values()) == count
        assert report(each) == report(each, x)


def test_checkpoints_change_no_approximate_gradient(seed):
    model, x = sample(seed)
    converted = convert(model, [FLOAT, INTEGER][seed % 2], calibration=x)
    expected = outputs_and_gradients(converted, x)
    for block in converted.modules():
        block.is_on = False
    assert_close(outputs_and_gradients(converted, x), expected, rtol=1e-4, atol=1e-5)
