"""Where a model's arithmetic ends: each product is approximated, or listed with a reason."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import wrap_torch_function
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import (
    FLOAT,
    INTEGER,
    LOSSLESS,
    Function,
    products,
    relative_error,
    tiny_transformer,
)

import anymul
from anymul.torch import calibrate, convert, report, set_multiplier


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Checkpointed(nn.Module):
    """Products before, inside and after two nested checkpoints, each with a range of its own."""

    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant
        self.layer = nn.Linear(4, 4)

    def call(self, function, x):
        if self.reentrant is None:
            return function(x)
        return checkpoint(function, x, use_reentrant=self.reentrant)

    def forward(self, x):
        def inner(x):
            return (x @ x.mT / 9).sin()

        def outer(x):
            return (self.call(inner, 5 * self.layer(x)) @ x).sin()

        x = self.call(outer, x @ x.mT)
        return x @ x


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_changes_neither_gradients_nor_counts(reentrant, multiplier, device):
    results = []
    for model in [Checkpointed(None), Checkpointed(reentrant)]:
        torch.manual_seed(0)
        model.layer.reset_parameters()
        x = torch.randn(2, 4, 4).to(device).requires_grad_()
        converted = convert(model.to(device), multiplier, calibration=x)
        converted(x).sum().backward()
        results.append((x.grad, converted.layer.weight.grad, products(converted)))
    assert_close(*results)


@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
def test_a_compiled_checkpoint_keeps_its_arithmetic(multiplier):
    torch.compiler.reset()
    x = torch.randn(2, 4, 4, requires_grad=True)
    converted = convert(Checkpointed(reentrant=False), multiplier, calibration=x)
    results = [torch.compile(converted, fullgraph=True, backend="aot_eager")(x), converted(x)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))


def test_checkpointing_outside_a_converted_model_stays_exact():
    convert(nn.Linear(4, 4), FLOAT)(torch.ones(4))
    x = torch.randn(4, 4, requires_grad=True)
    results = [checkpoint(lambda x: (x @ x).sin(), x, use_reentrant=False), (x @ x).sin()]
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in results))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = nn.Parameter(torch.randn(4, 4))

    def encode(self, x):
        return x @ self.projection

    def decode(self, x):
        return functional.linear(x, self.projection)

    def forward(self, x):
        return self.encode(x @ x.mT)


def test_a_method_keeps_the_arithmetic_that_it_has_within_forward():
    x = torch.randn(4, 4)
    converted = convert(Encoder(), {"matmul_1": INTEGER}, calibration=x)
    assert torch.equal(converted.encode(x @ x.mT), converted(x))


def test_a_method_that_forward_never_calls():
    model, x = Encoder(), torch.randn(4, 4)
    converted = convert(model, INTEGER, calibration=x)
    before = converted(x)
    with pytest.raises(ValueError, match=r"'decode\.linear' did not run during calibration"):
        converted.decode(x)
    calibrate(converted.decode, x)
    assert 1e-3 < relative_error(converted.decode(x), model.decode(x)) < 0.1
    assert products(converted.decode, x) == {"decode.linear": 64}
    assert torch.equal(converted(x), before)


@pytest.mark.parametrize(
    "register",
    [
        nn.Module.register_forward_hook,
        nn.Module.register_forward_pre_hook,
        lambda _, hook: register_module_forward_hook(hook),
    ],
    ids=["after", "before", "global"],
)
def test_hooks_stay_exact_and_are_listed(register):
    x, grams = torch.randn(3, 4), []
    converted = convert(nn.Sequential(nn.Linear(4, 4)), INTEGER, calibration=x)
    expected = converted(x)
    with register(converted[0], lambda *_: grams.append(x @ x.T)):
        assert torch.equal(converted(x), expected)
    assert torch.equal(grams[0], x @ x.T)
    assert products(converted) == {"0": 48}
    assert ("0.matmul", "exact, since it is in a hook") in report(converted).notes


def test_a_layer_that_a_hook_calls_takes_its_multiplier():
    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    model.adapter = nn.Linear(4, 4)
    model.register_forward_hook(lambda module, inputs, out: out + module.adapter(out))
    assert products(convert(model, FLOAT), x) == {"linear": 48, "adapter": 48}


class Rotary(nn.Module):
    def __init__(self, outer):
        super().__init__()
        self.outer = outer
        self.frequencies = nn.Buffer(0.3 ** torch.arange(6.0))

    def forward(self, positions):
        return self.outer(positions, self.frequencies).sin()


@pytest.mark.parametrize(
    "outer",
    [
        torch.outer,
        lambda at, rates: torch.einsum("i,j->ij", at, rates),
        lambda at, rates: rates[None, :, None].expand(2, -1, 1) @ at.expand(2, 1, -1),
        lambda at, _: at[:, None].mm(0.5 ** torch.arange(4)[None]),
    ],
)
def test_rotary_phases_stay_exact(outer):
    model, positions = Rotary(outer), torch.arange(300.0)
    converted = convert(model, FLOAT)
    assert torch.equal(converted(positions), model(positions))
    assert [layer.operation for layer in report(converted).elementwise] == ["outer"]


def test_phases_that_cannot_be_told_in_advance_are_warned_of():
    converted = convert(Function(lambda at, rates: (at @ rates).cos()), FLOAT)
    with pytest.warns(UserWarning, match="'matmul' takes a multiplier, but seems to be phases"):
        converted(torch.rand(5, 1), torch.rand(1, 3))


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (nn.Linear(1, 4), [(3, 1)]),
        (Function(torch.matmul), [(3, 1), (1, 4)]),
        (Function(torch.matmul, torch.randn(1, 4)), [(3, 1)]),
    ],
)
def test_other_sums_of_one_term_take_the_multiplier(model, shapes):
    assert sum(products(convert(model, FLOAT), [*map(torch.randn, shapes)]).values()) == 12


ENDS = torch.tensor([4, 4, 12], dtype=torch.int32)


@pytest.mark.parametrize(
    ("shapes", "ends", "count"),
    [
        ([(12, 8), (3, 8, 4)], ENDS, 12 * 8 * 4),
        ([(3, 4, 8), (3, 8, 4)], None, 3 * 4 * 8 * 4),
        ([(4, 12), (12, 8)], ENDS, 4 * 12 * 8),
        ([(3, 4, 8), (8, 12)], ENDS, 4 * 8 * 12),
    ],
)
def test_each_form_of_grouped_product(shapes, ends, count):
    model = Function(lambda x, w: functional.grouped_mm(x, w, offs=ends))
    inputs = [*map(torch.randn, shapes)]
    converted = convert(model, LOSSLESS)
    assert_close(converted(*inputs), model(*inputs))
    assert products(converted) == {"grouped_mm": count}


def test_each_expert_multiplies_its_own_rows(device):
    x, stack = torch.randn(12, 8).to(device), torch.randn(3, 8, 4).to(device)
    converted = convert(Function(lambda x, w: functional.grouped_mm(x, w, offs=ENDS), stack), FLOAT)
    parts = [(x[:4], stack[0]), (x[4:], stack[2])]
    assert_close(converted(x), torch.cat([anymul.matmul(*p, multiplier=FLOAT) for p in parts]))


@torch.no_grad()
def test_a_mixture_of_experts_has_one_arithmetic_however_it_runs():
    tokens, results = torch.randint(32, (2, 6)), []
    for way in ["eager", "batched_mm", "grouped_mm"]:
        model = tiny_transformer("mixtral", experts_implementation=way)
        converted = convert(model, "exact", calibration=tokens)
        set_multiplier(converted, {"*.experts": INTEGER})
        results.append((converted(tokens).logits, products(converted)))
        assert relative_error(results[-1][0], model(tokens).logits) > 1e-3
        assert report(converted).unconverted == ()
    assert results[0][1]["model.layers.0.mlp.experts.down_proj"] == 12 * 2 * 32 * 16
    for result in results[1:]:
        assert_close(result, results[0], rtol=1e-4, atol=1e-4)


def test_a_loop_that_skips_experts_is_warned_of():
    def routed(x, stack):
        return sum(x @ stack[expert] for expert in range(len(x) % 2, 2))

    x = torch.randn(4, 4)
    converted = convert(Function(routed, torch.randn(2, 4, 4)), INTEGER, calibration=x)
    with pytest.warns(UserWarning, match="'matmul' now has another layer's weights"):
        converted(x[:3])


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("function", "operation"),
    [
        (lambda x: flex_attention(x, x, x), "flex_attention"),
        (lambda x: torch.cond(x.sum() > 0, lambda x: x @ x, lambda x: -x @ x, (x,)), "cond"),
    ],
)
@torch.no_grad()
def test_operators_that_pytorch_compiles_are_listed(function, operation):
    torch.compiler.reset()
    converted, x = convert(Function(function), FLOAT), torch.randn(1, 1, 16, 16)
    with pytest.warns(UserWarning, match=f"{operation} in .* stays exact"):
        assert_close(converted(x), function(x))
    assert report(converted).exact == report(converted, x).exact == (operation,)


@torch.library.custom_op("anymul_tests::gram", mutates_args=())
def gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T


def plain_gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("make", "operation", "reason"),
    [
        (lambda: gram, "anymul_tests::gram", "custom op"),
        (lambda: torch.jit.script(plain_gram), "mm", "TorchScript"),
        (lambda: torch.fft.rfft, "fft_rfft", "no such operation"),
        (lambda: lambda x: x.clone().addmm_(x, x), "addmm_", "this form"),
        (lambda: torch.pinverse, "pinverse", "no such operation"),
        (
            lambda: wrap_torch_function(lambda x: (x,))(plain_gram),
            "plain_gram",
            "no such operation",
        ),
    ],
)
def test_unknown_operations_are_listed_with_a_reason(make, operation, reason):
    function = make()
    converted = convert(Function(lambda x: function(x)), FLOAT)
    with pytest.warns(UserWarning, match=f"stays exact: .*{reason}"):
        result = report(converted, torch.randn(4, 4))
    assert result.exact == (operation,)
    assert reason in dict(result.notes)[operation]
