"""Gradients, and training in one process or several."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import (
    FLOAT,
    INTEGER,
    LOSSLESS,
    Function,
    dequantized,
    mixed,
    quantize,
    relative_error,
)

import anymul
from anymul.torch import convert


@pytest.fixture(autouse=True)
def _seeded_fp32():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield


def gradients(function, x, w):
    x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
    out = function(x, w)
    grad = torch.arange(out.numel(), device=out.device).view(out.shape).cos()
    return torch.autograd.grad(out, (x, w), grad)


def conv(x, w):
    return functional.conv2d(x, w, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)


LAYERS = {
    "conv": (conv, (3, 4, 8, 7), (6, 2, 3, 2)),
    "linear": (functional.linear, (2, 3, 9), (5, 9)),
    "matmul": (torch.matmul, (2, 1, 3, 9), (4, 9, 5)),
}


def operands(layer, device):
    function, *shapes = LAYERS[layer]
    return function, *(torch.randn(shape).to(device) for shape in shapes)


@pytest.mark.parametrize("name", ["unsigned", "signed", "signmag"])
@pytest.mark.parametrize("layer", LAYERS)
def test_straight_through_differentiates_the_quantised_product(layer, name, device):
    function, x, w = operands(layer, device)
    converted = convert(Function(function), f"{INTEGER},{name}", calibration=[(x, w)])
    quantized = dequantized(x, name), dequantized(w, name, None if layer == "matmul" else 0)
    assert_close(gradients(converted, x, w), gradients(function, *quantized))


@pytest.mark.parametrize("channels", [2, 3, 4, 7])
def test_a_strided_projection_of_few_channels_last(channels):
    layer = nn.Conv2d(channels, 8, 1, 2, bias=False).to(memory_format=torch.channels_last)
    converted = convert(layer, "trunc:frac=24,cut=0")
    for _ in range(50):
        x = torch.randn(3, channels, 6, 6).contiguous(memory_format=torch.channels_last)
        y = converted(x)
        grad = torch.randn_like(y)
        (found,) = torch.autograd.grad(y, converted.weight, grad)
        expected = torch.einsum("nkhw,nchw->kc", grad, x[:, :, ::2, ::2])
        assert_close(found[:, :, 0, 0], expected, rtol=0, atol=1e-4)


def test_clipped_activations_get_no_gradient(device):
    x, w = torch.tensor([[-3, -1, 0, 2, 2.1]], device=device), torch.ones(1, 5, device=device)
    converted = convert(Function(functional.linear), INTEGER, calibration=[(x.clamp(-1, 2), w)])
    assert_close(gradients(converted, x, w)[0].tolist(), [[0.0, 1.0, 1.0, 1.0, 0.0]])


@pytest.mark.parametrize("name", ["unsigned", "signed", "signmag"])
@pytest.mark.parametrize("layer", LAYERS)
def test_slope_of_a_multiplier_that_doubles(layer, name, device):
    """T(x, w) = 2xw adds one product of the raw codes, the padding's too, to the exact sum."""
    function, x, w = operands(layer, device)
    codes = np.arange(256).astype(np.int8 if name == "signed" else np.uint8).astype(np.int64)
    multiplier = anymul.Multiplier.from_table(2 * np.outer(codes, codes), format=name)
    converted = convert(Function(function), multiplier, calibration=[(x, w)], gradient="slope")

    axis = None if layer == "matmul" else 0
    x_offset, w_offset = (
        (scale * zero).to(device)
        for _, scale, zero in (quantize(x, name, 8), quantize(w, name, 8, axis))
    )

    def doubled(x, w):
        raw = function(x, w + w_offset)
        if layer == "conv":
            return function(x, w) + raw + (x_offset * (w + w_offset)).sum((1, 2, 3))[:, None, None]
        return function(x, w) + function(x + x_offset, w + w_offset)

    expected = gradients(doubled, dequantized(x, name), dequantized(w, name, axis))
    assert_close(gradients(converted, x, w), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("multiplier", ["mitchell:frac=8", "mitchell:bits=8,signmag"])
def test_slope_follows_mitchells_multiplier(multiplier, device):
    """Between 1 and 1.25, Mitchell's product is x + w - 1: both slopes are 1."""
    x, w = torch.tensor([[1.25, 2.0]], device=device), torch.tensor([[1.25, 2.0]], device=device)
    model = Function(functional.linear)
    converted = convert(model, multiplier, calibration=[(x, w)], gradient="slope")
    assert [g[0, 0].item() for g in gradients(converted, x, w)] == pytest.approx([1, 1], abs=0.03)


@pytest.mark.parametrize("layer", LAYERS)
def test_approximate_gradients(layer, device):
    function, x, w = operands(layer, device)
    expected = gradients(function, x, w)
    lossless = convert(Function(function), LOSSLESS, gradient="approximate")
    assert_close(gradients(lossless, x, w), expected)
    lossy = convert(Function(function), FLOAT, gradient="approximate")
    assert all(
        1e-3 < error < 0.1 for error in map(relative_error, gradients(lossy, x, w), expected)
    )


def test_approximate_gradients_keep_the_operand_order():
    multiplier = "perforated:frac=8,rows=4"
    x, w, grad = (torch.randn(4, 4, requires_grad=True) for _ in range(3))
    out = convert(Function(torch.matmul), multiplier, gradient="approximate")(x, w)
    expected = [anymul.matmul(*pair, multiplier=multiplier) for pair in [(grad, w.T), (x.T, grad)]]
    assert_close(torch.autograd.grad(out, (x, w), grad), expected)


@pytest.mark.parametrize(
    ("multiplier", "gradient"),
    [(INTEGER, "straight_through"), (INTEGER, "slope"), (FLOAT, "approximate")],
)
def test_training_lowers_the_loss(multiplier, gradient, device):
    model, x = mixed(device)
    converted = convert(model, multiplier, calibration=x, gradient=gradient).train()
    optimizer = torch.optim.Adam(converted.parameters(), 0.02, fused=True)
    losses = []
    for _ in range(25):
        loss = functional.cross_entropy(converted(x), torch.arange(4, device=device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2


def test_retraining_example_wins_back_half_of_the_loss():
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    script = Path(__file__).parents[2] / "examples" / "fashion_mnist" / "retrain.py"
    output = subprocess.check_output([sys.executable, script, "--steps", "60"], text=True)
    exact, approximate, retrained = map(float, re.findall(r"([\d.]+)%", output))
    assert exact >= 90
    assert approximate <= exact - 5
    assert retrained >= (exact + approximate) / 2


def test_activation_checkpointing():
    model, x = mixed()
    converted = convert(model, INTEGER, calibration=x)
    results = [converted(x), checkpoint(converted, x, use_reentrant=False)]
    assert_close(*(torch.autograd.grad(y.sum(), converted.parameters()) for y in results))


def distributed_step(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    model, x = mixed()
    converted = convert(model, INTEGER, calibration=x, fold_batch_norm=True).train()
    trained = [parameter for parameter in converted.parameters() if parameter.requires_grad]
    expected = torch.autograd.grad(converted(x).square().mean(), trained)

    parallel = nn.parallel.DistributedDataParallel(converted)
    for _ in range(2):  # a parameter without a gradient would fail the second step
        parallel.zero_grad()
        parallel(x.chunk(2)[rank]).square().mean().backward()
    assert_close([parameter.grad for parameter in trained], expected)
    parallel.load_state_dict(parallel.state_dict())
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="PyTorch lacks torch.distributed")
def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(distributed_step, (tmp_path,), nprocs=2)
