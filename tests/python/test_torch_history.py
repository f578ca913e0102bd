"""Models that are pruned, folded, loaded, operated on, exported and dropped."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch_support import FLOAT, INTEGER, LOSSLESS, mixed, noisy_table, products

from anymul.torch import calibrate, convert, report, set_multiplier


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


NORMS = {
    "plain": nn.BatchNorm2d,
    "without weights": lambda channels: nn.BatchNorm2d(channels, affine=False),
    "synchronised": nn.SyncBatchNorm,
    "frozen": lambda channels: pytest.importorskip("torchvision").ops.FrozenBatchNorm2d(channels),
    "frozen, with an activation": lambda channels: pytest.importorskip(
        "timm.layers.norm_act"
    ).FrozenBatchNormAct2d(channels),
}


def normalized(norm="plain", bias=False):
    model = nn.Sequential(nn.Sequential(nn.Conv2d(2, 3, 1, bias=bias), NORMS[norm](3))).eval()
    for tensor in model[0][1].state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 3)
    return model


IMAGES = torch.arange(96.0).view(3, 2, 4, 4).sin()


def folded(model):
    return convert(model, "exact", calibration=IMAGES, fold_batch_norm=True)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_a_folded_model_takes_either_kind_of_checkpoint(norm, bias):
    first, second, third = (normalized(norm, bias) for _ in range(3))
    converted = folded(first)
    assert not torch.equal(converted[0][0].weight, first[0][0].weight)
    assert_close(converted(IMAGES), first(IMAGES))
    assert_close(converted.train()(IMAGES), first(IMAGES))

    converted.load_state_dict(second.state_dict())
    assert_close(converted(IMAGES), second(IMAGES))
    converted[0].load_state_dict(third[0].state_dict())
    assert_close(converted(IMAGES), third(IMAGES))
    expected = folded(first)
    converted.load_state_dict(expected.state_dict())
    assert torch.equal(converted(IMAGES), expected(IMAGES))


def test_statistics_that_cannot_be_folded_are_refused():
    model = normalized()
    with pytest.raises(ValueError, match="is folded"):
        folded(model)[0][1].load_state_dict(model[0][1].state_dict())


def test_a_folded_norm_stays_folded_when_it_is_synchronised():
    model = normalized()
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(folded(model))
    assert_close(converted.train()(IMAGES), model(IMAGES))


def test_instance_norm_with_running_statistics_is_not_taken_for_batch_norm():
    model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.InstanceNorm2d(3, track_running_stats=True))
    assert torch.equal(folded(model)[0].weight, model[0].weight)


HISTORIES = {
    "pruned": lambda layer: prune.random_unstructured(layer, "weight", 0.5),
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "old weight norm": nn.utils.weight_norm,
    "old spectral norm": nn.utils.spectral_norm,
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated", "error:anymul")
@pytest.mark.parametrize("name", HISTORIES)
def test_computed_weights_act_as_plain_ones(name, device):
    layer, plain, x = HISTORIES[name](nn.Linear(6, 6)), nn.Linear(6, 6), torch.randn(8, 6)
    model = nn.Sequential(layer, nn.BatchNorm1d(6)).eval().to(device)
    x = x.to(device)
    expected = torch.autograd.grad(model(x).sin().sum(), model.parameters())
    converted = convert(model, LOSSLESS, calibration=x, fold_batch_norm=True)
    assert_close(torch.autograd.grad(converted(x).sin().sum(), converted.parameters()), expected)

    plain.to(device).load_state_dict({"weight": layer.weight, "bias": layer.bias})
    set_multiplier(converted, INTEGER)
    assert torch.equal(converted[0](x), convert(plain, INTEGER, calibration=x)(x))
    assert products(converted, x) == {"0": 8 * 6 * 6}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("name", HISTORIES)
def test_weights_may_become_computed_after_converting(name):
    x, plain = torch.randn(8, 6), nn.Linear(6, 6)
    converted = convert(nn.Sequential(nn.Linear(6, 6)), INTEGER, calibration=x)
    HISTORIES[name](converted[0])
    actual = converted.eval()(x)
    plain.load_state_dict({"weight": converted[0].weight, "bias": converted[0].bias})
    assert torch.equal(actual, convert(plain, INTEGER, calibration=x)(x))


def chain():
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2))


def test_a_new_layer_takes_the_multiplier_and_range_of_its_place():
    model, x = chain(), torch.randn(5, 4)
    converted = convert(model, INTEGER, calibration=x, bias_correction=True)
    model[2] = nn.Linear(4, 7)
    converted[2] = copy.deepcopy(model[2])
    assert "anymul.2.correction" not in str(list(converted.state_dict()))
    hidden = converted[:2](x)
    assert torch.equal(converted(x), convert(model, INTEGER, calibration=x)[2](hidden))


def test_an_added_layer_asks_for_calibration():
    x = torch.randn(5, 4)
    converted = convert(chain(), INTEGER, calibration=x).append(nn.Linear(2, 3))
    with pytest.raises(ValueError, match="'3' did not run during calibration"):
        converted(x)
    calibrate(converted, x)
    converted(x)
    assert products(converted)["3"] == 5 * 2 * 3


@pytest.mark.parametrize(
    ("operate", "names"),
    [
        (lambda model: model.insert(0, nn.Identity()), ["1", "2", "3"]),
        (lambda model: model.__setitem__(1, nn.Sequential(model[1])), ["0", "1.0", "2"]),
    ],
    ids=["shifted", "wrapped"],
)
def test_a_layer_that_moves_keeps_its_multiplier_range_and_correction(operate, names):
    x = torch.randn(5, 4)
    mapping = {"0": FLOAT, "1": INTEGER}
    converted = convert(chain(), mapping, calibration=x, bias_correction=True)
    expected = converted(x)
    operate(converted)
    assert torch.equal(converted(x), expected)
    assert list(products(converted)) == names


def test_a_removed_layer_leaves_its_range_to_no_other():
    class Backwards(nn.Sequential):
        def forward(self, x):
            for layer in reversed(self):
                x = layer(x)
            return x

    x = torch.randn(5, 4)
    converted = convert(Backwards(nn.Linear(4, 4), nn.Linear(4, 4)), INTEGER, calibration=x)
    expected = converted[1](x)
    del converted[0]
    assert torch.equal(converted(x), expected)


def test_a_module_from_another_model_keeps_its_arithmetic_there():
    model, x = chain(), torch.randn(5, 4)
    converted, other = convert(model, FLOAT), convert(model, "mitchell:frac=4")
    expected = [each(x) for each in (model, other, converted)]
    converted[0], converted[1] = model[0], other[1]
    assert_close([each(x) for each in (model, other, converted)], expected, rtol=0, atol=0)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_carries_its_multiplier(strict, tmp_path):
    model, x = mixed()
    converted = convert(model, noisy_table("signed"), calibration=x, bias_correction=True)
    torch.export.save(torch.export.export(converted, (x,), strict=strict), tmp_path / "model.pt2")
    torch.save((x, converted(x)), tmp_path / "sample.pt")
    script = (
        "import torch, anymul.torch; x, y = torch.load('sample.pt');"
        "assert torch.export.load('model.pt2').module()(x).equal(y)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_dropped_model_needs_no_cycle_collector(copied, device):
    def use():
        model, x = mixed(device)
        options = {"fold_batch_norm": True, "bias_correction": True}
        converted = convert(model, INTEGER, calibration=x, **options)
        converted.head = nn.Linear(8, 2).to(device)
        models = [model, converted, copied(converted)]
        for each in models[1:]:
            each(x).sum().backward()
            report(each, x)
        return [weakref.ref(p.untyped_storage()) for each in models for p in each.parameters()]

    use()  # the imports of a first use leave tracebacks in cycles
    gc.disable()
    try:
        assert not any(storage() is not None for storage in use())
    finally:
        gc.enable()


def test_forward_outlives_its_model():
    model, x = chain(), torch.randn(5, 4)
    forward = convert(model, FLOAT).forward
    assert torch.equal(forward(x), convert(model, FLOAT)(x))
