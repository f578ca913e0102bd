"""A masked position makes no product and is not counted, even where T(0, w) is not 0."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch_support import (
    FLOAT,
    INTEGER,
    Function,
    noisy_table,
    products,
    quantize,
    relative_error,
    table_sums,
    tiny_transformer,
)

from anymul.torch import convert, report, set_multiplier

FORMATS = ["unsigned", "signed", "signmag"]
SEEN = torch.tensor([[1, 0, 1, 1, 0], [0, 1, 0, 0, 0], [1, 1, 1, 1, 1]], dtype=torch.bool)
MASKS = {
    "boolean": lambda seen: seen,
    "infinite": lambda seen: torch.where(seen, 0, -math.inf),
    "least float": lambda seen: torch.where(seen, 0, torch.finfo().min),
    "-10,000": lambda seen: torch.where(seen, 0, -1e4),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def attention():
    return Function(functional.scaled_dot_product_attention)


def causal():
    return Function(lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True))


@pytest.mark.parametrize("form", MASKS)
@pytest.mark.parametrize("name", FORMATS)
def test_the_sum_holds_the_seen_products_alone(name, form, device):
    multiplier = noisy_table(name)
    q, k, v = torch.randn(2, 3, 4), torch.randn(2, 5, 4), torch.randn(2, 5, 6)
    probabilities = (q @ k.mT / 2).masked_fill(~SEEN, -math.inf).softmax(-1)
    (p, p_scale, _), (w, w_scale, w_zero) = quantize(probabilities, name, 8), quantize(v, name, 8)
    rows = [
        table_sums(multiplier, p[:, [row]][..., seen], 0, w[:, seen], w_zero.item())
        for row, seen in enumerate(SEEN)
    ]

    inputs = q, k, v, MASKS[form](SEEN)
    converted = convert(attention(), {"pv": multiplier}, calibration=[inputs])
    actual = converted(*(tensor.to(device) for tensor in inputs))
    assert_close(actual.cpu(), torch.cat(rows, 1) * (p_scale * w_scale))
    assert products(converted) == {"qk": 2 * 9 * 4, "pv": 2 * 9 * 6}


@pytest.mark.parametrize(("queries", "keys"), [(4, 4), (3, 7), (7, 3)])
def test_causal_counts(queries, keys):
    q, k = torch.randn(2, queries, 5), torch.randn(2, keys, 5)
    count = 2 * 5 * int(torch.ones(queries, keys).tril().sum())
    assert products(convert(causal(), FLOAT), (q, k, k)) == {"qk": count, "pv": count}


@pytest.mark.parametrize("name", FORMATS)
def test_a_cached_step_gives_its_rows_of_the_full_pass(name, device):
    q, k, v = torch.randn(3, 2, 2, 40, 8).to(device)
    converted = convert(attention(), noisy_table(name), calibration=[(q, k, v, None, 0.0, True)])
    full = converted(q, k, v, None, 0.0, True)
    assert_close(converted(q[:, :, 9:10], k[:, :, :10], v[:, :, :10]), full[:, :, 9:10])
    assert_close(converted(q[:, :, -3:], k, v, causal_lower_right(3, 40)), full[:, :, -3:])


@pytest.mark.parametrize("multiplier", [noisy_table("unsigned"), INTEGER, FLOAT], ids=str)
@pytest.mark.parametrize("filler", [1e3, math.nan])
def test_padding_changes_neither_results_nor_ranges(filler, multiplier, device):
    q, k, v = torch.randn(3, 2, 6, 4).to(device)
    seen = (torch.arange(9, device=device) < 6)[None]
    padded = [functional.pad(tensor, (0, 0, 0, 3), value=filler) for tensor in (k, v)]
    plain = convert(attention(), multiplier, calibration=[(q, k, v)])
    masked = convert(attention(), multiplier, calibration=[(q, *padded, seen)])
    assert_close(masked(q, *padded, seen), plain(q, k, v))
    assert products(masked) == products(plain)


def test_multi_head_attention_ignores_padding(device):
    x = torch.randn(7, 2, 8, device=device)
    model = nn.MultiheadAttention(8, 2).to(device)
    converted = convert(model, noisy_table("signed"), calibration=[(x, x, x)])
    padding = (torch.arange(7, device=device) >= 4).expand(2, 7)
    expected = converted(x, x[:4], x[:4])[0]
    assert_close(converted(x, x, x, key_padding_mask=padding)[0], expected)


@pytest.mark.parametrize("form", MASKS)
def test_a_query_that_sees_nothing_gives_what_pytorch_gives(form):
    inputs = *torch.randn(3, 2, 3, 4), MASKS[form](torch.tensor([[True], [False], [True]]))
    converted = convert(attention(), noisy_table("signed"), calibration=[inputs])
    assert_close(converted(*inputs)[:, 1], attention()(*inputs)[:, 1], rtol=0, atol=0.05)


@pytest.mark.parametrize("gradient", ["straight_through", "slope"])
def test_no_gradient_reaches_a_later_token(gradient, device):
    inputs = [torch.randn(1, 12, 4).to(device).requires_grad_() for _ in range(3)]
    converted = convert(causal(), noisy_table("unsigned"), calibration=[inputs], gradient=gradient)
    for grad in torch.autograd.grad(converted(*inputs)[:, :5].sum(), inputs):
        assert grad[:, :5].any()
        assert not grad[:, 5:].any()


def test_masked_attention_compiles_and_exports():
    torch.compiler.reset()
    inputs = tuple(torch.randn(2, 6, 4, requires_grad=True) for _ in range(3))
    converted = convert(causal(), noisy_table("signed"), calibration=[inputs])
    results = [
        converted(*inputs),
        torch.compile(converted, fullgraph=True, backend="aot_eager")(*inputs),
    ]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in results))
    assert_close(torch.export.export(converted, inputs).module()(*inputs), results[0])


@torch.no_grad()
def test_a_language_model_ignores_later_tokens_padding_and_its_cache():
    model, tokens = tiny_transformer("llama"), torch.randint(32, (1, 24))
    converted = convert(model, noisy_table("unsigned"), calibration=tokens)
    full = converted(tokens).logits
    start = converted(tokens[:, :8], use_cache=True)
    assert_close(start.logits, full[:, :8])
    step = converted(tokens[:, 8:9], past_key_values=start.past_key_values)
    assert_close(step.logits, full[:, 8:9])

    positions = torch.arange(-8, 24)[None]
    padded = converted(
        functional.pad(tokens, (8, 0)),
        attention_mask=positions >= 0,
        position_ids=positions.clamp(min=0),
    )
    assert relative_error(padded.logits[:, 8:], full) < 1e-3


@pytest.mark.parametrize("softmax", [nn.Softmax(-1), lambda scores: scores.softmax(-1)])
def test_attention_that_is_written_out_with_a_mask_is_warned_of(softmax):
    future = torch.full((6, 6), -math.inf).triu(1)
    x = torch.randn(2, 6, 4)

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.softmax = softmax

        def forward(self, x):
            return self.softmax(x @ x.mT + future) @ x

    converted = convert(Attention(), "exact", calibration=x)
    assert "matmul_1: attention is written out" in str(report(converted))
    loaded = convert(Attention(), "exact")
    loaded.load_state_dict(converted.state_dict())
    for model in [converted, loaded]:
        with pytest.warns(UserWarning, match="'matmul_1', attention is written out"):
            set_multiplier(model, noisy_table("signed"))
