"""Weights stay codes: one copy of them, a budget for lifted ones, and `freeze`."""

import copy
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import FLOAT, INTEGER, mixed, noisy_table, products, tiny_transformer

from anymul.torch import _keeping, _weights, calibrate, convert, freeze, set_multiplier

UINT8 = {"x_format": "uint8", "w_format": "uint8"}


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("formats", [{}, UINT8])
def test_codes_outlast_multipliers_and_shapes(formats, device, monkeypatch):
    x, model = torch.randn(70, 16).to(device), nn.Linear(16, 8).to(device)
    multipliers = [INTEGER, "mitchell:bits=8", noisy_table("unsigned")]
    expected = [convert(model, each, **formats, calibration=x)(x) for each in multipliers]
    encode, encoded = _keeping.encode, []
    monkeypatch.setattr(_keeping, "encode", lambda *args: encoded.append(1) or encode(*args))
    converted = convert(model, "exact", **formats, calibration=x)
    for multiplier, result in zip(multipliers, expected, strict=True):
        set_multiplier(converted, multiplier)
        for rows in (70, 1, 70, 5):
            assert_close(converted(x[:rows]), result[:rows])
    assert len(encoded) == 1


def test_lifted_copies_keep_to_their_budget(device, monkeypatch):
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))).to(device)
    x, before = torch.randn(512, 512).to(device), _weights.budget.used
    converted = convert(model, INTEGER, **UINT8)
    expected, needed = converted(x), _weights.budget.used - before
    assert needed > 0
    del converted
    assert _weights.budget.used == before

    monkeypatch.setattr(_weights, "LIFTED_BYTES", before + needed // 2)
    converted = convert(model, INTEGER, **UINT8)
    for _ in range(2):
        assert_close(converted(x), expected)
        assert _weights.budget.used == before + needed // 2


@pytest.mark.parametrize("formats", [{}, UINT8])
@pytest.mark.parametrize("has_batch", [False, True])
def test_freezing_frees_the_floats_and_changes_no_result(has_batch, formats, device):
    model, x = mixed(device)
    converted, other = (convert(model, INTEGER, **formats, calibration=x) for _ in range(2))
    expected = converted(x), products(converted)
    weights = [converted.stem[0].weight, converted.head.weight, converted.attention.in_proj_weight]
    storages = [weakref.ref(weight.untyped_storage()) for weight in weights]
    del weights
    freeze(converted, x if has_batch else None)
    assert [storage() is None for storage in storages] == [True, True, has_batch]
    assert_close((converted(x), products(converted, x)), expected, rtol=0, atol=0)
    with torch.inference_mode(), torch.enable_grad():
        for same in copy.deepcopy(converted), pickle.loads(pickle.dumps(converted)):
            assert torch.equal(same.to(device)(x), expected[0])
    for each in converted, other:
        set_multiplier(each, "mitchell:bits=8")
    assert torch.equal(converted(x), other(x))


def test_a_frozen_state_dict_holds_codes(tmp_path, device):
    x, formats = torch.randn(40, 32).to(device), {"x_format": "e4m3", "w_format": "nvfp4"}
    saved, loaded = (convert(nn.Linear(32, 4).to(device), FLOAT, **formats) for _ in range(2))
    for each in saved, loaded:
        freeze(each)
        each(x)
    torch.save(saved.state_dict(), tmp_path / "frozen.pt")
    state = torch.load(tmp_path / "frozen.pt")
    assert state["weight.nvfp4.0.codes"].element_size() == 1
    assert "weight" not in state
    loaded.load_state_dict(state)
    assert torch.equal(loaded(x), saved(x))


def test_a_tied_embedding_keeps_its_floats():
    model, tokens = tiny_transformer("llama"), torch.randint(32, (1, 6))
    model.lm_head.weight = model.model.embed_tokens.weight
    converted = convert(model, INTEGER, **UINT8)
    expected = converted(tokens).logits
    freeze(converted)
    assert torch.equal(converted.model.embed_tokens.weight, model.lm_head.weight)
    assert torch.equal(converted(tokens).logits, expected)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda model, x: torch.enable_grad()(model)(x.requires_grad_()), "gives no gradients"),
        (lambda model, x: set_multiplier(model, INTEGER, w_format="uint4"), "codes of uint8"),
        (lambda model, x: set_multiplier(model, "exact", w_format=None), "needs its floats"),
        (lambda model, x: model.load_state_dict(mixed()[0].state_dict()), "checkpoint must hold"),
        (lambda model, x: model.half(), "needs its floats"),
        (lambda model, x: model.head.weight.sum(), "head.weight is frozen, but sum needs"),
        (lambda model, x: torch.export.export(model, (x,)), "frozen"),
        (calibrate, "needs its floats"),
    ],
)
def test_a_frozen_model_refuses_what_needs_floats(misuse, message):
    model, x = mixed()
    converted = convert(model, INTEGER, **UINT8)
    freeze(converted)
    with pytest.raises((RuntimeError, ValueError), match=message):
        misuse(converted, x)


def test_floats_cannot_be_frozen():
    with pytest.raises(ValueError, match="give convert a w_format"):
        freeze(convert(nn.Linear(2, 2), FLOAT))
