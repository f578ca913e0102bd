"""Tiny models, and definitions of the arithmetic that share no code with anymul.torch."""

import numpy as np
import pytest
import torch
from torch import nn

import anymul
from anymul.torch import report

FLOAT = "trunc:frac=8,cut=4"
INTEGER = "trunc:bits=8,cut=6"
LOSSLESS = "trunc:frac=24,cut=0"  # fp32 products, but through the emulation


class Function(nn.Module):
    """A function of the inputs and of some parameters, as a model."""

    def __init__(self, function, *parameters):
        super().__init__()
        self.function = function
        self.values = nn.ParameterList(parameters)

    def forward(self, *inputs):
        return self.function(*inputs, *self.parameters())


class Mixed(nn.Module):
    """Each kind of product: two convolutions, three attentions and a linear layer."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(True)
        )
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, images):
        tokens = self.depthwise(self.stem(images)).flatten(2).mT
        tokens = tokens + self.attention(tokens, tokens, tokens)[0]
        tokens = tokens + nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
        return self.head((tokens @ tokens.mT).softmax(-1) @ tokens).mean(1)


def mixed(device="cpu"):
    torch.manual_seed(0)
    return Mixed().eval().to(device), torch.randn(4, 3, 8, 8).to(device)


def noisy_table(operand_format, x_bits=8, w_bits=8):
    """Exact products plus noise: not commutative, and not zero at zero."""
    x, w = np.arange(2**x_bits), np.arange(2**w_bits)
    if operand_format == "signed":
        x, w = np.where(x < len(x) // 2, x, x - len(x)), np.where(w < len(w) // 2, w, w - len(w))
    noise = np.random.default_rng(0).integers(1, 60, (len(x), len(w)))
    return anymul.Multiplier.from_table(np.outer(x, w) + noise, format=operand_format)


def quantize(values, operand_format, bits, axis=None):
    """Min-max codes, scale and zero point: for each index of `axis`, or for the whole tensor."""
    values = values.detach().cpu()
    others = [other for other in range(values.dim()) if other != axis]
    least = values.amin(others, keepdim=True).clamp(max=0)
    most = values.amax(others, keepdim=True).clamp(min=0)
    if axis is None:
        least, most = least.double(), most.double()
    top = 2 ** (bits - (operand_format == "signed")) - 1
    if operand_format == "unsigned":
        scale = ((most - least) / top).float()
        zero, bottom = (-least / scale).round().long(), 0
    else:
        scale = (torch.maximum(most, -least) / top).float()
        zero, bottom = torch.zeros_like(scale).long(), -top
    return ((values / scale).round().long() + zero).clamp(bottom, top), scale, zero


def dequantized(values, operand_format, axis=None):
    codes, scale, zero = quantize(values, operand_format, 8, axis)
    return ((codes - zero) * scale).to(values.device)


def table_sums(multiplier, x, x_zero, w, w_zero):
    """x @ w on codes, product by product, with the zero points taken out exactly."""
    table = torch.as_tensor(multiplier.table())
    x, w = x[..., :, :, None], w[..., None, :, :]
    if multiplier.format == "signmag":
        return (table[x.abs(), w.abs()] * torch.where((x < 0) != (w < 0), -1, 1)).sum(-2)
    return (table[x, w] - x_zero * w - w_zero * x + x_zero * w_zero).sum(-2)


def relative_error(actual, expected):
    return ((actual - expected).float().norm() / expected.float().norm()).item()


def products(model, batch=None):
    return {layer.name: layer.products for layer in report(model, batch).layers}


def tiny_transformer(kind, **options):
    """A causal language model of `transformers`, with random weights and 32 tokens."""
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, initializer_range=0.3)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, **options).eval()
