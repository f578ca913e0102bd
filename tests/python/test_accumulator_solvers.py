"""The fast ways to an accumulator's sums give the bits of the reference, and of real GPUs."""

import csv

import numpy as np
import pytest
import torch
from accumulator_oracle import integer_sum
from format_oracle import F32, adding_circuit, biased, decoded, numpy_of, on, products, solvers
from numpy.testing import assert_array_equal

import anymul

LMUL = "lmul:frac=4,carry"
FP16 = "fp16:per=none"
DATAPATHS = [
    ("int8", "int8", "exact", "saturate:bits=16"),
    ("uint8", "int12", "exact", "saturate:bits=22,chunk=50"),
    ("int8", "int8", biased(8, signed=True), "saturate:bits=16"),
    ("int8", "int4:group=32", "exact", "saturate:bits=11"),
    ("uint8", "uint8", biased(8), "saturate:bits=20"),
    ("uint8", "uint4:group=32", biased(8), "wrap:bits=13"),
    (None, None, "exact", "fp32:chunk=64"),
    ("e4m3", "e4m3", "exact", "e6m9"),
    ("e4m3", "e4m3", "exact", "bf16"),
    ("e4m3", "e4m3", "exact", "fp16:saturate"),
    ("e5m2", "e2m1", "exact", "e5m7"),
    ("e2m1", "e2m1", "exact", "e4m3"),
    ("e4m3", "e4m3", "exact", "fp16"),
    (FP16, FP16, "exact", "fp16:chunk=40"),
    (FP16, "e2m1:group=32", "mitchell:frac=11", "fp16"),
    (FP16, "e2m1", "trunc:frac=6,cut=5", "fp16"),
    ("e4m3", "e4m3", LMUL, "e6m9:round=zero"),
    ("mxfp8", "mxfp4", LMUL, "e5m4:chunk=70"),
    ("mxfp8", "mxfp4", LMUL, "bf16"),
    ("e4m3", "e4m3", LMUL, "fp16"),
    ("e4m3", "e4m3", adding_circuit(), "e4m3:saturate"),
    ("e4m3", "e4m3", adding_circuit(), "ada"),
    ("e4m3", "e4m3", "exact", "block:size=32,align=12,keep=12"),
    ("e5m2", "e4m3", "exact", "block:size=7,align=9,floor=20,chunk=45"),
    ("e4m3", "e5m2", "exact", "h100"),
    ("mxfp8", "mxfp8", "exact", "h100"),
    ("bf16:per=none", "bf16:per=none", "exact", "a100"),
    (None, None, "exact", "h100"),
    (None, None, "exact", "a100"),
    ("mxfp8", "mxfp4", "exact", "b200:out=fp16"),
]


def awkward(rng, shape, has_specials):
    """Its first few lines are zero, tiny, huge, and not finite."""
    values = rng.normal(0.1, 1, shape).astype(F32)
    values[0], values[1], values[2] = 0, values[1] * 1e-7, values[2] * 3e4
    if has_specials:
        values[3].flat[5], values[4].flat[6] = np.inf, np.nan
        values[5], values[6] = values[5] * 1e-36, values[6] * 1e20
    return values


@pytest.mark.parametrize("is_convolution", [False, True])
@pytest.mark.parametrize(("x_format", "w_format", "multiplier", "accumulator"), DATAPATHS, ids=str)
def test_every_solver_gives_the_bits_of_the_reference(
    x_format, w_format, multiplier, accumulator, is_convolution, device
):
    rng = np.random.default_rng(5)
    shapes = [(7, 40, 4, 5), (9, 40, 2, 3)] if is_convolution else [(131, 150), (70, 150)]
    x, w = (awkward(rng, shape, "int" not in str(x_format)) for shape in shapes)
    operation, w = (anymul.conv2d, w) if is_convolution else (anymul.matmul, w.T)
    options = {"x_format": x_format, "w_format": w_format, "multiplier": multiplier}
    options |= {"accumulator": accumulator} | ({"padding": 1} if is_convolution else {})
    expected = operation(x, w, algorithm="reference", **options)
    x, w = on(device, x), on(device, w)
    for algorithm in set(solvers(operation, x, w, **options)) - {"reference"}:
        result = operation(x, w, algorithm=algorithm, **options)
        assert_array_equal(numpy_of(result), expected, algorithm)


@pytest.mark.gpu
@pytest.mark.parametrize(("x_format", "w_format", "multiplier", "accumulator"), DATAPATHS, ids=str)
def test_the_tiles_of_a_large_product(x_format, w_format, multiplier, accumulator):
    rng = np.random.default_rng(6)
    x, w = (awkward(rng, (lines, 203), "int" not in str(x_format)) for lines in (1031, 777))
    options = {"x_format": x_format, "w_format": w_format, "multiplier": multiplier}
    options |= {"accumulator": accumulator}
    expected = anymul.matmul(x, w.T, algorithm="stepwise", **options)
    x, w = on("cuda", x), on("cuda", w.T)
    for algorithm in solvers(anymul.matmul, x, w, **options):
        result = anymul.matmul(x, w, algorithm=algorithm, **options)
        assert_array_equal(numpy_of(result), expected, algorithm)


def read_vectors(path, entry):
    def values(column, element, count):
        digits = [row[column] for row in rows]
        width = len(digits[0]) // count
        patterns = [
            [int(one[at:][:width], 16) for at in range(0, len(one), width)] for one in digits
        ]
        return decoded(np.array(patterns), element.replace("tf32", "fp32"))

    rows = list(csv.DictReader(path.read_text().splitlines()))
    operands = [values(column, entry["input"], int(entry["K"])) for column in "ab"]
    return *operands, *(values(column, entry["accumulator"], 1) for column in "cd")


