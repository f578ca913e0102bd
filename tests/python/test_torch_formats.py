"""Models under formats: their numbers, gradients, attention and errors."""

import copy
import math
import pickle

import pytest
import torch
from format_oracle import rounding_circuit
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch_support import FLOAT, INTEGER, Function, mixed, noisy_table, products, relative_error

import anymul
from anymul.study import Study
from anymul.torch import _masking, convert, correct_bias, exact_like, freeze, report, set_multiplier

# It adds the patterns, so its product with 0 is not 0. bf16 holds the product of any two operands.
PORTS = anymul.Multiplier.from_function(
    lambda x, w: ((x ^ w) & 0x80) << 8 | ((x & 0x7F) + (w & 0x7F) + (127 - 2 * 7) * 8) << 4,
    ports=("e4m3", "e4m3", "bf16"),
).with_name("adding")
SETTINGS = {
    "uint8": (noisy_table("unsigned"), "uint8", "uint8"),
    "W4A8": ("trunc:bits=8,cut=2,signed", "int8", "int4:group=4"),
    "W4A16": ("exact", None, "uint4:group=4"),
    "e4m3": ("lmul:frac=4,carry", "e4m3", "e4m3"),
    "MX": ("mitchell:frac=4", "mxfp8", "mxfp4"),
    "nvfp4": ("exact", "nvfp4", "nvfp4"),
    "ports": (PORTS, "e4m3", "e4m3"),
    "MX ports": (rounding_circuit("e4m3", "e2m1", "bf16"), "mxfp8", "mxfp4"),
}
STATIC = {
    "static x": (INTEGER, "uint8:per=tensor,static", "uint8"),
    "static": ("exact", "int8:per=tensor,static", "int8:per=tensor,static"),
    "static floats": ("exact", "e4m3:per=tensor,static", "e4m3:per=tensor,static"),
    "static ports": (PORTS, "e4m3:per=tensor,static", "e4m3:per=tensor,static"),
}
LAYERS = {
    "conv": (lambda: nn.Conv2d(12, 6, 3, padding=1, groups=2), (2, 12, 5, 4)),
    "linear": (lambda: nn.Linear(40, 6), (2, 3, 40)),
}


@pytest.fixture(autouse=True)
def _seeded_fp32():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield


def keywords(name):
    return dict(zip(("multiplier", "x_format", "w_format"), (SETTINGS | STATIC)[name], strict=True))


def attention(**options):
    return Function(lambda *args: functional.scaled_dot_product_attention(*args, **options))


def values(tensor, text, axis=-1):
    return tensor if text is None else anymul.quantize(tensor, text, axis).values()


def straight_through(tensor, text, axis=-1):
    return tensor + (values(tensor.detach(), text, axis) - tensor).detach()


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_is_the_array_function_in_inference_and_training(layer, name, device):
    make, shape = LAYERS[layer]
    model, x = make().to(device), torch.randn(shape).to(device)
    if layer == "conv":
        expected = anymul.conv2d(x, model.weight, model.bias, padding=1, groups=2, **keywords(name))
    else:
        expected = anymul.matmul(x.flatten(0, 1), model.weight.T, bias=model.bias, **keywords(name))
    converted = convert(nn.Sequential(model), **keywords(name))
    for training in (False, False, True):
        with torch.set_grad_enabled(training):
            assert_close(converted.train(training)(x).view_as(expected), expected)
        assert products(converted) == {"0": expected.numel() * model.weight[0].numel()}


@pytest.mark.parametrize("name", SETTINGS)
def test_gradients_go_straight_through(name, device):
    _, x_format, w_format = SETTINGS[name]
    for function, x_shape, w_shape, axis in [
        (functional.linear, (3, 40), (5, 40), -1),
        (functional.conv2d, (2, 8, 4, 4), (3, 8, 2, 2), (1, 2, 3)),
    ]:
        x, w = (torch.randn(shape).to(device).requires_grad_() for shape in (x_shape, w_shape))
        actual = convert(Function(function), **keywords(name))(x, w)
        expected = function(
            straight_through(x, x_format, axis), straight_through(w, w_format, axis)
        )
        grad = torch.randn_like(actual)
        assert_close(*(torch.autograd.grad(y, (x, w), grad) for y in (actual, expected)))


