"""Calibration that says nothing of an operand, or that training outdates."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch_support import Function, relative_error

from anymul.torch import convert, report

QUANTIZING = "trunc:bits=8,cut=0"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "calibration", [torch.zeros(0, 6), torch.zeros(3, 6)], ids=["none", "zeros"]
)
def test_a_layer_without_a_range_is_named_and_measures_each_call(calibration, device):
    model, x = nn.Sequential(nn.Linear(6, 5)).to(device), torch.randn(8, 6, device=device) / 100
    with pytest.warns(UserWarning, match="in '0', calibration saw no values"):
        converted = convert(model, QUANTIZING, calibration=calibration)
    assert "0: calibration saw no values" in str(report(converted, x))
    x.requires_grad_()
    results = converted(x), convert(model, QUANTIZING, calibration=x)(x)
    assert torch.equal(*results)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))


def test_a_batch_without_rows_leaves_the_range_of_the_others():
    x = torch.rand(5, 4) + 1
    converted = convert(nn.Linear(4, 4), QUANTIZING, calibration=[x[:0], x], bias_correction=True)
    assert_close(converted.state_dict()["anymul.linear.range"], torch.stack(x.aminmax()))
    assert converted(x).isfinite().all()


def test_a_percentile_does_not_clip_a_sparse_operand_to_nothing():
    x = torch.zeros(1000, 4)
    x[0, 0] = 3
    converted = convert(nn.Linear(4, 4), QUANTIZING, calibration=x, percentile=99)
    assert converted.state_dict()["anymul.linear.range"].tolist() == [0, 3]


ADAPTED = {
    "merged into the weights": lambda x, a, b: functional.linear(x, a @ b),
    "on the right of @": lambda x, a, b: x @ (a @ b),
    "on the left of @": lambda x, a, b: (a @ b) @ x,
    "in a batch": lambda x, a, b: x[None] @ (a @ b).expand(2, -1, -1),
    "through a copy": lambda x, a, b: torch.empty(6, 6, device=x.device).copy_(a @ b) @ x,
}


@pytest.mark.parametrize("start", [0, 1e-3])
@pytest.mark.parametrize("name", ADAPTED)
@torch.no_grad()
def test_an_operand_that_is_computed_from_weights_follows_them(name, start, device):
    model = Function(ADAPTED[name], start * torch.randn(6, 2), torch.randn(2, 6)).to(device)
    x = torch.randn(6, 6, device=device)
    converted = convert(model, QUANTIZING, calibration=x)
    model.values[0].normal_()
    converted.load_state_dict(model.state_dict())
    assert relative_error(converted(x), model(x)) < 0.03

    loaded = convert(model, QUANTIZING, calibration=x / 9)
    loaded.load_state_dict(converted.state_dict())
    assert torch.equal(loaded(x), converted(x))


def test_an_operand_that_depends_on_the_input_keeps_its_range():
    def shifted(x, shift, w):
        return shift.clone().add_(x) @ w

    model, x = Function(shifted, torch.zeros(4), torch.eye(4)), torch.ones(4)
    assert_close(convert(model, QUANTIZING, calibration=x)(3 * x), x)