def test_the_devices_give_every_published_vector(data, device):
    folder, count = data / "tensor_cores", 0
    for entry in csv.DictReader((folder / "index.csv").read_text().splitlines()):
        a, b, c, d = read_vectors(folder / entry["file"], entry)
        element = entry["input"].replace("tf32", "fp32") + ":per=none"
        options = {"x_format": element, "w_format": element, "start": on(device, c[..., None])}
        options["accumulator"] = f"{entry['device'].lower()}:out={entry['accumulator']}"
        x, w = on(device, a[:, None]), on(device, b[..., None])
        for algorithm in solvers(anymul.matmul, x, w, **options):
            result = numpy_of(anymul.matmul(x, w, algorithm=algorithm, **options))[:, 0]
            assert_array_equal(result, d, f"{entry['file']} on {algorithm}")
            assert_array_equal(np.signbit(result)[d == 0], np.signbit(d)[d == 0])
        count += len(d)
    assert count == 5300 + 1280


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("element", "figures", "spread"),
    [
        ("fp16", "size=16,align=25,keep=23", 12),
        ("bf16", "size=16,align=25,keep=23", 70),
        ("e8m10", "size=8,align=25,keep=23", 70),
        ("e4m3", "size=32,align=13,keep=13", 7),
        ("e5m2", "size=32,align=13,keep=13", 12),
    ],
)
def test_blocks_give_the_bits_of_an_h100s_instructions(element, figures, spread):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    rng = np.random.default_rng(7)

    def lines():
        scales = rng.integers(-spread, spread // 2, (1024, 1)) + rng.integers(-3, 3, (1024, 200))
        return on("cuda", (rng.normal(0.2, 1, (1024, 200)) * 2.0**scales).astype(F32))

    x, w = lines(), lines().T
    formats = {"x_format": f"{element}:per=none", "w_format": f"{element}:per=none"}
    real = anymul.matmul(x, w, accumulator="h100", algorithm="hopper-sums", **formats)
    steps = anymul.matmul(x, w, accumulator=f"block:{figures},floor=-133", **formats)
    assert_array_equal(numpy_of(steps), numpy_of(real))
    assert (real != anymul.matmul(x, w, accumulator="fp32", **formats)).float().mean() > 0.2


@pytest.mark.parametrize(
    ("x_format", "w_format", "multiplier", "accumulator"),
    [
        ("uint8", "uint8", biased(8), "loa:low=7,chunk=5"),
        ("int8", "int4:group=8", biased(8, signed=True), "saturate:bits=11"),
        ("e4m3", "e4m3", LMUL, "e6m4:round=stochastic"),
        ("e4m3", "e4m3", "exact", "block:size=4,align=6"),
        (None, "uint4:group=8", "exact", "bf16:chunk=3"),
    ],
    ids=str,
)
def test_a_masked_key_takes_no_step(x_format, w_format, multiplier, accumulator, device):
    rng = np.random.default_rng(8)
    q, k, v = (rng.normal(0.2, 1, (2, heads, 45, 16)).astype(F32) for heads in (4, 2, 2))
    seen = rng.random(45) < 0.6
    options = {"x_format": x_format, "w_format": w_format, "multiplier": multiplier}

    def attend(q, k, v, **more):
        return numpy_of(anymul.attention(*(on(device, a) for a in (q, k, v)), **options, **more))

    masked = attend(q, k, v, mask=on(device, seen), accumulator=accumulator)
    assert_array_equal(masked, attend(q, k[:, :, seen], v[:, :, seen], accumulator=accumulator))
    assert_array_equal(
        masked, anymul.attention(q, k, v, mask=seen, accumulator=accumulator, **options)
    )
    assert (masked != attend(q, k, v, mask=on(device, seen), qk={"accumulator": accumulator})).any()
    causal = attend(q, k, v, causal=True, accumulator=accumulator)
    step = attend(q[:, :, 30:31], k[:, :, :31], v[:, :, :31], accumulator=accumulator)
    assert_array_equal(step, causal[:, :, 30:31])


@pytest.mark.parametrize(
    ("x_format", "w_format", "wide"),
    [
        ("uint8:group=12", "uint8", "wrap:bits=40"),
        ("mxfp8", "mxfp4", "fp32"),
        ("nvfp4", "nvfp4", "fp32"),
    ],
)
def test_attention_under_a_wide_accumulator_is_the_exact_one(x_format, w_format, wide, device):
    rng = np.random.default_rng(9)
    arrays = [on(device, rng.normal(0.2, 1, (1, 2, 70, 32)).astype(F32)) for _ in range(3)]
    options = {"x_format": x_format, "w_format": w_format, "causal": True, "window": 50}
    stepwise = anymul.attention(*arrays, pv={"accumulator": wide}, **options)
    torch.testing.assert_close(stepwise, anymul.attention(*arrays, **options))


def test_attention_mixes_its_values_in_the_order_of_their_keys(device):
    v = np.random.default_rng(10).integers(-127, 128, (1, 1, 16, 4)).astype(F32)
    q, k = np.zeros((1, 1, 1, 4), F32), np.zeros_like(v)
    pv = {"quantize_x": anymul.Quantization(1 / 64), "quantize_w": anymul.Quantization(1)}
    pv["accumulator"] = "saturate:bits=9"
    result = anymul.attention(*(on(device, a) for a in (q, k, v)), pv=pv)
    columns = products("exact", np.full((16, 1), 4), v[0, 0]).T
    expected = [integer_sum("saturate:bits=9", column, True) / 64 for column in columns]
    assert_array_equal(numpy_of(result).ravel(), expected)