def test_a_static_format_clips_to_its_calibrated_range(device):
    x = torch.tensor([[-300.0, 3.2, 127, 200]], device=device, requires_grad=True)
    w = torch.eye(4, device=device)
    formats = {"x_format": "int8:per=tensor,static", "w_format": "int8:per=tensor,static"}
    sample = x.detach().clamp(-127, 127), w
    out = convert(Function(functional.linear), "exact", **formats, calibration=[sample])(x, w)
    assert_close(out.tolist(), [[-127.0, 3.0, 127.0, 127.0]])
    assert_close(torch.autograd.grad(out.sum(), x)[0].tolist(), [[0.0, 1.0, 1.0, 0.0]])


@pytest.mark.parametrize("name", [*SETTINGS, *STATIC])
def test_a_whole_model_is_close_and_the_same_in_every_mode(name, device):
    torch.compiler.reset()
    model, x = mixed(device)
    converted = convert(model, **keywords(name), calibration=x if name in STATIC else None)
    with torch.no_grad():
        expected = converted(x)
    assert 0 < relative_error(expected, model(x)) < 0.3
    assert report(converted) == report(converted, x)
    assert report(converted).exact == ()
    assert torch.equal(pickle.loads(pickle.dumps(converted))(x), converted(x))

    results = [converted(x)]
    if name in ("uint8", "MX", "static", "ports"):
        results.append(torch.compile(converted, fullgraph=True, backend="aot_eager")(x))
        assert_close(*(torch.autograd.grad(y.sum(), converted.parameters()) for y in results))
        results.append(torch.export.export(converted, (x,)).module()(x))
    assert_close(results, [expected] * len(results))
    with torch.autocast(device, torch.bfloat16):
        half = converted(x)
    assert half.dtype == torch.bfloat16
    assert relative_error(half, expected) < 0.2
    half.sum().backward()


@pytest.mark.parametrize("name", ["uint8", "e4m3", "nvfp4", "ports"])
def test_training_lowers_the_loss(name, device):
    model, x = mixed(device)
    converted = convert(model, **keywords(name)).train()
    optimizer, losses = torch.optim.Adam(converted.parameters(), 0.02), []
    for _ in range(25):
        optimizer.zero_grad()
        losses.append(functional.cross_entropy(converted(x), torch.arange(4, device=device)))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2


def test_formats_by_layer_change_in_place_and_follow_their_layers():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2)), torch.randn(3, 8)
    converted = convert(model, "exact", x_format="int8", w_format="int8")
    formats = {"x_format": {"*": "e4m3", "2": None}, "w_format": {"0": "mxfp4"}}
    set_multiplier(converted, FLOAT, **formats)
    set_multiplier(converted, "exact")
    expected = convert(model, "exact", **formats)(x)
    assert torch.equal(converted(x), expected)
    converted.insert(0, nn.Identity())
    assert torch.equal(converted(x), expected)
    shown = [(layer.x_format, layer.w_format) for layer in report(converted).layers]
    assert shown == [("e4m3", "mxfp4"), ("e4m3", None), (None, None)]
    assert report(converted).exact == ("3",)
    assert "mxfp4" in str(report(converted))
    set_multiplier(converted, "exact", x_format=None, w_format=None)
    assert torch.equal(converted(x), model(x))


def test_a_bias_correction_belongs_to_its_formats():
    model, x = nn.Sequential(nn.Linear(8, 4)), torch.randn(32, 8)
    converted = convert(model, INTEGER, x_format="uint8", w_format="uint8")
    correct_bias(converted, x)
    assert_close(converted(x).mean(0), model(x).mean(0))
    loaded = convert(model, INTEGER, x_format="uint8", w_format="uint8")
    loaded.load_state_dict(converted.state_dict())
    assert torch.equal(loaded(x), converted(x))
    set_multiplier(converted, INTEGER, w_format="uint6")
    assert torch.equal(converted(x), convert(model, INTEGER, x_format="uint8", w_format="uint6")(x))


