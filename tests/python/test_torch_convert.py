"""Mappings, reports, kept weights, saved state and errors."""

import copy
import gc
import inspect
import io
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import FLOAT, INTEGER, Function, mixed, noisy_table

import anymul
from anymul.torch import _keeping, convert, report, set_multiplier


def multipliers(model, x):
    return {layer.name: layer.multiplier for layer in report(model, x).layers}


def test_the_copy_looks_like_the_original_and_leaves_it_alone():
    model, x = mixed()
    expected = model(x)
    converted = convert(model, FLOAT)
    assert type(converted) is type(model)
    assert inspect.signature(converted.forward) == inspect.signature(model.forward)
    assert list(converted.state_dict()) == list(model.state_dict())
    assert not torch.equal(converted(x), expected)
    converted.head.weight.data.zero_()
    assert torch.equal(model(x), expected)


def test_report_counts_every_product():
    model, x = mixed()
    converted = convert(model, {"*": FLOAT, "head": "exact"})
    result = report(converted, x)
    tokens = 4 * 16
    projection, attention = tokens * 8 * 8, tokens * 16 * 8
    assert [(layer.name, layer.products) for layer in result.layers] == [
        ("stem.0", tokens * 8 * 27),
        ("depthwise", tokens * 8 * 9),
        *[(f"attention.{name}_proj", projection) for name in "qkv"],
        ("attention.qk", attention),
        ("attention.pv", attention),
        ("attention.out_proj", projection),
        *[(name, attention) for name in ["qk", "pv", "matmul", "matmul_1"]],
        ("head", tokens * 8 * 4),
    ]
    assert result.exact == ("head",)
    assert "exact element-wise products: batch_norm (512)" in str(result)
    converted(x)
    assert report(converted) == result


def test_the_most_specific_pattern_wins():
    model, x = mixed()
    a, b, c = (anymul.Multiplier(f"trunc:frac=8,cut={cut}").name for cut in (1, 2, 3))
    mapping = {"attention.pv": c, "attention": a, "*_proj": c, "a*.out_proj": b, "matmul_1": b}
    chosen = multipliers(convert(model, mapping), x)
    assert chosen == multipliers(convert(model, dict(reversed(mapping.items()))), x)
    assert {name: value for name, value in chosen.items() if value != "exact"} == {
        **{f"attention.{name}": a for name in ["q_proj", "k_proj", "v_proj", "qk"]},
        "attention.pv": c,
        "attention.out_proj": b,
        "matmul_1": b,
    }


@torch.no_grad()
def test_multipliers_change_without_calibrating_again(device):
    model, x = mixed(device)
    converted = convert(model, "exact", calibration=x)
    for multiplier in [
        INTEGER,
        FLOAT,
        f"{INTEGER},signed",
        {"head": f"{INTEGER},signmag"},
        INTEGER,
    ]:
        set_multiplier(converted, multiplier)
        assert torch.equal(converted(x), convert(model, multiplier, calibration=x)(x))


def fused_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.AdamW([layer.weight], lr=0.1, fused=True).step()


@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data[0].neg_(),
        lambda layer: setattr(layer.weight, "data", layer.weight.flip(0)),
        lambda layer: layer.load_state_dict(nn.Linear(6, 5).state_dict()),
        lambda layer: torch._foreach_mul_([layer.state_dict()["weight"]], 2),
        fused_step,
    ],
    ids=["in place", "through data", "new data", "load_state_dict", "foreach", "fused optimiser"],
)
@torch.no_grad()
def test_weights_are_prepared_once_until_they_change(multiplier, change, device, monkeypatch):
    encode, prepared = _keeping.encode, []
    monkeypatch.setattr(_keeping, "encode", lambda *args: prepared.append(1) or encode(*args))
    x = torch.randn(3, 6, device=device)
    converted = convert(nn.Linear(6, 5).to(device), multiplier, calibration=x)
    before = converted(x)
    assert torch.equal(converted(x), before)
    assert len(prepared) == 1
    change(converted)
    after = converted(x)
    assert len(prepared) == 2
    assert not torch.equal(after, before)
    assert torch.equal(after, copy.deepcopy(converted)(x))


@torch.no_grad()
def test_weights_in_numpys_memory_are_read_on_each_call():
    converted, x = convert(nn.Linear(6, 5, bias=False), FLOAT), torch.randn(3, 6)
    array = converted.weight.numpy().copy()
    converted.weight.data = torch.from_numpy(array)
    before = converted(x)
    array *= 2
    assert torch.equal(converted(x), 2 * before)


def test_prepared_weights_go_with_their_model():
    converted = convert(nn.Linear(6, 5).eval(), FLOAT)
    converted(torch.randn(3, 6))
    storage = weakref.ref(converted.weight.untyped_storage())
    del converted
    gc.collect()
    assert storage() is None


def test_inference_mode():
    model, x = mixed()
    expected = convert(model, INTEGER, calibration=x)(x)
    with torch.inference_mode():
        assert torch.equal(convert(model, INTEGER, calibration=x)(x), expected)


def test_threads_share_a_model(device):
    model, x = mixed(device)
    converted = convert(model, INTEGER, calibration=x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(converted, [x] * 8))
    assert all(torch.equal(result, converted(x)) for result in results)


def test_state_dict_carries_calibration_and_corrections(device):
    model, x = mixed(device)
    options = {"fold_batch_norm": True, "bias_correction": True}
    saved = convert(model, INTEGER, calibration=x, **options)
    file = io.BytesIO()
    torch.save(nn.Sequential(saved).state_dict(), file)
    file.seek(0)

    loaded = convert(type(model)().eval().to(device), "exact", calibration=x / 9, **options)
    nn.Sequential(loaded).load_state_dict(torch.load(file, "cpu", weights_only=True))
    set_multiplier(loaded, INTEGER)
    assert torch.equal(loaded(x), saved(x))


