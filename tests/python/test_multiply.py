"""Products element by element."""

import ml_dtypes
import numpy as np
import pytest
import torch
from format_oracle import adding_circuit, decoded, numpy_of, on

import anymul

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.integers(0, 1 << 16, (256, 256))
CIRCUIT = anymul.Multiplier.from_table(TABLE)
CODES = np.arange(256, dtype=np.uint8)


def test_every_pair_gives_its_entry(device):
    x, w = on(device, CODES[:, None]), on(device, CODES)
    products = numpy_of(anymul.multiply(x, w, multiplier=CIRCUIT))
    np.testing.assert_array_equal(products, TABLE.astype(np.int32), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_exact_floats_are_numpys(dtype, device):
    x, w = (RANDOM.standard_normal(shape).astype(dtype) for shape in [(4, 1, 6), (5, 1)])
    products = numpy_of(anymul.multiply(on(device, x), on(device, w)))
    np.testing.assert_array_equal(products, x * w, strict=True)


def test_views_and_wider_types_hold_codes():
    x = RANDOM.integers(0, 256, (6, 10, 4)).transpose(2, 0, 1)[::-1, :, ::3]
    products = anymul.multiply(x, CODES[:4], multiplier=CIRCUIT, out_dtype=np.int64)
    np.testing.assert_array_equal(products, TABLE[x, CODES[:4]], strict=True)


def test_a_number_takes_the_type_of_the_other_operand(device):
    codes = on(device, CODES)
    for number in (200, np.uint8(200)):
        assert (numpy_of(anymul.multiply(codes, number, multiplier=CIRCUIT)) == TABLE[:, 200]).all()
        assert (numpy_of(anymul.multiply(number, codes, multiplier=CIRCUIT)) == TABLE[200]).all()
    reals = on(device, np.float32([3]))
    assert numpy_of(anymul.multiply(reals, 3, multiplier="mitchell:frac=8")) == 8


def test_out_is_written_and_returned(device):
    x = torch.full((2, 3, 4, 5), 3.0, device=device).to(memory_format=torch.channels_last)
    assert anymul.multiply(x, x).stride() == x.stride()
    assert anymul.multiply(x, x, multiplier="mitchell:frac=8", out=x) is x
    assert (x == 8).all()


def test_float_ports_take_narrow_types_and_unscaled_codes(device):
    circuit = adding_circuit()
    x = torch.from_numpy(CODES[:, None]).to(device).view(torch.float8_e4m3fn)
    w = anymul.Quantized(on(device, CODES), "e4m3:per=none")
    products = numpy_of(anymul.multiply(x, w, multiplier=circuit))
    np.testing.assert_array_equal(products, decoded(circuit.table(), circuit.ports[2]))


def test_other_multipliers_take_the_values_of_narrow_types():
    floats = np.array([3, -1.5], ml_dtypes.float8_e5m2)
    assert anymul.multiply(floats, floats, multiplier="mitchell:frac=3").tolist() == [8, 2]
    assert anymul.multiply(np.array([-8, 7], ml_dtypes.int4), 3).tolist() == [-24, 21]


@pytest.mark.parametrize(
    ("x", "w", "options", "error", "words"),
    [
        (CODES, CODES[:3], {}, ValueError, "do not broadcast"),
        (CODES, 256, {}, ValueError, "w is 256; in uint8, multiplier exact takes 0 to 255"),
        (16, CODES, {"multiplier": "mitchell:bits=4"}, ValueError, "takes 0 to 15"),
        (CODES, 0.5, {}, TypeError, "w is 0.5, but the other operand is uint8"),
        (2, 3, {}, TypeError, "both numbers"),
        (CODES, [3], {}, TypeError, "not list"),
        (CODES, CODES, {"out_dtype": "uint8"}, TypeError, "expected int32 or int64"),
        (CODES, 1, {"out": np.empty(256, "int32"), "out_dtype": "int64"}, TypeError, "out_dtype"),
        (CODES, CODES, {"multiplier": adding_circuit()}, TypeError, "takes x in e4m3"),
        (
            np.ones(2, ml_dtypes.float8_e4m3fn),
            np.ones(2, ml_dtypes.float8_e5m2),
            {"multiplier": adding_circuit()},
            TypeError,
            "w is in e5m2",
        ),
        (anymul.quantize(np.ones(4, "float32"), "int8"), 1, {}, ValueError, "x has scales"),
    ],
)
def test_errors_name_their_cause(x, w, options, error, words):
    with pytest.raises(error, match=words):
        anymul.multiply(x, w, **options)


@pytest.mark.gpu
def test_a_graph_keeps_its_multiplier():
    x = torch.randint(0, 512, (1000,), device="cuda", dtype=torch.int32)
    table = RANDOM.integers(0, 1 << 18, (512, 512))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = anymul.multiply(x, x, multiplier=anymul.Multiplier.from_table(table))
    anymul.multiply(x, x, multiplier=anymul.Multiplier.from_table(table + 1))
    graph.replay()
    np.testing.assert_array_equal(numpy_of(out), table[numpy_of(x), numpy_of(x)])