@torch.no_grad()
def test_float_ports_share_the_frozen_codes_of_their_baseline(device):
    model, x = mixed(device)
    converted = convert(model, **keywords("ports"))
    expected = converted(x)
    freeze(converted)
    set_multiplier(converted, exact_like(PORTS))
    assert_close(converted(x), convert(model, "exact", x_format="e4m3", w_format="e4m3")(x))
    set_multiplier(converted, PORTS)
    assert_close(converted(x), expected)


def test_calibration_does_not_stand_in_for_the_formats_of_float_ports():
    model, x = mixed()
    with pytest.raises(ValueError, match="'head': adding has float ports"):
        set_multiplier(convert(model, "exact", calibration=x), {"head": PORTS})


def test_float_ports_that_multiply_zero_warn_of_a_mask_by_hand(recwarn):
    future = torch.full((4, 4), -math.inf).triu(1)
    model = Function(lambda x: (x @ x.mT + future).softmax(-1) @ x)
    converted = convert(model, **keywords("MX ports"), calibration=torch.randn(2, 4, 4))
    assert not recwarn.list
    with pytest.warns(UserWarning, match="'matmul_1', attention is written out"):
        set_multiplier(converted, **keywords("ports"))


def test_in_place():
    model, x = mixed()
    expected, weight = convert(model, **keywords("uint8"))(x), model.head.weight
    assert convert(model, **keywords("uint8"), inplace=True) is model
    assert model.head.weight is weight
    assert torch.equal(model(x), expected)
    assert torch.equal(copy.deepcopy(model)(x), expected)


@pytest.mark.parametrize(
    ("multiplier", "options", "message"),
    [
        (INTEGER, {"x_format": "int8", "w_format": "int8"}, "layer 'stem.0'"),
        (INTEGER, {"x_format": "uint8", "w_format": {"*": "uint8", "head": "uint9"}}, "'head'"),
        (INTEGER, {"x_format": {"head": "uint8"}, "w_format": {"head": "uint8"}}, "calibration"),
        ("exact", {"x_format": "int8:group=4", "w_format": "int8:group=6"}, "'stem.0'.*divide"),
        (INTEGER, {"x_format": {"*": "uint8", "pv": "e4m3"}, "w_format": "uint8"}, "'pv'"),
        ("exact", {"x_format": "fp9"}, "e4m3"),
        ("exact", {"x_format": {"haed": "int8"}}, "no layer matches 'haed'"),
        ("exact", {"x_format": "int8:per=tensor,static"}, "needs calibration"),
        (FLOAT, {"x_format": "e4m3", "gradient": "slope"}, "formats need 'straight_through'"),
        (PORTS, {}, 'adding has float ports.*x_format="e4m3", w_format="e4m3"'),
        (PORTS, {"x_format": "e4m3"}, "'stem.0': adding has float ports"),
        (PORTS, {"x_format": "e4m3", "w_format": "e5m2"}, "'stem.0'.*takes only e4m3"),
        ({"pv": PORTS}, {}, "'pv': adding has float ports"),
        ({"matmul": PORTS}, {"gradient": "slope"}, "'matmul': adding has float ports"),
    ],
)
def test_bad_formats(multiplier, options, message):
    model, x = mixed()
    with pytest.raises(ValueError, match=message):
        convert(model, multiplier, **options)(x)


@pytest.mark.parametrize("name", ["uint8", "W4A8", "e4m3", "MX", "ports"])
def test_a_cached_step_gives_its_row_of_the_full_pass(name, device):
    q, (k, v) = torch.randn(2, 4, 40, 8).to(device), torch.randn(2, 2, 2, 40, 8).to(device)
    converted = convert(attention(is_causal=True, enable_gqa=True), **keywords(name))
    full = converted(q, k, v)
    assert_close(full, anymul.attention(q, k, v, causal=True, **keywords(name)))
    assert products(converted) == dict.fromkeys(["qk", "pv"], 2 * 4 * 820 * 8)
    step = convert(attention(enable_gqa=True), **keywords(name))
    assert_close(step(q[:, :, 9:10], k[:, :, :10], v[:, :, :10]), full[:, :, 9:10])


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4), (5, 4), (5, 6), (3, 5)],
        [(2, 3, 4), (1, 5, 4), (2, 5, 6), (2, 1, 5)],
        [(2, 2, 3, 4), (2, 1, 5, 4), (2, 1, 5, 6), (1, 5)],
        [(2, 3, 2, 3, 4), (2, 3, 2, 5, 4), (3, 2, 5, 6), (3, 1, 3, 5)],
    ],
)
def test_attention_on_any_axes(shapes):
    *qkv, mask = map(torch.randn, shapes)
    mask = mask.index_fill(-1, torch.tensor(0), 1) > 0
    converted = convert(attention(), "exact", x_format="int16", w_format="int16")
    assert_close(converted(*qkv, mask), attention()(*qkv, mask), rtol=0, atol=1e-3)
    assert products(converted) == products(converted, (*qkv, mask))


