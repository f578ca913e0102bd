"""What `torch.compile` merges into converted layers, and that it changes no bit."""

import ctypes
import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_support import FLOAT, INTEGER, Function, noisy_table, products

import anymul
from anymul.torch import _activations, calibrate, convert, report, set_multiplier

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*TensorFloat32")

FUSED = torch.ops.anymul.fused.default
SIGNED = "trunc:bits=8,cut=9,signed"


class Compiled:
    """A compiled model, and its graphs as a user's own pass sees them.

    Without `kernels`, Inductor calls PyTorch's own, which is quicker and keeps eager mode's bits.
    """

    def __init__(self, model, *, kernels=False, dynamic=None, fullgraph=True, **options):
        self.graphs = []
        options |= {"post_grad_custom_post_pass": self.watch, "fallback_by_default": not kernels}
        self.model = torch.compile(model, fullgraph=fullgraph, dynamic=dynamic, options=options)

    def __call__(self, *inputs):
        return self.model(*inputs)

    def watch(self, graph):
        names = [argument.name for argument in FUSED._schema.arguments]
        found = Counter()
        for node in graph.nodes:
            found[getattr(node.target, "__name__", "").partition(".")[0]] += 1
            if node.target is FUSED:
                given = dict(zip(names, node.args, strict=True))
                found.update(
                    f"+{step}" for step in ("residual", "relu", "out_codes") if given[step]
                )
        self.graphs.append(found)

    def count(self, *names, graph=-1):
        """A step in a layer has a plus. Each quantising outside the layers has one `round`."""
        return tuple(self.graphs[graph][name] for name in names)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, stride, 1)
        self.second = nn.Conv2d(outputs, outputs, 1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.norm(self.second(self.first(x).relu_()))
        y += self.skip(x)
        return functional.relu(y, inplace=True)


def residual_network(multiplier, device="cpu", layout=torch.channels_last, width=4, **options):
    """The stem's result is read as floats and as codes, and the first block's by two layers."""
    stem = nn.Conv2d(3, width, 3, padding=1)
    model = nn.Sequential(stem, Block(width, width, 1), Block(width, 2 * width, 2))
    model = model.eval().to(device, memory_format=layout)
    x = torch.randn(3, 3, 6, 6).to(device, memory_format=layout)
    return convert(model, multiplier, calibration=x, fold_batch_norm=True, **options), x


def converted_function(function, *shapes, multiplier=INTEGER, device="cpu"):
    """The first shape is the input's, and the others are those of parameters."""
    x, *parameters = (torch.randn(shape, device=device) for shape in shapes)
    return convert(Function(function, *parameters), multiplier, calibration=x), x


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


STEPS = ("fused", "+relu", "+residual", "+out_codes", "round")


@pytest.mark.parametrize(
    ("multiplier", "layout", "options"),
    [
        (noisy_table("unsigned"), torch.channels_last, {"bias_correction": True}),
        (SIGNED, torch.contiguous_format, {}),
        ("mitchell:bits=5", torch.channels_last, {"percentile": 95}),
        ("mitchell:bits=7,signmag", torch.channels_last, {"accumulator": "saturate:bits=15"}),
    ],
    ids=["table", "signed", "narrow", "accumulator"],
)
@torch.no_grad()
def test_layers_hand_on_their_codes(multiplier, layout, options, device):
    model, x = residual_network(multiplier, device, layout, **options)
    compiled = Compiled(model)
    for batch in x, 3 * x:
        assert_same(compiled(batch), model(batch))
    assert compiled.count(*STEPS) == (6, 4, 2, 3, 2)
    assert compiled.count("relu") == (0,)


@torch.no_grad()
def test_with_inductors_own_kernels(device):
    model, x = residual_network(noisy_table("unsigned"), device, width=32)
    assert_same(torch.compile(model)(x), model(x))


@pytest.mark.parametrize(
    ("multiplier", "options"),
    [
        (FLOAT, {}),
        ("trunc:bits=12,cut=6", {}),
        (INTEGER, {"x_format": "uint8", "w_format": "uint8"}),
        ("exact", {"x_format": "int8:per=tensor,static", "w_format": "int4:group=2"}),
        ("lmul:frac=4,carry", {"x_format": "mxfp8", "w_format": "mxfp4"}),
    ],
    ids=["float", "wide", "uint8", "static", "mx"],
)
@torch.no_grad()
def test_other_arithmetic_takes_relu_and_the_residual(multiplier, options, device):
    model, x = residual_network(multiplier, device, width=16, **options)
    compiled = Compiled(model)
    assert_same(compiled(x), model(x))
    assert compiled.count(*STEPS) == (6, 4, 2, 0, 0)


@torch.no_grad()
def test_a_tuned_float_layer_keeps_its_order_of_sums(tmp_path):
    model, x = converted_function(
        lambda x, w, skip: (x @ w + skip).relu(), (8, 600), (600, 16), (8, 16), multiplier=FLOAT
    )
    untuned = model(x)
    call = (anymul.matmul, x, anymul.prepare(model.values[0].detach()))
    try:
        anymul.tune(*call, multiplier=FLOAT, algorithm="per-product", seconds=0.01)
        anymul.save_tuning(tmp_path / "tuning.json")
        text = (tmp_path / "tuning.json").read_text()
        options = json.loads(text)["entries"][0]["options"]
        (tmp_path / "tuning.json").write_text(text.replace(options, "weights=prepared"))
        anymul.load_tuning(tmp_path / "tuning.json")
        assert not torch.equal(model(x), untuned)
        compiled = Compiled(model)
        assert_same(compiled(x), model(x))
        assert compiled.count("+relu", "+residual") == (1, 1)
    finally:
        anymul.clear_tuning()


def _returned_too(x, w, v):
    y = x @ w
    return y.relu() @ v, y


def _written_between(x, w, v):
    skip = x @ v
    y = x @ w
    skip.mul_(2)
    return y + skip


def _three_projections(x, w, v):
    y = (x @ w).relu()
    return (y @ v) * (y @ w) * (y.mT.mT @ v)


# A function of x and two matrices, and how many layers take relu, a residual, and quantising.
SHAPES = {
    "bias-like addend": (lambda x, w, v: x @ w + v[0], (0, 0, 0)),
    "number": (lambda x, w, v: x @ w + 1, (0, 0, 0)),
    "scaled addend": (lambda x, w, v: torch.add(x @ w, x, alpha=2), (0, 0, 0)),
    "other type": (lambda x, w, v: x.double() + x @ w, (0, 0, 0)),
    "itself": (lambda x, w, v: (y := x @ w) + y, (0, 0, 0)),
    "add after relu": (lambda x, w, v: (x @ w).relu() + x, (1, 0, 0)),
    "two addends": (lambda x, w, v: x @ w + x + x, (0, 1, 0)),
    "two layers": (lambda x, w, v: (x @ w + x @ v).relu(), (1, 1, 0)),
    "transposed result": (lambda x, w, v: (x @ w).mT + x, (0, 0, 0)),
    "transposed addend": (lambda x, w, v: x.mT + x @ w, (0, 0, 0)),
    "cut rows": (lambda x, w, v: (x @ w.repeat(1, 4)[:, :16]).relu()[..., 2:7] @ v, (1, 0, 1)),
    "returned too": (_returned_too, (0, 0, 0)),
    "written between": (_written_between, (0, 0, 0)),
    "gelu": (lambda x, w, v: functional.gelu(x @ w) @ v, (0, 0, 0)),
    "other floor": (lambda x, w, v: (x @ w).clamp(min=-1) @ v, (0, 0, 0)),
    "negative ceiling": (lambda x, w, v: (x @ w).clamp(max=-1) @ v, (0, 0, 0)),
    "relu6": (lambda x, w, v: functional.relu6(3 * x @ w) @ v, (1, 0, 1)),
    "through a transpose": (lambda x, w, v: (x @ w).mT.relu() @ v, (1, 0, 1)),
    "as w": (lambda x, w, v: (x @ w) @ (x @ v).mT, (0, 0, 2)),
    "three projections": (_three_projections, (1, 0, 1)),
    "two quantisers": (lambda x, w, v: (y := x @ w) @ v + y[:1] @ v, (0, 0, 0)),
    "learned operand": (lambda x, w, v: (v @ w) @ x, (0, 0, 0)),
}


@pytest.mark.parametrize("name", SHAPES)
@torch.no_grad()
def test_only_what_keeps_the_bits_is_fused(name, device):
    function, expected = SHAPES[name]
    model, x = converted_function(function, (2, 5, 5), (5, 5), (5, 5), device=device)
    compiled = Compiled(model)
    assert_same(compiled(2 * x), model(2 * x))
    assert compiled.count("+relu", "+residual", "+out_codes") == expected


@pytest.mark.parametrize("strides", [(0, 1), (1, 0), (16, 2), (1, 6)])
@torch.no_grad()
def test_a_residual_may_have_any_strides(strides, device):
    x, skip = torch.randn(6, 8, device=device), torch.randn(99, device=device)
    skip = skip.as_strided((6, 8), strides, 1)
    model = Function(lambda x, skip, w: x @ w + skip, torch.randn(8, 8, device=device))
    model = convert(model, INTEGER, x_format="uint8", w_format="uint8")
    compiled = Compiled(model)
    assert_same(compiled(x, skip), model(x, skip))
    assert compiled.count("+residual") == (1,)


@pytest.mark.gpu
@torch.no_grad()
def test_cuda_graphs_follow_the_weights():
    model, x = residual_network(INTEGER, "cuda", width=32)
    compiled = torch.compile(model, mode="reduce-overhead")
    for _ in range(4):
        model[0].weight.mul_(0.9)
        assert_same(compiled(x), model(x))


@torch.no_grad()
def test_a_ceiling_below_the_range_still_clamps():
    model, x = converted_function(
        lambda x, w, v: (x @ w).clamp(max=0.7) @ v, (9, 5), (5, 5), (5, 5), multiplier=SIGNED
    )
    compiled = Compiled(model)
    assert_same(compiled(x), model(x))
    assert compiled.count("+out_codes", "clamp_max") == (1, 1)


@pytest.mark.parametrize("multiplier", ["trunc:bits=8,cut=0", "trunc:bits=8,cut=0,signed"])
@torch.no_grad()
def test_inductors_kernels_find_the_same_codes(multiplier, device):
    """At the values around each tie, where a division that is one bit off would show."""
    limits = torch.tensor([[-1.37], [4.21]], device=device)
    model = convert(nn.Linear(1, 1, bias=False, device=device), multiplier, calibration=limits)
    scale = 4.21 / 127 if "signed" in multiplier else (4.21 + 1.37) / 255
    ties = ((np.arange(-300, 300) + 0.5) * np.float32(scale)).astype(np.float32)
    near = (ties.view(np.int32)[:, None] + np.arange(-8, 9, dtype=np.int32)).view(np.float32)
    special = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-42, 0.0, -0.0]
    x = torch.tensor([*near.flatten(), *special], dtype=torch.float32, device=device)[:, None]
    compiled = Compiled(model, kernels=True)
    assert_same(compiled(x), model(x))
    assert compiled.count("round") == (1,)
    assert len(model(x).unique()) >= 255


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(8, 8) for _ in range(4))

    def forward(self, x, is_causal=False):
        heads = (
            layer(x).unflatten(2, (2, 4)).transpose(1, 2) for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=is_causal)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("is_causal", [False, True])
