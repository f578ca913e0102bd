"""Attention as one operation."""

import numpy as np
import pytest
import torch
from format_oracle import F32, Format, adding_circuit, biased, numpy_of, on, real_products, viewed

import anymul
from anymul import _core

LMUL = "lmul:frac=4,carry"
INTEGER_DATAPATHS = [
    ("uint8", "uint8", biased(8)),
    ("int8", "int4:group=8", biased(8, signed=True)),
    ("uint8:group=12", "uint8", biased(8)),
    ("uint10", "uint10", biased(10)),
    ("int8", "uint8", "exact"),
]
DATAPATHS = [
    *INTEGER_DATAPATHS,
    ("uint8:per=tensor", "uint8:per=tensor", biased(8)),
    ("e4m3", "e4m3", LMUL),
    ("e4m3", "e4m3", adding_circuit()),
    ("mxfp8", "mxfp4", LMUL),
    ("nvfp4", "nvfp4", "exact"),
    (None, "uint4:group=8", "exact"),
    (None, None, "trunc:frac=8,cut=4"),
]


def each(datapaths):
    return pytest.mark.parametrize(
        "options",
        [{"x_format": x, "w_format": w, "multiplier": m} for x, w, m in datapaths],
        ids=[f"{x}-{w}" for x, w, _ in datapaths],
    )


def operands(queries, keys, heads=(4, 2), channels=(24, 16), batch=2):
    rng = np.random.default_rng([queries, keys])
    shapes = [
        (heads[0], queries, channels[0]),
        (heads[1], keys, channels[0]),
        (heads[1], keys, channels[1]),
    ]
    return [rng.normal(0.2, 1, (batch, *shape)).astype(F32) for shape in shapes]


def by_definition(q, k, v, seen, x_format, w_format, multiplier):
    of_x, of_w = Format(x_format or "fp32"), Format(w_format or "fp32")
    shared = q.shape[1] // k.shape[1]
    q, k, v = (
        of_x.parts(q),
        *(viewed(of_w.parts(one), lambda a: a.repeat(shared, 1)) for one in (k, v)),
    )
    scores = real_products(
        multiplier, viewed(q, lambda a: a[:, :, :, None]), viewed(k, lambda a: a[:, :, None])
    ).sum(-1)
    scores = np.where(seen, scores / np.sqrt(q.elements.shape[-1]), -1e30)
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * seen
    probabilities = weights / np.maximum(weights.sum(-1, keepdims=True), 1)

    if of_x.per == "tensor":
        of_x.per = "row"
    # With the axes (batch, head, query, channel, key).
    v = viewed(v, lambda a: a.swapaxes(-1, -2)[:, :, None])
    folded = v.scales if of_w.per in ("row", "group") else np.ones_like(v.scales)
    rows = probabilities[:, :, :, None] * folded
    v = v._replace(scales=v.scales / folded)
    if of_x.rule != "nvfp4":
        return (real_products(multiplier, of_x.parts(rows), v) * seen[..., None, :]).sum(-1)
    p = np.apply_along_axis(lambda row: of_x.parts(row).values(), -1, rows)
    return (p * v.values()).sum(-1)


def masks(queries, keys):
    """Keywords, and the keys that they let each query see."""
    rng = np.random.default_rng(3)
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    padding = np.arange(keys) >= np.array([0, 9])[:, None, None, None]
    scattered = rng.random((4, queries, keys)) < 0.6
    return [
        ({}, np.ones_like(behind, bool)),
        ({"causal": True}, behind >= 0),
        ({"causal": True, "first_position": 0}, behind >= keys - queries),
        ({"causal": True, "window": 7}, (behind >= 0) & (behind < 7)),
        ({"window": 3}, np.abs(behind) < 3),
        ({"causal": True, "mask": padding}, (behind >= 0) & padding),
        ({"mask": scattered}, scattered),
        ({"mask": np.where(scattered, 0, -1e4).astype(F32)}, scattered),
    ]


def attend(device, q, k, v, **options):
    options = {name: on(device, one) if name == "mask" else one for name, one in options.items()}
    return numpy_of(anymul.attention(on(device, q), on(device, k), on(device, v), **options))


@each(DATAPATHS)
def test_it_follows_its_definition(options, device):
    for queries, keys in [(41, 41), (3, 150)]:
        q, k, v = operands(queries, keys)
        for keywords, seen in masks(queries, keys):
            error = np.abs(
                attend(device, q, k, v, **keywords, **options)
                - by_definition(q, k, v, seen, **options)
            )
            # A probability on the edge between two codes may round the other way in float64.
            assert (error.max(-1) > 2e-5).mean() < 0.1, keywords
            assert error.max() < 0.3, keywords


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_exact_attention_is_pytorchs(dtype, device):
    q, k, v = (
        on(device, one).to(dtype).transpose(1, 2).contiguous().transpose(1, 2)
        for one in operands(300, 300)
    )
    bias = torch.randn(4, 1, 300, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), bias.double(), scale=0.4, enable_gqa=True
    )
    result = anymul.attention(q, k, v, mask=bias, scale=0.4)
    assert result.transpose(1, 2).is_contiguous()
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=30 * torch.finfo(dtype).eps)


