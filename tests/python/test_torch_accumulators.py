"""Models under accumulators: no path may keep an exact sum, and the report measures the sums."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch_support import FLOAT, INTEGER, Function, mixed, noisy_table, quantize, tiny_transformer

import anymul
from anymul.torch import _masking, convert, correct_bias, freeze, report, set_multiplier

W8A8 = {"x_format": "int8", "w_format": "int8"}
WHOLE = {"x_format": "int8:per=none", "w_format": "int8:per=none"}
SIGNED = "trunc:bits=8,cut=0,signed"
ORING_ADDER = anymul.Accumulator.from_table(np.arange(64)[:, None] | np.arange(64), name="oring")
SETTINGS = {
    "saturate": {"multiplier": "exact", **W8A8, "accumulator": "saturate:bits=15"},
    "adder": {"multiplier": SIGNED, **W8A8, "accumulator": ORING_ADDER},
    "h100": {"multiplier": "exact", "x_format": "e4m3", "w_format": "e4m3", "accumulator": "h100"},
    "floats": {"multiplier": "exact", "accumulator": "e5m4"},
    "approximate floats": {"multiplier": FLOAT, "accumulator": "bf16:round=zero"},
}
CALIBRATED = {
    "calibrated": {"multiplier": INTEGER, "accumulator": "loa:low=7"},
    "static": {
        "multiplier": "exact",
        "x_format": "int8:per=tensor,static",
        "w_format": "int8:per=tensor,static",
        "accumulator": "saturate:bits=14",
    },
}


@pytest.fixture(autouse=True)
def _seeded_fp32():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield


def attention(**options):
    return Function(lambda *args: functional.scaled_dot_product_attention(*args, **options))


def codes(*shape):
    return torch.randint(-127, 128, shape).float()


def saturated(products, bits):
    """Adds along the last axis, step by step."""
    total = torch.zeros_like(products[..., 0])
    for product in products.unbind(-1):
        total = (total + product).clamp(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return total


def terms(x, w):
    """The products of x @ w, with the summed axis last."""
    return x.unsqueeze(-2) * w.mT.unsqueeze(-3)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_layer_is_the_array_function_in_inference_and_training(name, device):
    conv, linear = nn.Conv2d(12, 6, 3, padding=1, groups=2).to(device), nn.Linear(40, 6).to(device)
    images, rows = torch.randn(2, 12, 5, 4).to(device), torch.randn(3, 40).to(device)
    options = SETTINGS[name]
    for layer, x, expected in [
        (conv, images, anymul.conv2d(images, conv.weight, conv.bias, 1, 1, 1, 2, **options)),
        (linear, rows, anymul.matmul(rows, linear.weight.T, bias=linear.bias, **options)),
    ]:
        converted = convert(nn.Sequential(layer), **options)
        for training in (False, False, True):
            with torch.set_grad_enabled(training):
                assert torch.equal(converted.train(training)(x), expected)
        set_multiplier(converted, options["multiplier"], accumulator=None)
        assert not torch.equal(converted(x), expected)


PRODUCTS = {
    "conv1d": (
        lambda x, w: functional.conv1d(x, w, padding=1),
        [(2, 5, 6), (4, 5, 3)],
        lambda x, w: terms(
            functional.pad(x, (1, 1)).unfold(2, 3, 1).transpose(1, 2).flatten(2), w.flatten(1).T
        ).transpose(1, 2),
    ),
    "batched": (torch.matmul, [(2, 3, 20), (2, 20, 4)], terms),
    "vector": (torch.matmul, [(3, 20), (20,)], lambda x, w: x * w),
    "einsum": (
        lambda x, w: torch.einsum("aij,jib->ab", x, w),
        [(3, 4, 5), (5, 4, 2)],
        lambda x, w: terms(x.flatten(1), w.transpose(0, 1).flatten(0, 1)),
    ),
    "experts": (
        lambda x, w: torch._grouped_mm(x, w, x.new_tensor([2, 4], dtype=torch.int32)),
        [(4, 16), (2, 16, 8)],
        lambda x, w: terms(x.view(2, 2, 16), w).flatten(0, 1),
    ),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_every_kind_of_product_saturates_step_by_step(kind, device):
    function, shapes, products_of = PRODUCTS[kind]
    x, w = (codes(*shape).to(device) for shape in shapes)
    expected = saturated(products_of(x, w), 14)
    assert not torch.equal(expected, products_of(x, w).sum(-1))
    converted = convert(Function(function), "exact", **WHOLE, accumulator="saturate:bits=14")
    assert torch.equal(converted(x, w), expected)


def test_a_calibrated_layer_wraps_its_raw_products_before_zero_points_and_bias(device):
    layer, x = nn.Linear(30, 4).to(device), torch.randn(5, 30).to(device)
    table = noisy_table("unsigned")
    converted = convert(nn.Sequential(layer), table, accumulator="wrap:bits=19", calibration=x)
    a, a_scale, a_zero = quantize(x, "unsigned", 8)
    b, b_scale, b_zero = (t.T for t in quantize(layer.weight, "unsigned", 8, 0))
    raw = torch.as_tensor(table.table())[a[:, :, None], b].sum(1)
    sums = raw % 2**19 - a_zero * b.sum(0) - b_zero * a.sum(1, keepdim=True) + 30 * a_zero * b_zero
    assert_close(converted(x).cpu(), sums * a_scale * b_scale + layer.bias.cpu())

    (measured,) = report(converted, x, sums=True).layers
    assert measured.sum_bits == int(raw.max()).bit_length()
    assert 0 < measured.overflowed == int((raw >= 2**19).sum()) / 20 < 1


@pytest.mark.parametrize("name", [*SETTINGS, *CALIBRATED])
def test_a_whole_model_is_the_same_in_every_mode(name, device):
    torch.compiler.reset()
    model, x = mixed(device)
    options = (SETTINGS | CALIBRATED)[name]
    converted = convert(model, **options, calibration=x, fold_batch_norm=True)
    with torch.no_grad():
        expected = converted(x)
        assert torch.equal(converted(x), expected)
    assert report(converted) == report(converted, x)
    assert report(converted).exact == ()
    shown = {layer.accumulator for layer in report(converted).layers}
    assert shown == {anymul.Accumulator(options["accumulator"]).name}

    results = [converted(x), pickle.loads(pickle.dumps(converted))(x)]
    if name in ("adder", "floats", "calibrated"):
        results.append(torch.compile(converted, fullgraph=True, backend="aot_eager")(x))
        trained = [p for p in converted.parameters() if p.requires_grad]
        assert_close(*(torch.autograd.grad(y.sum(), trained) for y in results[::2]))
        results.append(torch.export.export(converted, (x,)).module()(x))
    assert_close(results, [expected] * len(results))
    with torch.autocast(device, torch.bfloat16):
        converted(x).sum().backward()

    for layer in report(converted, x).layers:
        mapping = {"*": options["accumulator"], layer.name: "exact"}
        set_multiplier(converted, options["multiplier"], accumulator=mapping)
        if name in ("floats", "calibrated"):  # these err in every sum
            assert not torch.equal(converted(x), expected), layer.name


def test_an_exported_program_and_a_pickle_hold_their_adder(tmp_path):
    model, x = nn.Sequential(nn.Linear(20, 3)), torch.randn(2, 20)
    converted = convert(model, **SETTINGS["adder"])
    torch.export.save(torch.export.export(converted, (x,)), tmp_path / "program.pt2")
    torch.save((converted, converted(x)), tmp_path / "model.pt")
    script = """
