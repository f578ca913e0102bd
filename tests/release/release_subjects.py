"""What the releases' files were made from. Pickles name this module and `Network`."""

import numpy as np
import torch
from torch import nn

import anymul

MULTIPLIERS = ["trunc:bits=8,cut=5", "trunc:bits=8,cut=8"]


def values(*shape, seed=0):
    """Multiples of 1/64 from -2 to 2, which no library's generator decides."""
    index = np.arange(np.prod(shape), dtype=np.int64) + 1000 * seed
    return (((index * index * 31 + index * 17) % 257 - 128) / 64).astype(np.float32).reshape(shape)


def operands(multiplier):
    """A small x and w that `multiplier` takes."""
    x, w = values(3, 40), values(40, 5, seed=1)
    if multiplier.format in ("native", "float"):
        return x, w

    def codes(reals, bits):
        if multiplier.format == "unsigned":
            return ((reals + 2) / 4 * (2**bits - 1)).astype(np.int32)
        return (reals / 2 * (2 ** (bits - 1) - 1)).astype(np.int32)

    return codes(x, multiplier.x_bits), codes(w, multiplier.w_bits)


def product(multiplier):
    return anymul.matmul(*operands(multiplier), multiplier=multiplier, precision="ordered")


def tuned_calls():
    """(operation, arguments, keywords) that between them use every part of an entry's key."""
    image, filters = values(1, 4, 6, 6), values(4, 2, 3, 3)
    codes = (values(8, 16) * 60).astype(np.int8)
    channels = np.ones(4, np.float32)
    quantized = {
        "multiplier": "trunc:bits=8,cut=4",
        "quantize_x": anymul.Quantization(0.02, 128, 0, 255),
        "quantize_w": anymul.Quantization(0.015, 120, 0, 255),
        "quantize_out": anymul.Quantization(0.1),
        "alpha": 0.0003,
    }
    window = {"stride": (2, 1), "padding": ((1, 0), (2, 2)), "dilation": (1, 2), "flip": True}
    return [
        (anymul.matmul, (values(8, 16), values(16, 4)), {}),
        (anymul.matmul, (codes, anymul.prepare(codes.T)), {"out_dtype": "int64"}),
        (anymul.matmul, (codes.astype(np.int16), codes.T), {"workspace_limit": 1 << 24}),
        (anymul.matmul, (values(8, 16), values(16, 4)), quantized),
        (
            anymul.matmul,
            (values(8, 16), values(16, 4)),
            {"beta": 0.5, "out": values(8, 4), "residual": values(8, 4), "precision": "ordered"},
        ),
        (
            anymul.conv2d,
            (image, filters, channels),
            {"groups": 2, "multiplier": "trunc:frac=8,cut=4", "activation": "relu", **window},
        ),
        (
            anymul.conv2d,
            ((image * 60).astype(np.int8), (filters * 60).astype(np.int8)),
            {
                "groups": 2,
                "padding": 1,
                "pad_value": 3,
                "scale": channels,
                "w_zero_point": np.ones(4, np.int32),
            },
        ),
    ]


class Network(nn.Module):
    """A module of each kind of layer, and a product written as a function."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.mix = nn.Parameter(torch.empty(8, 8))
        self.head = nn.Linear(8, 4)
        for seed, tensor in enumerate([*self.parameters(), self.norm.running_mean]):
            tensor.data = torch.from_numpy(values(*tensor.shape, seed=seed)) / 4
        self.norm.running_var.fill_(0.25)
        self.eval()

    def forward(self, images):
        tokens = self.norm(self.conv(images)).relu().flatten(2).mT
        tokens = tokens + self.attention(tokens, tokens, tokens)[0]
        return self.head((tokens @ self.mix).mean(1))


def images(count=6):
    return torch.from_numpy(values(count, 2, 3, 3, seed=7))


def study_data():
    return images(40), torch.arange(40) % 4
