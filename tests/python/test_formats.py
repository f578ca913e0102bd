"""Matrix products and convolutions in formats, on every solver."""

import ml_dtypes
import numpy as np
import pytest
import torch
from format_oracle import (
    F32,
    Format,
    adding_circuit,
    assert_sums,
    biased,
    numpy_of,
    on,
    real_products,
    rounding_circuit,
    solvers,
    viewed,
)
from numpy.lib.stride_tricks import sliding_window_view

import anymul
from anymul import _core, _formats

LMUL = "lmul:frac=4,carry"
INTEGER_DATAPATHS = [
    ("int8", "int8", "exact"),
    ("uint8", "int4", "exact"),
    ("uint8", "uint8", biased(8)),
    ("uint8:per=tensor", "uint4", "mitchell:bits=8"),
    ("int8", "int4:group=32", biased(8, signed=True)),
    ("uint4:group=16", "uint4:group=48", biased(4)),
    ("uint8:group=24", "uint8", "trunc:bits=8,cut=5"),
    ("int8:per=none", "mxint8", "trunc:bits=8,cut=5,signmag"),
    ("uint10", "uint9:group=7", "drum:bits=10,keep=4"),
    ("int16", "uint16", "exact"),
]
FLOAT_DATAPATHS = [
    ("e4m3", "e4m3", "exact"),
    ("e4m3", "e5m2:per=tensor", LMUL),
    ("mxfp8", "mxfp4", LMUL),
    ("mxfp6:scale=rceil", "e3m2:group=16", "mitchell:frac=4"),
    ("nvfp4", "nvfp4", "trunc:frac=2,cut=1"),
    ("nvfp4", "mxfp4", "exact"),
    ("fp16", "e2m1:group=32", "mitchell:frac=11"),
    ("fp16", "bf16", "trunc:frac=8,cut=4"),
    ("fp16:group=32", "fp16", "lmul:frac=11"),
    (None, "uint4:group=32", "exact"),
    ("uint8", "e4m3", "exact"),
    ("e4m3", "e4m3:group=32", adding_circuit()),
    ("mxfp8", "e2m1", rounding_circuit("e4m3", "e2m1", "bf16")),
    ("e5m2", "e3m2:per=tensor", rounding_circuit("e5m2", "e3m2", "fp32")),
    ("e2m1:per=none", None, "trunc:frac=6,cut=3"),
]
DATAPATHS = INTEGER_DATAPATHS + FLOAT_DATAPATHS
each_datapath = pytest.mark.parametrize(
    ("x_format", "w_format", "multiplier"), DATAPATHS, ids=[f"{x}-{w}" for x, w, _ in DATAPATHS]
)


def normal(*shape):
    rng = np.random.default_rng(shape)
    return (rng.normal(0.3, 2, shape) * np.exp(rng.normal(size=shape) / 2)).astype(F32)


def matmul_terms(x, w, x_format, w_format, multiplier):
    of_x, of_w = Format(x_format or "fp32").parts(x), Format(w_format or "fp32").parts(w, (-2,))
    return real_products(
        multiplier, viewed(of_x, lambda a: a[..., None]), viewed(of_w, lambda a: a[..., None, :, :])
    )


@each_datapath
def test_matrix_products(x_format, w_format, multiplier, device):
    options = {"x_format": x_format, "w_format": w_format, "multiplier": multiplier}
    shapes = [((37, 171), (171, 45)), ((2, 256), (256, 70)), ((3, 1, 5, 96), (2, 96, 8))]
    for x_shape, w_shape in [*shapes, ((2, 3, 20), (20, 1))]:
        x, w = normal(*x_shape), normal(*w_shape)
        terms = matmul_terms(x, w, **options)
        x, w = on(device, x), on(device, w)
        codes = w if w_format is None else anymul.quantize(w, w_format, -2)
        for algorithm in solvers(anymul.matmul, x, w, **options):
            for weights in (w, codes, anymul.prepare(w), anymul.prepare(codes)):
                assert_sums(anymul.matmul(x, weights, algorithm=algorithm, **options), terms, -2)


@each_datapath
def test_ordered_sums_have_the_references_bits(x_format, w_format, multiplier, device):
    x, w, bias = normal(19, 150), normal(150, 33), normal(33)
    options = {"x_format": x_format, "w_format": w_format, "multiplier": multiplier}
    options |= {"precision": "ordered", "alpha": 0.3, "activation": "relu"}
    expected = anymul.matmul(x, w, bias=bias, scale=bias, algorithm="reference", **options)
    x, w, bias = (on(device, one) for one in (x, w, bias))
    for algorithm in solvers(anymul.matmul, x, w, **options):
        result = anymul.matmul(x, w, bias=bias, scale=bias, algorithm=algorithm, **options)
        np.testing.assert_array_equal(numpy_of(result), expected, algorithm)