@torch.no_grad()
def test_attention_runs_on_codes(is_causal, device):
    x = torch.randn(3, 5, 8, device=device)
    model = convert(Attention().to(device), noisy_table("unsigned"), calibration=x)
    compiled = Compiled(model)
    assert_same(compiled(x, is_causal), model(x, is_causal))
    assert compiled.count(*STEPS) == ((5, 0, 1, 2, 2) if is_causal else (6, 0, 1, 4, 2))


@pytest.mark.parametrize(
    "multiplier",
    [noisy_table("unsigned"), noisy_table("signed", 6, 4), "trunc:bits=8,cut=6,signmag", FLOAT],
    ids=["table", "narrow", "wide", "float"],
)
@torch.no_grad()
def test_large_attention_is_laid_out_anew_with_the_same_bits(multiplier, device, monkeypatch):
    x = torch.randn(3, 21, 8, device=device)
    model = convert(Attention().to(device), multiplier, calibration=x)
    x = 2 * x
    x[1, 2, 3] = torch.nan
    expected, counts = model(x), products(model)
    monkeypatch.setitem(_activations.LEAST_ELEMENTS, device, 0)
    assert_same(model(x), expected)
    assert products(model) == counts
    compiled = Compiled(model)
    assert_same(compiled(x), expected)
    assert (compiled.count("constant_pad_nd") > (0,)) == (multiplier != FLOAT)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("keys", [3, 17, 50, 127, 197, 257, 577, 1023])
