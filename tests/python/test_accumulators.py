"""Accumulators against their definitions, on every solver."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from accumulator_oracle import exponent, float_sum, integer_sum, matrix_of
from format_oracle import F32, Format, adding_circuit, biased, numpy_of, on, products, solvers
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import anymul

INTEGERS = [
    "wrap:bits=12",
    "wrap:bits=40",
    "wrap:bits=15,chunk=7",
    "saturate:bits=15",
    "saturate:bits=19",
    "saturate:bits=30",
    "saturate:bits=14,chunk=16",
    "loa:low=0",
    "loa:low=6",
    "loa:low=9,chunk=5",
]
ROUNDINGS = ["even", "away", "zero", "up", "down", "odd", "stochastic,seed=7"]
FLOATS = [
    *(f"{name}:round={mode}" for name in ("fp16", "e3m3") for mode in ROUNDINGS),
    "fp32",
    "fp32:round=stochastic",
    "bf16:chunk=8",
    "e4m3",
    "e3m4:saturate",
    "e4m5:flush",
    "e6m9:product=e5m2",
    "e5m3:product=e4m3,round=stochastic,chunk=9",
]


def assert_on_every_solver(device, operation, expected, *arrays, **options):
    tensors = [on(device, array) for array in arrays]
    options = {k: on(device, v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    for algorithm in solvers(operation, *tensors, **options):
        result = numpy_of(operation(*tensors, algorithm=algorithm, **options))
        assert_array_equal(result, expected, algorithm)


def codes(signed, *shapes):
    rng = np.random.default_rng(1)
    return [rng.integers(0, 256, shape).astype(np.int8 if signed else np.uint8) for shape in shapes]


def floats(*shapes):
    rng = np.random.default_rng(2)
    return [(rng.normal(0.3, 1, s) * 2.0 ** rng.integers(-9, 2, s)).astype(F32) for s in shapes]


@pytest.mark.parametrize("has_start", [False, True])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("accumulator", INTEGERS)
def test_integer_steps(accumulator, signed, has_start, device):
    x, w = codes(signed, (5, 37), (37, 6))
    start = np.array([0, 3, -900, 70000, 2**14, -1], np.int32) * has_start
    for multiplier in ("exact", biased(8, signed), biased(9, signed)):
        expected = matrix_of(
            lambda p, _, j: integer_sum(accumulator, p, signed, start[j]),
            products(multiplier, x[..., None], w),
        )
        options = {"multiplier": multiplier, "accumulator": accumulator}
        options["start"] = start if has_start else None
        assert_on_every_solver(device, anymul.matmul, expected, x, w, **options)


def test_an_adder_adds_the_low_bits_of_the_sum_and_the_product(device, tmp_path):
    table = np.random.default_rng(0).integers(0, 64, (32, 32))
    adder = anymul.Accumulator.from_table(table, name="mine", power_mw=0.25)
    adder.save(tmp_path / "mine.adder")
    x, w = codes(True, (4, 21), (21, 5))

    def sum_of(products, *_):
        s = 0
        for p in products.astype(int):
            s = ((s >> 5) + (p >> 5) << 5) + table[s % 32, p % 32]
        return s

    expected = matrix_of(sum_of, products("exact", x[..., None], w))
    for same in (anymul.Accumulator(tmp_path / "mine.adder"), pickle.loads(pickle.dumps(adder))):
        assert (same, same.name, same.power_mw) == (adder, "mine", 0.25)
        assert_on_every_solver(device, anymul.matmul, expected, x, w, accumulator=same)
    assert anymul.Accumulator(f"{tmp_path}/mine.adder:chunk=4").name == "mine:chunk=4"
    saved = (tmp_path / "mine.adder").read_bytes()
    assert saved.startswith(b"anymul adder 1\n")
    (tmp_path / "mine.adder").write_bytes(saved[:-2] + bytes([saved[-2] ^ 1, 0]))
    with pytest.raises(ValueError, match="damaged"):
        anymul.Accumulator(tmp_path / "mine.adder")


@pytest.mark.parametrize("accumulator", FLOATS)
def test_float_steps(accumulator, device):
    x, w, start = floats((4, 29), (29, 5), (4, 1))
    x[0] *= 40
    x[1] /= 4096
    for multiplier, given in (("exact", None), ("exact", start), ("mitchell:frac=8", None)):
        expected = matrix_of(
            lambda p, i, j, s=given: float_sum(accumulator, p, j, 0 if s is None else s[i, 0]),
            products(multiplier, x[..., None], w),
        )
        options = {"multiplier": multiplier, "accumulator": accumulator, "start": given}
        assert_on_every_solver(device, anymul.matmul, expected, x, w, **options)


@pytest.mark.parametrize("multiplier", ["exact", "lmul:frac=4,carry", adding_circuit()], ids=str)
@pytest.mark.parametrize(
    "accumulator",
    ["block:size=32,align=12,keep=12", "block:size=5,align=7,floor=3", "block:size=40,align=30"],
)
def test_blocks_align_by_the_exponents_of_the_operands(accumulator, multiplier, device):
    x, w = (Format("e4m3:per=none").parts(8 * one).elements for one in floats((4, 70), (70, 5)))
    exponents = np.vectorize(lambda value: exponent(Fraction(float(value)), -6))
    both = (exponents(x)[..., None] + exponents(w)).astype(object)
    expected = matrix_of(
        lambda p, i, j: float_sum(accumulator, p, exponents=both[i, :, j]),
        products(multiplier, x[..., None], w),
    )
    options = {"x_format": "e4m3:per=none", "w_format": "e4m3:per=none", "multiplier": multiplier}
    assert_on_every_solver(
        device, anymul.matmul, expected, x, w, accumulator=accumulator, **options
    )


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("accumulator", ["saturate:bits=15,chunk=11", "wrap:bits=13"])
def test_a_convolution_steps_through_its_padding_in_order(accumulator, flip, device):
    x, w = codes(True, (2, 4, 5, 4), (6, 2, 3, 2))
    bias, multiplier = np.arange(6, dtype=np.int32), biased(8, signed=True)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-7)
    windows = sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2]
    taps = w[..., ::-1, ::-1] if flip else w
    expected = np.zeros((2, 6, *windows.shape[2:4]), int)
    for n, k, i, j in np.ndindex(expected.shape):
        p = products(multiplier, windows[n, k // 3 * 2 :, i, j][:2], taps[k])
        expected[n, k, i, j] = integer_sum(accumulator, p.ravel(), True) + bias[k]
    options = {"stride": (2, 1), "padding": 1, "groups": 2, "pad_value": -7, "flip": flip}
    options |= {"multiplier": multiplier, "accumulator": accumulator}
    assert_on_every_solver(device, anymul.conv2d, expected, x, w, bias, **options)


@pytest.mark.parametrize(
    ("x_format", "w_format", "accumulator"),
    [
        ("uint8", "uint8", "saturate:bits=17"),
        ("uint8", "uint4:group=16", "wrap:bits=12"),
        ("int8:group=8", "int4:group=16", "saturate:bits=10,chunk=3"),
        ("int8", "int4:group=16", "saturate:bits=10"),
        ("mxfp8", "mxfp4", "e6m4:round=stochastic"),
        ("fp16:per=none", "uint4:group=16", "fp16"),
    ],
)
def test_each_group_of_scales_has_its_own_sum(x_format, w_format, accumulator, device):
    x, w = floats((3, 72), (4, 72))
    a, b = Format(x_format).parts(x), Format(w_format).parts(w)
    length = min(Format(one).group or 72 for one in (x_format, w_format))
    expected = np.zeros((3, 4))
    for i, j, group in np.ndindex(3, 4, -(-72 // length)):
        at = group * length
        xs, ws = (np.float64(one[at : at + length]) for one in (a.elements[i], b.elements[j]))
        zx, zw = a.zero_points[i, at], b.zero_points[j, at]
        if "bits" in accumulator:
            total = integer_sum(accumulator, xs * ws, x_format[0] == "i")
            total += (zx * zw - zx * ws - zw * xs).sum()
        else:
            total = float_sum(accumulator, xs * (ws - zw), j, first_step=at)
        expected[i, j] += float(total) * a.scales[i, at] * b.scales[j, at]
    options = {"x_format": x_format, "w_format": w_format, "accumulator": accumulator}
    result = numpy_of(anymul.matmul(on(device, x), on(device, w.T), **options))
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    assert_on_every_solver(device, anymul.matmul, result, x, w.T, **options)


def test_stochastic_rounding_has_no_bias_and_ignores_the_batch_and_the_pieces(device):
    x, w = on(device, np.full((3, 200), 0.01, F32)), on(device, np.ones((200, 2048), F32))
    whole = numpy_of(anymul.matmul(x, w, accumulator="e5m2:round=stochastic"))
    assert whole.mean() == pytest.approx(2, rel=0.05)
    assert numpy_of(anymul.matmul(x, w, accumulator="e5m2")).max() < 0.2
    cut = anymul.matmul(
        x[2:], w, accumulator="e5m2:round=stochastic", algorithm="stepwise", workspace_limit=600_000
    )
    assert_array_equal(numpy_of(cut), whole[2:])
    assert (
        numpy_of(anymul.matmul(x, w, accumulator="e5m2:round=stochastic,seed=1")) != whole
    ).any()


def test_the_exact_sum_takes_a_start_and_an_empty_sum_is_its_start(device):
    x, w = codes(True, (3, 9), (9, 4))
    start = np.array([[2**40], [-5], [0]])
    assert_on_every_solver(device, anymul.matmul, x.astype(int) @ w + start, x, w, start=start)
    empty = anymul.matmul(on(device, x[:, :0]), on(device, w[:0]), start=on(device, start))
    assert_array_equal(numpy_of(empty), np.broadcast_to(start, (3, 4)))


def test_watching_gives_the_widest_sum_and_the_overflows(device):
    x = np.array([[100, 100, -100, -100], [-128, 0, 0, 0], [1, 1, 1, 1]], np.int8)
    w = np.full((4, 1), 2, np.int8)
    for name, dtype, bits, overflows in [
        ("saturate:bits=9", np.int8, [10, 9, 5], [1, 0, 0]),
        ("wrap:bits=9,chunk=1", np.int8, [9, 9, 3], [0, 0, 0]),
        ("exact", np.int8, [10, 9, 5], [0, 0, 0]),
        ("e4m6", F32, [10, 10, 5], [1, 1, 0]),
    ]:
        for overflow, expected in ((False, bits), (True, overflows)):
            watching = anymul.Accumulator(name)._watching(overflow=overflow)
            arrays = x.astype(dtype), w.astype(dtype)
            assert_on_every_solver(
                device, anymul.matmul, np.c_[expected], *arrays, accumulator=watching
            )


@pytest.mark.parametrize(
    ("accumulator", "dtype", "options", "message"),
    [
        ("wrap:bits=8,round=zero", np.int8, {}, "unknown option.*round"),
        ("saturate", np.int8, {}, "bits=N is missing"),
        ("kahan", F32, {}, "the built-ins are exact, wrap"),
        ("fp16:seed=1", F32, {}, "needs round=stochastic"),
        ("fp16:round=nearest", F32, {}, "one of even, away"),
        ("block:size=4,align=9,keep=9,out=fp16", F32, {}, "keep is for fp32"),
        ("fp16", np.int8, {}, "products are integers"),
        ("wrap:bits=8", F32, {}, "products are floats"),
        ("fp16", np.float64, {}, "float64"),
        ("fp16", F32, {"precision": "tf32"}, "fixes every step"),
        ("v100", F32, {}, "cannot multiply fp32 by fp32.*fp16"),
        ("a100", F32, {"x_format": "e4m3", "w_format": "e4m3"}, "cannot multiply e4m3"),
        ("h100:out=fp16", F32, {}, "no fp16 sums"),
        ("fp16", F32, {"start": np.ones(3, F32)}, "broadcast"),
        ("fp16", F32, {"start": np.ones(2, F32), "w_format": "mxfp4"}, "start has no meaning"),
        ("wrap:bits=8", np.int8, {"start": np.ones(2, F32)}, "expected an integer type"),
        ("loa:low=2", np.int8, {"start": np.ones(2, int), "out_dtype": "int32"}, "overflow int32"),
    ],
)
def test_what_has_no_meaning_is_refused(accumulator, dtype, options, message):
    x = np.ones((2, 64), dtype)
    with pytest.raises((ValueError, TypeError), match=message):
        anymul.matmul(x, x.T, accumulator=accumulator, **options)


def test_names_are_canonical_and_reload():
    assert anymul.Accumulator("e5m10: chunk=4, round=even") == anymul.Accumulator("fp16:chunk=4")
    for text in [*INTEGERS, *FLOATS, "h100:out=fp16", "block:size=4,align=9,floor=-3"]:
        accumulator = anymul.Accumulator(text)
        assert anymul.Accumulator(accumulator.name) == pickle.loads(pickle.dumps(accumulator))
    assert len({anymul.Accumulator(text) for text in INTEGERS + FLOATS}) == len(INTEGERS + FLOATS)