def conv_terms(x, w, options, stride=1, padding=((0, 0), (0, 0)), dilation=1, groups=1, flip=False):
    """With the axes (image, filter, row, column, channel, r, s)."""
    x = np.pad(x, ((0, 0), (0, 0), *padding))
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    of_x = Format(options["x_format"] or "fp32").parts(x, (2, 1, 3, 4))
    of_w = Format(options["w_format"] or "fp32").parts(w[..., ::-1, ::-1] if flip else w, (1, 2, 3))
    reach = [(taps - 1) * dilation + 1 for taps in w.shape[2:]]

    def windows(images):
        found = sliding_window_view(images, reach, (3, 4))[
            ..., ::stride, ::stride, ::dilation, ::dilation
        ]
        return np.moveaxis(found, 2, 4).repeat(len(w) // groups, 1)

    return real_products(
        options["multiplier"], viewed(of_x, windows), viewed(of_w, lambda a: a[:, None, None])
    )


CONVOLUTIONS = [
    ((2, 50, 7, 6), (9, 50, 3, 3), {"padding": ((1, 1), (1, 1))}),
    (
        (2, 64, 9, 8),
        (8, 32, 2, 3),
        {"padding": ((2, 0), (0, 1)), "stride": 2, "groups": 2, "flip": True},
    ),
    ((3, 16, 6, 6), (16, 1, 3, 3), {"padding": ((1, 1), (1, 1)), "groups": 16}),
    ((1, 3, 9, 9), (5, 3, 3, 2), {"dilation": 2}),
    ((2, 16, 5, 5), (4, 16, 1, 1), {"padding": ((1, 1), (1, 1)), "stride": 2}),
]


@each_datapath
def test_convolutions(x_format, w_format, multiplier, device):
    options = {"x_format": x_format, "w_format": w_format, "multiplier": multiplier}
    for x_shape, w_shape, window in CONVOLUTIONS:
        x, w = normal(*x_shape), normal(*w_shape)
        terms = conv_terms(x, w, options, **window)
        x, w = on(device, x), on(device, w)
        for algorithm in solvers(anymul.conv2d, x, w, **window, **options):
            for layout in (torch.contiguous_format, torch.channels_last):
                images = x.contiguous(memory_format=layout)
                result = anymul.conv2d(images, w, algorithm=algorithm, **window, **options)
                assert_sums(result, terms, (4, 5, 6))
        if x_format and w_format and "groups" not in window:
            codes = [
                anymul.quantize(one, to, (1, 2, 3)) for one, to in ((x, x_format), (w, w_format))
            ]
            assert_sums(anymul.conv2d(*codes, **window, multiplier=multiplier), terms, (4, 5, 6))


@pytest.mark.parametrize(
    ("x_format", "w_format", "multiplier"),
    [("uint8", "uint8", biased(8)), ("int8", "int4:group=32", "exact"), ("mxfp8", "mxfp4", LMUL)],
)
def test_a_workspace_limit_cuts_the_product_into_pieces(x_format, w_format, multiplier, device):
    x, w, bias, residual = (
        on(device, normal(*shape)) for shape in [(700, 128), (128, 2100), (2100,), (700, 2100)]
    )
    w = anymul.quantize(w, w_format, 0)
    options = {"x_format": x_format, "multiplier": multiplier, "bias": bias, "residual": residual}
    whole = anymul.algorithms(anymul.matmul, x, w, **options)[0]
    options["algorithm"] = whole.name
    expected = anymul.matmul(x, w, **options)
    for weights in (w, anymul.prepare(w)):
        limit = whole.workspace_bytes * 2 // 3
        assert (
            anymul.algorithms(anymul.matmul, x, weights, workspace_limit=limit, **options)[
                0
            ].workspace_bytes
            <= limit
        )
        torch.testing.assert_close(
            anymul.matmul(x, weights, workspace_limit=limit, **options),
            expected,
            rtol=1e-5,
            atol=1e-3,
        )


@pytest.mark.parametrize(
    "format", ["int8", "uint8:group=8", "int4:per=none", "e4m3", "e2m1:per=none", "mxfp4"]
)
def test_nan_reaches_only_the_outputs_that_share_its_scale(format, device):
    x, w = normal(20, 40), normal(40, 24)
    x[3, 5] = w[17, 9] = np.nan
    spoilt = np.zeros((20, 24), bool)
    spoilt[3] = spoilt[:, 9] = True
    x, w, options = on(device, x), on(device, w), {"x_format": format, "w_format": format}
    for algorithm in solvers(anymul.matmul, x, w, **options):
        result = anymul.matmul(x, w, algorithm=algorithm, activation="relu", **options)
        np.testing.assert_array_equal(numpy_of(result.isnan()), spoilt, algorithm)


@pytest.mark.parametrize("multiplier", ["exact", LMUL, "trunc:frac=3,cut=1"])
def test_every_pair_of_elements_has_the_multipliers_product(multiplier, device):
    """With infinities, NaN and subnormals, whether the solver lifts or not."""
    patterns = np.arange(256, dtype=np.uint8)
    for names in [("float8_e4m3fn", "float8_e5m2"), ("float8_e5m2", "float8_e5m2")]:
        x, w = (patterns.view(getattr(ml_dtypes, name)) for name in names)
        x, w = x[:, None], w[None]
        expected = anymul.matmul(
            x.astype(F32), w.astype(F32), multiplier=multiplier, algorithm="reference"
        )
        np.testing.assert_array_equal(anymul.matmul(x, w, multiplier=multiplier), expected)
        x, w = (
            on(device, one.view(np.uint8)).view(getattr(torch, name))
            for one, name in zip((x, w), names, strict=True)
        )
        for algorithm in solvers(anymul.matmul, x, w, multiplier=multiplier):
            result = anymul.matmul(x, w, multiplier=multiplier, algorithm=algorithm)
            np.testing.assert_array_equal(numpy_of(result), expected, algorithm)


def test_the_result_has_the_float_type_of_x(device):
    x, w = on(device, normal(4, 16)), on(device, normal(16, 4))
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        assert anymul.matmul(x.to(dtype), w, x_format="int8", w_format="int8").dtype == dtype
    assert (
        anymul.matmul(anymul.quantize(x.half(), "int8"), w, w_format="int8").dtype == torch.float32
    )


@pytest.mark.parametrize("format", ["uint8", "int4:group=4", "nvfp4"])
def test_vectors_and_empty_operands(format, device):
    options = {"x_format": format, "w_format": format}
    x, w = on(device, normal(1, 16)), on(device, normal(16, 1))
    assert anymul.matmul(x[0], w[:, 0], **options) == anymul.matmul(x, w, **options)
    assert anymul.matmul(x[:0], w, **options).shape == (0, 1)
    assert anymul.matmul(x[:, :0], w[:0], bias=x[0, :1], **options) == x[0, 0]


def test_new_scales_make_no_new_plan(device):
    x, w = on(device, normal(4, 64)), on(device, normal(64, 4))
    _core.forget_plans()
    before = _core.plans_made()
    results = [
        anymul.matmul(x * 2**power, w, x_format="uint8", w_format="uint4") for power in range(9)
    ]
    assert _core.plans_made() == before + 1
    assert torch.equal(results[8], results[0] * 256)


def test_a_static_scale_is_the_fixed_quantisers(device):
    x, w = (
        on(device, normal(2, 8, 6, 6)),
        anymul.quantize(on(device, normal(4, 8, 3, 3)), "uint8", (1, 2, 3)),
    )
    static = _formats.Calibrated(x, on(device, F32([0.0625])), on(device, np.int32([100])))
    options = {"padding": 1, "multiplier": biased(8)}
    expected = anymul.conv2d(
        x,
        w.codes,
        quantize_x=anymul.Quantization(0.0625, 100, 0, 255),
        alpha=0.0625,
        scale=w.scales.flatten(),
        w_zero_point=w.zero_points.flatten(),
        **options,
    )
    assert torch.equal(
        anymul.conv2d(static, w, x_format="uint8:per=tensor,static", **options), expected
    )


SQUARE = normal(32, 32)
LOWEST = anymul.Quantized(np.full((32, 32), -128), "int8", 1.0)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"multiplier": "mitchell:bits=8"}, ValueError, "x is in int8, .* takes uint2 to uint8"),
        ({"multiplier": "trunc:bits=6,cut=1,signed"}, ValueError, "takes int2 to int6"),
        ({"multiplier": LMUL}, ValueError, "takes float formats"),
        ({"multiplier": "trunc:bits=8,cut=1,signed", "w_format": None}, ValueError, "w is in fp32"),
        ({"x_format": "int8:group=12", "w_format": "int8:group=16"}, ValueError, "divide"),
        ({"quantize_x": anymul.Quantization(1)}, ValueError, "quantize_x"),
        ({"out_dtype": "int32"}, TypeError, "real units"),
        ({"w": SQUARE.astype(np.int8)}, ValueError, "no scales"),
        ({"w": SQUARE.astype(np.int8), "w_format": None}, TypeError, "no format"),
        ({"w": anymul.quantize(SQUARE, "int8")}, ValueError, "quantise it with axis=-2"),
        ({"w": anymul.prepare(anymul.quantize(SQUARE, "int8"))}, ValueError, "axis=-2"),
        ({"x": anymul.quantize(SQUARE, "int4")}, ValueError, "quantised to int4, but x_format"),
        ({"x": LOWEST, "multiplier": "mitchell:bits=7,signmag"}, ValueError, "-128"),
        ({"x": SQUARE.astype(ml_dtypes.float8_e4m3fnuz), "x_format": None}, TypeError, "fnuz"),
        ({"x_format": 8}, TypeError, "x_format"),
    ],
)
def test_errors_name_the_fix(arguments, error, cause):
    with pytest.raises(error, match=cause):
        anymul.matmul(
            **{"x": SQUARE, "w": SQUARE, "x_format": "int8", "w_format": "int8"} | arguments
        )