@each(INTEGER_DATAPATHS)
def test_a_cached_step_gives_its_row_of_the_full_pass(options, device):
    q, k, v = operands(300, 300, batch=1)
    for window in (None, 40):
        full = attend(device, q, k, v, causal=True, window=window, **options)
        np.testing.assert_array_equal(
            full, attend("cpu", q, k, v, causal=True, window=window, **options)
        )
        for last in (0, 1, 127, 128, 299):
            cached = (q[:, :, last : last + 1], k[:, :, : last + 1], v[:, :, : last + 1])
            step = attend(device, *cached, causal=True, window=window, **options)
            np.testing.assert_array_equal(step[:, :, 0], full[:, :, last])


@each(
    [
        *INTEGER_DATAPATHS,
        ("e4m3", "e4m3", adding_circuit()),
        ("e4m3", "e4m3", LMUL),
        (None, None, "exact"),
    ]
)
def test_what_is_masked_may_hold_anything(options, device):
    q, k, v = operands(20, 50)
    mask = np.arange(50) % 7 != 2
    expected = attend(device, q, k, v, mask=mask, **options)
    k[:, :, ~mask], v[:, :, ~mask] = np.nan, np.inf
    np.testing.assert_array_equal(attend(device, q, k, v, mask=mask, **options), expected)
    v[0, 0, 49, 3] = np.nan
    spoilt = np.isnan(attend(device, q, k, v, mask=mask, causal=True, **options)).any(-1)
    assert np.argwhere(spoilt).tolist() == [[0, 0, 19], [0, 1, 19]]


def test_a_query_that_sees_no_key_gives_zeros(device):
    q, k, v = operands(8, 5)
    options = {"x_format": "uint8", "w_format": "uint8", "multiplier": biased(8)}
    assert not attend(device, q, k, v, causal=True, **options)[:, :, :3].any()
    assert not attend(device, q, k[:, :, :0], v[:, :, :0], **options).any()
    assert attend(device, q[:, :, :0], k, v, **options).shape == (2, 4, 0, 16)


def test_sums_over_a_long_cache_do_not_overflow(device):
    keys = 70_000
    q, k = np.zeros((1, 1, 1, 16), F32), np.zeros((1, 1, keys, 16), F32)
    result = attend(
        device, q, k, k + 3, x_format="uint8", w_format="uint8", multiplier="kulkarni:bits=8"
    )
    np.testing.assert_allclose(result, 3 * (7 / 9), rtol=1e-5)


def test_a_limit_changes_the_blocks_and_not_the_result(device):
    q, k, v = operands(512, 512, channels=(16, 16))
    options = {"x_format": "uint8", "w_format": "uint8", "multiplier": biased(8)}
    all_scores = 2 * 4 * 512 * 512 * 4
    limited = attend(device, q, k, v, workspace_limit=all_scores // 4, **options)
    np.testing.assert_array_equal(limited, attend(device, q, k, v, **options))


def test_a_growing_cache_seldom_plans(device):
    q, k, v = (on(device, one) for one in operands(1, 600, batch=1))
    _core.forget_plans()
    before = _core.plans_made()
    for keys in range(300, 600):
        anymul.attention(q, k[:, :, :keys], v[:, :, :keys], x_format="int8", w_format="int8")
    assert _core.plans_made() - before <= 12


def test_fixed_scales_are_multiplied_back(device):
    q, k, v = operands(30, 30)
    wide = anymul.Quantization(2**-12, 30_000, 0, 65_535)
    fixed = {"quantize_x": wide, "quantize_w": wide}
    result = attend(
        device,
        q,
        k,
        v,
        causal=True,
        qk=fixed,
        pv=fixed | {"quantize_x": anymul.Quantization(2**-15, 0, 0, 65_535)},
    )
    np.testing.assert_allclose(result, attend(device, q, k, v, causal=True), atol=1e-3)


Q, K, V = operands(4, 6)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"q": Q[0]}, ValueError, "4 axes"),
        ({"q": Q[:, :3]}, ValueError, "heads to divide"),
        ({"v": V[:, :, :5]}, ValueError, "differ only in their channels"),
        ({"k": K.astype(np.float16)}, TypeError, "float16"),
        ({"mask": np.ones((4, 4), bool)}, ValueError, "broadcast"),
        ({"mask": np.ones(6, np.int64)}, TypeError, "booleans or floats"),
        ({"window": 0}, ValueError, "window"),
        ({"multiplier": "mitchell:bits=8"}, ValueError, "q is in fp32, .* uint2 to uint8"),
        ({"w_format": "int8:group=5"}, ValueError, "divides its 16 channels"),
        ({"pv": {"alpha": 2}}, ValueError, "pv takes only"),
        ({"w_format": "int8", "pv": {"quantize_x": anymul.Quantization(1)}}, ValueError, "fixed"),
        ({"workspace_limit": 100}, ValueError, "workspace"),
        ({"out": Q}, ValueError, "out has shape"),
    ],
)
def test_errors_name_their_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        anymul.attention(**{"q": Q, "k": K, "v": V} | arguments)