@torch.no_grad()
def test_padded_keys_change_no_bit_of_pytorchs_softmax(keys, dtype, monkeypatch):
    layer = nn.MultiheadAttention(8, 2, device="cuda", dtype=dtype)
    x = 3 * torch.randn(keys, 2, 8).to("cuda", dtype)
    model = convert(layer, INTEGER, calibration=[(x, x, x)])
    expected = model(x, x, x, average_attn_weights=False)
    monkeypatch.setitem(_activations.LEAST_ELEMENTS, "cuda", 0)
    assert_same(model(x, x, x, average_attn_weights=False), expected)


@pytest.mark.parametrize("depth", [37, 70])
def test_many_short_filters_of_codes(depth, device):
    """As attention makes them: in aligned rows with a ragged end, and with zero points."""
    multiplier = anymul.Multiplier.from_function(lambda x, w: (x & ~3) * w + w // 8, bits=8)
    groups = 1100 if device == "cuda" else 3
    x, w = (torch.randint(256, (groups, rows, 80)).to(device, torch.uint8) for rows in (9, 64))
    x, w = x[..., :depth], w[..., :depth].mT
    a, b = x.double(), w.double()
    expected = (a - 7) @ (b - 120) - (a % 4) @ b + (b // 8).sum(-2, keepdim=True)
    options = {"multiplier": multiplier, "out_dtype": "float32"}
    options["quantize_x"], options["quantize_w"] = (
        anymul.Quantization(1, zero_point, 0, 255) for zero_point in (7, 120)
    )
    for algorithm in anymul.algorithms(anymul.matmul, x, w, **options):
        if not algorithm.declined:
            result = anymul.matmul(x, w, **options, algorithm=algorithm.name)
            assert torch.equal(result, expected.float()), algorithm.name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_16_bit_layers_take_only_relu(dtype, device):
    model, x = residual_network(INTEGER, device)
    compiled = Compiled(model)
    with torch.autocast(device, dtype):
        assert_same(compiled(x), model(x))
    assert compiled.count(*STEPS) == (6, 2, 0, 0, 0)


@torch.no_grad()
def test_any_batch_and_image_size(device):
    model, x = residual_network(INTEGER, device)
    compiled = Compiled(model, dynamic=True)
    for shape in (4, 3, 7, 9), (5, 3, 11, 8):
        batch = torch.randn(shape).to(x, memory_format=torch.channels_last)
        assert_same(compiled(batch), model(batch))
    assert compiled.count(*STEPS) == (6, 4, 2, 3, 2)


@torch.no_grad()
def test_a_fused_model_follows_every_change():
    model, x = converted_function(lambda x, w, v: x + (x @ w).relu() @ v, (6, 5), (5, 5), (5, 5))
    compiled, results = Compiled(model), []
    changes = [
        lambda: None,
        lambda: model.values[0].mul_(2),
        lambda: calibrate(compiled.model, 2 * x),
        lambda: calibrate(compiled.model, 3 * x),
        lambda: set_multiplier(compiled.model, SIGNED),
        lambda: set_multiplier(compiled.model, {"matmul": FLOAT, "matmul_1": INTEGER}),
        lambda: set_multiplier(compiled.model, {"matmul_1": INTEGER}),
    ]
    for change in changes:
        change()
        results.append(compiled(x))
        assert_same(results[-1], model(x))
    assert len(torch.stack(results).unique(dim=0)) == len(changes)
    assert [graph["+out_codes"] for graph in compiled.graphs] == [1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("fuses", [True, False])
@torch.no_grad()
def test_a_write_that_only_the_version_tells_is_seen(fuses):
    """As that of a `torch._foreach` operation on a GPU. Inductor's views lose the version."""
    model, x = converted_function(
        lambda x, w: functional.linear(x, w[2:]), (6, 5), (7, 5), multiplier=FLOAT
    )
    weights = model.values[0]
    memory = (ctypes.c_float * weights.numel()).from_address(weights.data_ptr())
    compiled = torch.compile(model, options={"pattern_matcher": fuses})
    before = compiled(x)
    memory[-1] += 1
    torch.autograd.graph.increment_version(weights)
    after = compiled(x)
    assert not torch.equal(after, before)
    assert_same(after, model(x))


def test_training_has_the_same_gradients(device):
    model, x = residual_network(INTEGER, device)
    compiled = Compiled(model.train())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        results = [compiled(x), model(x)]
        assert_same(*results)
        used = [p for name, p in model.named_parameters() if "norm" not in name]
        grads = [torch.autograd.grad(y.square().sum(), used) for y in results]
        torch.testing.assert_close(*grads)
        for parameter, grad in zip(used, grads[0], strict=True):
            parameter.grad = grad
        optimizer.step()
    assert compiled.count("+relu", "+residual", "+out_codes", graph=0) == (4, 2, 0)


@torch.no_grad()
def test_a_report_sees_every_layer_of_a_compiled_model():
    model, x = residual_network(INTEGER)
    expected, compiled = products(model, x), Compiled(model)
    compiled(x)
    assert products(compiled.model, x) == expected
    assert report(compiled.model, x, sums=True) == report(model, x, sums=True)


@torch.no_grad()
def test_graph_breaks_and_written_inputs():
    def function(x, w, v):
        y = (x @ w).relu()
        x.add_(y @ v + x)
        torch._dynamo.graph_break()
        return (x @ w + x).relu()

    model, x = converted_function(function, (6, 5), (5, 5), (5, 5))
    inputs = x.clone(), x.clone()
    assert_same(Compiled(model, fullgraph=False)(inputs[0]), model(inputs[1]))
    assert_same(*inputs)


@torch.no_grad()
def test_other_graphs_and_settings_are_left_alone():
    model, x = converted_function(lambda x, w: (x @ w).relu(), (6, 5), (5, 5))
    settings, seen = torch._inductor.config.get_config_copy(), []

    def own_pass(graph):
        seen.extend(node.target for node in graph.nodes)

    compiled = Compiled(model, post_grad_custom_pre_pass=own_pass)
    assert_same(compiled(x), model(x))
    assert torch.ops.anymul.matmul.default in seen
    assert compiled.count("+relu") == (1,)
    assert torch._inductor.config.get_config_copy() == settings

    exported = torch.export.export(model, (x,), strict=True).module()
    for other in Compiled(exported), Compiled(model, pattern_matcher=False):
        torch.compiler.reset()
        assert_same(other(x), model(x))
        assert other.count("fused", "matmul", "relu") == (0, 1, 1)


def test_another_process_runs_the_cached_graph(tmp_path):
    program = """
import sys, torch, anymul.torch
from torch._dynamo.utils import counters
assert "torch._inductor.fx_passes.post_grad" not in sys.modules
torch.manual_seed(0)
x, layers = torch.randn(6, 5), [torch.nn.Linear(5, 5), torch.nn.ReLU(), torch.nn.Linear(5, 5)]
model = anymul.torch.convert(torch.nn.Sequential(*layers), "trunc:bits=8,cut=6", calibration=x)
with torch.no_grad():
    assert torch.compile(model, options={"fallback_by_default": True})(x).equal(model(x))
print(counters["inductor"]["fxgraph_cache_hit"])
"""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", program]
    hits = [subprocess.check_output(command, env=environment, text=True).strip() for _ in range(2)]
    assert hits == ["0", "1"]