def test_state_dict_needs_no_calibration_data_and_plain_checkpoints_load():
    model, x = mixed()
    saved, loaded = convert(model, INTEGER, calibration=x), convert(type(model)().eval(), "exact")
    loaded.load_state_dict(saved.state_dict())
    set_multiplier(loaded, INTEGER)
    loaded.load_state_dict(model.state_dict())
    assert torch.equal(loaded(x), saved(x))
    with pytest.raises(ValueError, match="version is 2"):
        loaded.load_state_dict(saved.state_dict() | {"anymul.version": torch.tensor(2)})


def test_a_pickled_model_runs_in_another_process(tmp_path):
    x = torch.randn(3, 6)
    converted = convert(nn.Sequential(nn.Linear(6, 5)), noisy_table("signed"), calibration=x)
    torch.save((converted, x, converted(x)), tmp_path / "model.pt")
    script = "import torch; m, x, y = torch.load('%s', weights_only=False); assert m(x).equal(y)"
    subprocess.run([sys.executable, "-c", script % (tmp_path / "model.pt")], check=True)


def test_an_error_in_forward_leaves_pytorch_exact():
    x = torch.randn(4, 4)
    expected = x @ x
    with pytest.raises(ValueError, match="matmul"):
        convert(nn.Sequential(nn.Linear(3, 3)), FLOAT)(x)
    assert torch.equal(x @ x, expected)


X = torch.ones(1, 3, 8, 8)


@pytest.mark.parametrize(
    ("multiplier", "options", "message"),
    [
        (INTEGER, {}, "needs calibration"),
        (INTEGER, {"calibration": []}, "no batch"),
        (INTEGER, {"calibration": X / 0}, "'stem.0' was given NaN or infinity"),
        (INTEGER, {"calibration": X, "percentile": 0.99}, "percentile is 0.99"),
        (INTEGER, {"calibration": X, "gradient": "approximate"}, "needs a float multiplier"),
        ("trunc:frac=16,cut=4", {"gradient": "slope"}, "at most 12 bits"),
        (FLOAT, {"gradient": "ste"}, "gradient is 'ste'"),
        (FLOAT, {"fold_batch_norm": True}, "need calibration"),
        ({"haed": FLOAT}, {}, "no layer matches 'haed'"),
        ({"head.qk": FLOAT}, {"calibration": X}, "no layer matches 'head.qk'"),
        ("trunc:frac=99", {}, "frac"),
    ],
)
def test_bad_arguments(multiplier, options, message):
    with pytest.raises(ValueError, match=message):
        convert(mixed()[0], multiplier, **options)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_bad_models():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match="Module"):
        convert(layer.state_dict(), FLOAT)
    with pytest.raises(TypeError, match="TorchScript"):
        convert(torch.jit.script(layer), FLOAT)
    with pytest.raises(TypeError, match="convert first"):
        convert(torch.compile(layer, backend="eager"), FLOAT)
    with pytest.raises(ValueError, match="converted already"):
        convert(convert(layer, FLOAT), FLOAT)
    with pytest.raises(ValueError, match="holds 0"):
        set_multiplier(layer, FLOAT)
    with pytest.raises(ValueError, match="has not run"):
        report(convert(layer, FLOAT))
    with pytest.raises(TypeError, match=r"float16 by torch\.float32"):
        convert(layer, FLOAT)(torch.ones(2).half())
    with pytest.raises(TypeError, match="'linear' is in float64"):
        convert(layer, FLOAT).double()(torch.ones(2).double())


def test_a_layer_that_calibration_missed():
    model = Function(lambda x: x @ x if len(x) > 2 else x)
    converted = convert(nn.Sequential(nn.Linear(3, 3), model), INTEGER, calibration=X[0, 0, :1, :3])
    x = torch.ones(3, 3)
    with pytest.raises(ValueError, match=r"'1\.matmul' did not run during calibration"):
        converted(x)
    set_multiplier(converted, {"*": INTEGER, "1.matmul": "exact"})
    assert_close(converted(x), converted[0](x) @ converted[0](x))


def test_a_report_has_each_layers_solver_and_speed():
    def planned(multiplier):
        w = anymul.prepare(model[0].weight.detach().T)
        best = anymul.algorithms(anymul.matmul, x, w, multiplier=multiplier)[0]
        return best.name, pytest.approx(64**3 / best.estimated_seconds)

    def shown(*batch):
        return [(each.solver, each.estimated_rate) for each in report(converted, *batch).layers]

    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False))
    x, slow = torch.randn(64, 64), "kulkarni:frac=30"
    converted = convert(model, {"0": slow})
    expected = [planned(slow), (None, None)]
    assert shown(x) == expected
    for _ in range(2):  # The second call takes a shorter way.
        with torch.no_grad():
            converted(x)
        assert shown() == expected
    assert re.search(rf"^0 .* {expected[0][0]} +[0-9.]+ G/s", str(report(converted)), re.MULTILINE)

    set_multiplier(converted, FLOAT)
    assert shown() == [(None, None)] * 2
    assert shown(x) == [planned(FLOAT)] * 2


@torch.no_grad()
def test_planning_for_a_report_hides_no_change_of_weights():
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    converted = convert(model, FLOAT)
    converted(x)
    for each in model, converted:
        each.weight.data.mul_(3)
    report(converted, x)
    assert torch.equal(converted(x), convert(model, FLOAT)(x))