import torch, anymul.torch
program = torch.export.load("program.pt2").module()
x = torch.load("x.pt")
exported = program(x)
model, expected = torch.load("model.pt", weights_only=False)
assert torch.equal(exported, expected) and torch.equal(model(x), expected)
"""
    torch.save(x, tmp_path / "x.pt")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@torch.no_grad()
def test_a_frozen_model_changes_its_accumulator_and_is_measured(device):
    model, x = mixed(device)
    expected = convert(model, **SETTINGS["saturate"])
    frozen = convert(model, "exact", **W8A8)
    freeze(frozen)
    frozen(x)
    set_multiplier(frozen, "exact", accumulator="saturate:bits=15")
    assert torch.equal(frozen(x), expected(x))
    assert report(frozen, x, sums=True) == report(expected, x, sums=True)
    assert torch.equal(frozen(x), expected(x))


def test_accumulators_by_layer_stay_until_they_are_given_and_follow_their_layers():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2)), torch.randn(3, 8)
    converted = convert(model, FLOAT, accumulator={"*": "fp16", "1": "bf16", "2": None})
    set_multiplier(converted, "exact")
    expected = converted(x)
    converted.insert(0, nn.Identity())
    assert torch.equal(converted(x), expected)
    assert [layer.accumulator for layer in report(converted).layers] == ["fp16", "bf16", "exact"]
    assert report(converted).exact == ("3",)
    assert "accumulator" in str(report(converted))
    set_multiplier(converted, "exact", accumulator="exact")
    assert torch.equal(converted(x), model(x))
    assert "accumulator" not in str(report(converted))


def test_a_bias_correction_belongs_to_its_accumulator():
    model, x = nn.Sequential(nn.Linear(8, 4)), torch.randn(32, 8)
    converted, loaded = (convert(model, "exact", accumulator="e5m2:round=down") for _ in range(2))
    correct_bias(converted, x)
    assert_close(converted(x).mean(0), model(x).mean(0))
    loaded.load_state_dict(converted.state_dict())
    assert torch.equal(loaded(x), converted(x))
    set_multiplier(converted, "exact", accumulator="fp16")
    assert torch.equal(converted(x), convert(model, "exact", accumulator="fp16")(x))


@pytest.mark.parametrize("name", [*SETTINGS, *CALIBRATED])
def test_gradients_are_those_of_exact_sums(name, device):
    x, w = (torch.randn(shape).to(device).requires_grad_() for shape in [(3, 40), (5, 40)])
    options, grad = (SETTINGS | CALIBRATED)[name], torch.randn(3, 5).to(device)
    models = [
        convert(Function(functional.linear), **options | changes, calibration=[(x, w)])
        for changes in ({}, {"accumulator": None})
    ]
    assert_close(*(torch.autograd.grad(model(x, w), (x, w), grad) for model in models))


@pytest.mark.parametrize("name", SETTINGS)
def test_attention_is_the_array_function_and_a_cached_step_gives_its_row(name, device):
    q, (k, v) = torch.randn(2, 4, 40, 8).to(device), torch.randn(2, 2, 2, 40, 8).to(device)
    full = convert(attention(is_causal=True, enable_gqa=True), **SETTINGS[name])(q, k, v)
    assert torch.equal(full, anymul.attention(q, k, v, causal=True, **SETTINGS[name]))
    step = convert(attention(enable_gqa=True), **SETTINGS[name])
    assert_close(step(q[:, :, 9:10], k[:, :, :10], v[:, :, :10]), full[:, :, 9:10])


@pytest.mark.parametrize("operand_format", ["unsigned", "signed", "signmag"])
@pytest.mark.parametrize("layer", ["qk", "pv"])
def test_calibrated_attention(layer, operand_format, device, monkeypatch):
    monkeypatch.setattr(_masking, "MOST_SCORES", 100)
    inputs = [torch.randn(1, 2, 12, 16).to(device).requires_grad_() for _ in range(3)]
    table, model = noisy_table(operand_format), attention(is_causal=True)
    converted = convert(model, table, calibration=[inputs])
    exact_sums = converted(*inputs)

    set_multiplier(converted, table, accumulator={layer: "saturate:bits=40"})
    wide = converted(*inputs)
    assert_close(wide, exact_sums)
    grads = [torch.autograd.grad(y.sum(), inputs) for y in (wide, exact_sums)]
    assert_close(*grads, rtol=0, atol=0.1)

    set_multiplier(converted, table, accumulator={layer: "wrap:bits=13"})
    narrow = converted(*inputs)
    assert not torch.allclose(narrow, exact_sums, atol=0.1)
    assert_close(converted(*(t[:, :, :5] for t in inputs)), narrow[:, :, :5])


def test_a_tensor_core_sees_the_models_own_type_in_attention(device):
    model = nn.MultiheadAttention(8, 2).to(device, torch.float16)
    x = torch.randn(5, 2, 8).to(device, torch.float16).requires_grad_()
    results = [each(x, x, x) for each in (convert(model, "exact", accumulator="v100"), model)]
    assert_close(*results, rtol=0, atol=5e-3)
    assert_close(*(torch.autograd.grad(out.sum(), x) for out, _ in results), rtol=0, atol=1e-2)


def test_attention_does_not_widen_operands_under_an_accumulator():
    inputs = [*torch.randn(3, 1, 1, 4, 8).bfloat16()]
    static = {"qk": "e4m3:per=tensor,static"}
    options = {"x_format": static, "w_format": static, "calibration": [inputs]}
    with pytest.raises(ValueError, match=r"'pv'.*all four operands"):
        convert(attention(), "exact", accumulator="h100", **options)(*inputs)


@pytest.mark.parametrize(
    ("multiplier", "options", "message"),
    [
        ("exact", {"accumulator": "wrap:bits=16"}, "'stem.0'.*adds integers"),
        ("exact", {"accumulator": {"head": "fp16"}, **W8A8}, "'head'.*adds floats"),
        (INTEGER, {"accumulator": {"head": "fp16"}}, "'head'.*adds floats"),
        ("exact", {"accumulator": "v100", "x_format": "e4m3"}, "'stem.0'.*cannot multiply"),
        ("exact", {"accumulator": {"haed": "fp16"}}, "no layer matches 'haed'"),
        ("exact", {"accumulator": "clamp"}, "built-ins"),
        (FLOAT, {"accumulator": "fp16", "gradient": "approximate"}, "accumulators need"),
    ],
)
def test_a_misfit_is_refused_before_the_model_runs(multiplier, options, message):
    model, x = mixed()
    with pytest.raises(ValueError, match=message):
        convert(model, multiplier, **options, calibration=x)


@pytest.mark.parametrize(
    ("layer", "accumulator"), [("pv", "loa:low=4"), ("matmul", "loa:low=4"), ("head", "v100")]
)
def test_a_misfit_that_only_a_call_shows_names_its_layer(layer, accumulator):
    model, x = mixed()
    converted = convert(model, "exact", accumulator={layer: accumulator})
    with pytest.raises(ValueError, match=f"'{layer}'.*{accumulator}"):
        converted(x)


def test_an_einsum_that_sums_outside_its_product_is_refused():
    model = Function(lambda x, w: torch.einsum("ij,jk->k", x, w))
    with pytest.raises(ValueError, match=r"'einsum'.*bypass the accumulator"):
        convert(model, "exact", accumulator="fp16")(torch.ones(2, 2), torch.ones(2, 2))


def bits_of(sums):
    return int(torch.maximum(sums, -1 - sums).max()).bit_length() + 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("accumulator", ["exact", "wrap:bits=16", "saturate:bits=16"])
def test_the_report_measures_running_sums(accumulator, dtype, device):
    x, w = codes(50, 30), codes(30, 20)
    running = terms(x, w).cumsum(-1)
    overflows = int(((running < -(2**15)) | (running >= 2**15)).any(-1).sum())
    assert 0 < overflows < 1000
    converted = convert(Function(torch.matmul), "exact", **WHOLE, accumulator=accumulator)
    batch = x.to(device, dtype), w.to(device, dtype)
    (layer,) = report(converted, batch, sums=True).layers
    assert layer.sum_bits == bits_of(running)
    assert layer.overflowed == (0 if accumulator == "exact" else overflows / 1000)
    assert report(converted, batch).layers[0].sum_bits is None
    with pytest.raises(ValueError, match="give report a batch"):
        report(converted, sums=True)


@pytest.mark.parametrize(
    "options",
    [
        {"multiplier": "exact", **W8A8},
        {"multiplier": SIGNED},
        CALIBRATED["static"] | {"w_format": "int8"},
    ],
    ids=["formats", "calibrated", "static"],
)
def test_the_report_measures_a_convolutions_codes_without_scales_or_bias(options, device):
    layer, x = nn.Conv2d(6, 4, 3, padding=1).to(device), torch.randn(1, 6, 5, 5).to(device)
    patches = functional.unfold(quantize(x, "signed", 8)[0].float(), 3, padding=1).mT
    running = terms(patches, quantize(layer.weight, "signed", 8, 0)[0].flatten(1).T).cumsum(-1)
    overflows = int(((running < -(2**14)) | (running >= 2**14)).any(-1).sum())
    options = options | {"accumulator": "saturate:bits=15", "calibration": x}
    (measured,) = report(convert(nn.Sequential(layer), **options), x, sums=True).layers
    assert (measured.sum_bits, measured.overflowed) == (bits_of(running), overflows / 100)


def test_the_report_measures_float_sums_on_the_inputs_that_a_layer_really_gets(device):
    model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Linear(1, 1, bias=False)).to(device)
    for layer in model:
        nn.init.ones_(layer.weight)
    converted = convert(model, "exact", accumulator={"0": "fp16:saturate"})
    x = torch.tensor([[60000.0, 60000], [1, 1]])
    layers = report(converted, x, sums=True).layers
    assert [(layer.sum_bits, layer.overflowed) for layer in layers] == [(18, 0.5), (17, 0)]


def test_the_report_measures_the_scores_that_attention_sees(device):
    q, k, v = (codes(1, 2, 9, 16) for _ in range(3))
    running = terms(q, k.mT).cumsum(-1)[:, :, torch.ones(9, 9, dtype=torch.bool).tril()]
    overflows = int(((running < -(2**14)) | (running >= 2**14)).any(-1).sum())
    converted = convert(attention(is_causal=True), "exact", **WHOLE, accumulator="wrap:bits=15")
    result = report(converted, [t.to(device) for t in (q, k, v)], sums=True)
    figures = [(layer.sum_bits, layer.overflowed) for layer in result.layers]
    assert figures == [(bits_of(running), overflows / 90), (None, None)]
    assert re.search(r"^pv .* \? +\? ", str(result), re.MULTILINE)
    assert "pv: sums not measured" in str(result)


@pytest.mark.parametrize("options", [{"multiplier": INTEGER}, SETTINGS["saturate"]])
@torch.no_grad()
def test_measuring_a_language_model_leaves_it_as_it_was(options, device):
    tokens = torch.randint(32, (2, 9)).to(device)
    converted = convert(tiny_transformer("llama").to(device), **options, calibration=tokens)
    expected = converted(tokens).logits
    result = report(converted, tokens, sums=True)
    assert result.exact == ()
    assert all((each.sum_bits is None) == (each.operation == "pv") for each in result.layers)
    assert torch.equal(converted(tokens).logits, expected)


def test_the_example_plots_the_perplexity_against_the_width(tmp_path):
    try:
        pytest.importorskip("transformers").AutoConfig.from_pretrained(
            "HuggingFaceTB/SmolLM2-135M-Instruct"
        )
    except OSError as error:
        pytest.skip(f"cannot download SmolLM2: {error}")
    script = Path(__file__).parents[2] / "examples" / "accumulator_width.py"
    options = ["--tokens", "8", "--bits", "14", "24", "--plot", tmp_path / "plot.png"]
    output = subprocess.check_output([sys.executable, script, *options], text=True)
    scores = {name: float(score) for name, score in re.findall(r"(\S+): (\S+)", output)}
    for kind in ("saturate", "wrap"):
        assert scores[f"{kind}:bits=14"] > 2 * scores["exact"]
        assert scores[f"{kind}:bits=24"] == pytest.approx(scores["exact"], rel=0.01)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
