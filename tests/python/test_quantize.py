"""`quantize` and `Quantized`, against definitions and against other libraries."""

import ml_dtypes
import numpy as np
import pytest
import torch
from format_oracle import F32, FLOATS, Format, numpy_of, on

import anymul
from anymul import _formats

RULES = ["floor", "ceil", "even", "rceil"]
FORMATS = [
    *["int8", "uint8", "int2", "uint3:per=tensor", "int12", "uint16", "int4:per=none"],
    *["int4:group=32", "uint4:group=5", "int8:group=1", "uint8:group=300", "mxint8"],
    *["e4m3", "e5m2:per=tensor", "e2m1:group=24", "e3m2:scale=ceil", "fp16:per=row", "bf16"],
    *["mxfp8", "mxfp6", "nvfp4", *[f"mxfp4:scale={rule}" for rule in RULES]],
]


def varied(shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) * np.exp(rng.normal(size=shape) * 1.5)).astype(F32)


def values_of(device, values, format, axis=-1):
    return numpy_of(anymul.quantize(on(device, values), format, axis).values())


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_follows_its_definition(format, device):
    cases = [((7, 77), (1,)), ((77, 40), (0,)), ((2, 19, 5, 6), (1, 2, 3)), ((2, 70_000), (1,))]
    for shape, axes in [*cases, ((3000, 130), (0,)), ((1,), (0,))]:
        values = varied(shape)
        values[0] = 0 if len(shape) > 1 else 1
        expected = Format(format).parts(values, axes).values()
        tensor = on(device, values)
        backwards = tuple(reversed(range(tensor.dim())))
        for laid_out in (tensor, tensor.permute(backwards).contiguous().permute(backwards)):
            quantized = anymul.quantize(laid_out, format, axes)
            np.testing.assert_array_equal(numpy_of(quantized.values()), expected)
            back = _formats.round_trip(laid_out, format, axes)
            np.testing.assert_array_equal(numpy_of(back), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_every_float_type_is_quantised_in_fp32(dtype, device):
    tensor = on(device, varied((9, 64))).to(dtype)
    expected = Format("uint8").parts(numpy_of(tensor.float())).values()
    np.testing.assert_array_equal(numpy_of(anymul.quantize(tensor, "uint8").values()), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
def test_the_gpu_gives_the_codes_and_scales_of_the_cpu(format):
    values = varied((64, 4099)) * np.exp2(np.linspace(-140, 110, 64), dtype=F32)[:, None]
    for rows in (values, values[20:40]):
        cpu, gpu = (anymul.quantize(on(device, rows), format) for device in ("cpu", "cuda"))
        for part in ("codes", "scales", "zero_points", "tensor_scale"):
            if getattr(cpu, part) is not None:
                np.testing.assert_array_equal(
                    numpy_of(getattr(gpu, part)), numpy_of(getattr(cpu, part))
                )


@pytest.mark.parametrize("element", [name for name in FLOATS if name != "fp32"])
def test_elements_are_those_of_ml_dtypes(element, device):
    dtype = FLOATS[element]
    info = ml_dtypes.finfo(dtype)
    every_bf16 = np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16).astype(F32)
    patterns = np.arange(2**info.bits).astype(f"uint{8 * np.dtype(dtype).itemsize}")
    own = patterns.view(dtype).astype(F32)
    finite = np.unique(own[np.isfinite(own)])
    ties = finite[:-1] / 2 + finite[1:] / 2
    values = np.concatenate(
        [every_bf16, ties, *(np.nextafter(ties, F32(to)) for to in (-np.inf, np.inf))]
    )
    has_infinity, has_nan = np.isinf(own).any(), np.isnan(own).any()
    if not has_nan:
        values = values[~np.isnan(values)]

    clamped = np.where(
        np.isinf(values) & has_infinity, values, np.clip(values, F32(info.min), F32(info.max))
    )
    with np.errstate(invalid="ignore"):
        expected = clamped.astype(dtype)
    quantized = anymul.quantize(on(device, values), f"{element}:per=none")
    np.testing.assert_array_equal(numpy_of(quantized.values()), expected.astype(F32))
    is_number = ~np.isnan(values)
    np.testing.assert_array_equal(
        numpy_of(quantized.codes)[is_number], expected.view(patterns.dtype)[is_number]
    )
    decoded = anymul.Quantized(on(device, patterns), f"{element}:per=none").values()
    np.testing.assert_array_equal(numpy_of(decoded), own)


@pytest.mark.parametrize(("exponent", "fraction"), [(6, 9), (2, 2), (8, 10), (7, 23), (5, 1)])
def test_any_other_float_is_as_in_ieee_754(exponent, fraction, device):
    gfloat = pytest.importorskip("gfloat")
    info = gfloat.FormatInfo(
        "any",
        1 + exponent + fraction,
        fraction + 1,
        bias=2 ** (exponent - 1) - 1,
        is_signed=True,
        domain=gfloat.Domain.Extended,
        has_nz=True,
        num_high_nans=2**fraction - 1,
        has_subnormals=True,
        is_twos_complement=False,
    )
    values = np.random.default_rng(1).integers(0, 2**32, 100_000, np.uint32).view(F32)
    values = np.concatenate([values[np.isfinite(values)], varied(10_000)])
    expected = gfloat.round_ndarray(info, values.astype(np.float64), sat=True)
    np.testing.assert_array_equal(
        values_of(device, values, f"e{exponent}m{fraction}:per=none"), expected
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("element", ["e4m3", "e5m2", "e2m3", "e3m2", "e2m1"])
def test_mx_is_torchaos(element, rule, device):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    values = varied((128, 256))
    # Largest magnitudes on and beside the edges of each rule.
    edges = np.array([1, 1.5, 1.75, 1.875, 1.9375, 1.96875], F32) * 2**10
    values[:12, 0] = np.concatenate([edges, edges * F32(1 + 2**-12)])
    dtype = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "e2m1": torch.float4_e2m1fn_x2}
    theirs = mx.MXTensor.to_mx(
        torch.from_numpy(values),
        dtype.get(element, f"fp6_{element}"),
        32,
        mx.ScaleCalculationMode(rule),
    )
    ours = anymul.quantize(on(device, values), f"{element}:group=32,scale={rule}")
    np.testing.assert_array_equal(numpy_of(ours.scales), theirs.scale.float().reshape(128, 8))
    np.testing.assert_array_equal(numpy_of(ours.values()), theirs.dequantize(torch.float32))


def test_nvfp4_is_torchaos(device):
    nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    values = torch.from_numpy(varied((128, 256)))
    whole = nv.per_tensor_amax_to_scale(values.abs().max())
    scales, packed = nv.nvfp4_quantize(values, 16, whole)
    ours = anymul.quantize(values.to(device), "nvfp4")
    assert ours.tensor_scale.item() == whole.item()
    np.testing.assert_array_equal(numpy_of(ours.scales), scales.float().reshape(128, 16))
    codes = torch.stack([packed & 15, packed >> 4], -1).reshape(128, 256)
    np.testing.assert_array_equal(numpy_of(ours.codes), codes)


@pytest.mark.parametrize("format", ["int8:group=4", "uint4:group=4", "e4m3:group=4,scale=floor"])
@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_special_value_spoils_its_group_alone(format, special, device):
    values = varied((2, 10))
    values[1, 5] = special
    spoilt = np.zeros((2, 10), bool)
    spoilt[1, 4:8] = True
    np.testing.assert_array_equal(np.isnan(values_of(device, values, format)), spoilt)


@pytest.mark.parametrize("format", ["int8", "uint8", "e4m3", "mxfp8", "nvfp4"])
@pytest.mark.parametrize("size", [3e38, 1e-36])
def test_the_ends_of_fp32s_range_survive(format, size, device):
    values = np.array([[1, -1, 0.5, 0]], F32) * F32(size)
    np.testing.assert_allclose(values_of(device, values, format), values, rtol=0.07)


def test_an_empty_tensor_has_empty_codes(device):
    for shape in [(0, 5), (5, 0)]:
        assert (
            anymul.quantize(torch.empty(shape, device=device), "uint4:group=2").values().shape
            == shape
        )


def test_own_codes_take_scales_as_people_store_them(device):
    rng = np.random.default_rng(2)
    codes = rng.integers(0, 16, (64, 6), np.int32)
    scales, zeros = rng.random((2, 6)).astype(np.float16), rng.integers(0, 16, (6, 2)).T
    own = anymul.Quantized(
        on(device, codes), "uint4:group=32", on(device, scales), zeros.astype(F32), 0
    )
    expected = (codes - zeros.repeat(32, 0)).astype(F32) * scales.repeat(32, 0)
    np.testing.assert_array_equal(numpy_of(own.values()), expected)
    np.testing.assert_array_equal(numpy_of(own.mT.values()), expected.T)
    by_row = anymul.Quantized(on(device, codes - 8), "int4", scales=scales[0], axis=0)
    np.testing.assert_array_equal(numpy_of(by_row.values()), (codes - 8).astype(F32) * scales[0])
    whole = anymul.Quantized(codes, "uint8:per=tensor", scales=0.5, zero_points=3)
    np.testing.assert_array_equal(whole.values(), (codes - 3) * 0.5)


ONES = np.ones((2, 32), np.int8)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((ONES * 8, "int4", 1.0), ValueError, "expected -8 to 7"),
        ((-ONES, "uint8", 1.0), ValueError, "expected 0 to 255"),
        ((ONES / 2, "int8", 1.0), ValueError, "whole numbers"),
        ((ONES * 16, "e2m1", 1.0), ValueError, "expected 0 to 15"),
        ((ONES.astype(F32), "e4m3", 1.0), TypeError, "bit patterns"),
        ((ONES.astype(ml_dtypes.float8_e5m2), "e4m3", 1.0), TypeError, "the codes are e5m2"),
        ((ONES, "int8"), ValueError, "need scales"),
        ((ONES, "int8", np.ones(32)), ValueError, r"expected \(2, 1\)"),
        ((ONES, "int8", 1.0, 3), ValueError, "no zero points"),
        ((ONES, "uint8", 1.0, 0.5), ValueError, "whole numbers"),
        ((ONES, "mxfp4", 3.0), ValueError, "powers of two"),
        ((ONES, "mxfp4", np.full((2, 1), 128, np.uint8)), TypeError, "e8m0"),
        ((ONES, "nvfp4", 0.3), ValueError, "e4m3"),
        ((ONES, "int8", 1.0, None, 2), ValueError, "axis is 2"),
    ],
)
def test_own_codes_are_checked(arguments, error, cause):
    with pytest.raises(error, match=cause):
        anymul.Quantized(*arguments)


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        ("fp8", "expected int2 to int16, .* e4m3, .* nvfp4"),
        ("int1", "2 to 16 bits"),
        ("e9m3", "2 to 8 exponent bits"),
        ("int8:per=token", "row, tensor, none"),
        ("int8:group=0", "group must be"),
        ("int8:group=4,per=row", "exclude each other"),
        ("int8:groups=4", "it takes per, group, scale, static"),
        ("uint8:scale=floor", "signed element"),
        ("mxfp4:scale=up", "floor, ceil, even, rceil"),
        ("nvfp4:group=32", "no options"),
        ("bf16:per=row", "overflow"),
        ("int8:static", "per=tensor"),
        ("int8:per=tensor,static", "calibration"),
    ],
)
def test_a_wrong_format_lists_the_choices(format, cause):
    with pytest.raises(ValueError, match=cause):
        anymul.quantize(np.ones(4), format)


def test_a_format_goes_by_its_shortest_name():
    for given, name in [
        (" int8 : per=row", "int8"),
        ("e2m1:scale=floor,group=32", "mxfp4"),
        ("e4m3:group=32,scale=even", "mxfp8:scale=even"),
        ("mxfp8:group=16", "e4m3:group=16,scale=floor"),
        ("e2m1:group=16", "e2m1:group=16"),
        ("e5m10:per=none", "fp16"),
    ]:
        assert anymul.quantize(np.ones(4), given).format == name