@pytest.mark.parametrize("most_scores", [1 << 20, 200])
@pytest.mark.parametrize("is_causal", [False, True])
def test_gradients_of_attention(is_causal, most_scores, device, monkeypatch):
    monkeypatch.setattr(_masking, "MOST_SCORES", most_scores)
    shapes = [(2, 4, 9, 8), (2, 2, 11, 8), (2, 2, 11, 8), *[(4, 9, 11)] * (not is_causal)]
    inputs = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    model = attention(is_causal=is_causal, enable_gqa=True)
    actual = convert(model, "exact", x_format="int6", w_format="uint5")(*inputs)
    seen = map(straight_through, inputs, ["int6", "uint5", "uint5", None])
    grad = torch.randn_like(actual)
    grads = [torch.autograd.grad(y, inputs, grad) for y in (actual, model(*seen))]
    assert_close(*grads, rtol=1e-4, atol=1e-4)


def test_dropout_matches_the_returned_probabilities(device):
    model = nn.MultiheadAttention(8, 1, dropout=0.5, bias=False, batch_first=True).to(device)
    formats = {"qk": "int16", "pv": "int16"}
    converted = convert(model, "exact", x_format=formats, w_format=formats)
    x = torch.randn(2, 12, 8).to(device).requires_grad_()
    future = torch.full((12, 12), -math.inf, device=device).triu(1)
    out, weights = converted(x, x, x, attn_mask=future)
    assert 40 < weights.count_nonzero() < 120
    expected = model.out_proj(weights @ functional.linear(x, model.in_proj_weight[16:]))
    assert_close(out, expected, rtol=0, atol=1e-3)
    grads = [torch.autograd.grad(y.sum(), x, retain_graph=True) for y in (out, expected)]
    assert_close(*grads, rtol=0, atol=5e-3)


def test_long_attention_without_formats_goes_by_blocks_with_the_same_result(device, monkeypatch):
    inputs = [*torch.randn(3, 2, 2, 20, 4).to(device)]
    converted = convert(attention(is_causal=True), noisy_table("unsigned"), calibration=[inputs])
    expected = converted(*inputs), products(converted)
    monkeypatch.setattr(_masking, "MOST_SCORES", 500)
    assert_close((converted(*inputs), products(converted)), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["uint8", "MX", "static"])
@torch.no_grad()
def test_a_call_waits_for_nothing_and_can_be_captured(name):
    model, x = mixed("cuda")
    converted = convert(model, **keywords(name), calibration=x)
    converted(x)
    torch.cuda.synchronize()
    torch.cuda._sleep(1_000_000_000)
    slept = torch.cuda.current_stream().record_event()
    converted(x)
    assert not slept.query()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = converted(x)
    x.neg_()
    converted.head.weight.mul_(2)
    graph.replay()
    assert torch.equal(out, converted(x))


def test_a_study_without_formats_leaves_out_float_ports_and_says_what_they_need(tmp_path):
    model, x = mixed()
    data, multipliers = (x, torch.arange(4)), {"ports": PORTS, "plain": INTEGER}
    with Study(model, data, multipliers, store=tmp_path / "study.sqlite", device="cpu") as study:
        assert 'x_format="e4m3", w_format="e4m3"' in study.failures["ports"]
        assert [point.name for point in study.sweep()] == ["float", "exact 8x8 unsigned", "plain"]
