"""The array functions on NumPy arrays, against sums written out in NumPy."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from foreign import Foreign, needs_versioned_dlpack
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import anymul

TRUNC = "trunc:bits=8,cut=6"


def small(*shape, dtype=np.float32, seed=0):
    """Integers whose sums are exact in every type."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def codes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def convolve(x, w, padding=((0, 0), (0, 0)), stride=(1, 1), product=np.multiply, pad_value=0):
    padded = np.pad(x, ((0, 0), (0, 0), *padding), constant_values=pad_value)
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, :: stride[0], :: stride[1]]
    return product(windows[:, None], w[None, :, :, None, None]).sum((2, 5, 6))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
def test_conv2d_gives_an_array_of_the_right_type(dtype):
    x, w = small(2, 3, 7, 6, dtype=dtype), small(4, 3, 3, 2, dtype=dtype)
    y = anymul.conv2d(x, w)
    assert type(y) is np.ndarray
    assert y.dtype == (np.int32 if dtype is np.int8 else dtype)
    assert_array_equal(y, convolve(x, w))


@pytest.mark.parametrize(
    ("padding", "stride", "meaning"),
    [
        (2, 1, ((2, 2), (2, 2))),
        ((1, 2), 1, ((1, 1), (2, 2))),
        ([[0, 1], [2, 3]], 2, ((0, 1), (2, 3))),
        (np.int64(1), 1, ((1, 1), (1, 1))),
        ("valid", 1, ((0, 0), (0, 0))),
        ("same", 1, ((1, 1), (1, 2))),
        ("same", 2, ((1, 1), (1, 1))),
    ],
)
def test_padding_forms(padding, stride, meaning):
    x, w = small(1, 2, 7, 6), small(3, 2, 3, 4)
    y = anymul.conv2d(x, w, None, stride, padding)
    assert_array_equal(y, convolve(x, w, meaning, (stride, stride)))


def test_flip_is_true_convolution():
    x, w = small(1, 2, 5, 5), small(3, 2, 3, 2)
    assert_array_equal(anymul.conv2d(x, w, flip=True), convolve(x, w[:, :, ::-1, ::-1]))


def test_the_output_takes_the_layout_of_x():
    x, w = small(2, 5, 6, 3).transpose(0, 3, 1, 2), small(4, 3, 3, 3)
    y = anymul.conv2d(x, w)
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    assert_array_equal(y, convolve(x, w))
    assert anymul.project(x, x, 1, 1).strides == x.strides


def test_x_indexes_the_rows_of_a_table_and_padding_goes_through_it():
    table = np.random.default_rng(0).integers(0, 65536, (256, 256))
    multiplier = anymul.Multiplier.from_table(table)
    x, w = codes(2, 3, 5, 5), codes(4, 3, 3, 3)
    expected = convolve(x, w, ((1, 1), (1, 1)), product=lambda a, b: table[a, b], pad_value=7)
    assert_array_equal(anymul.conv2d(x, w, padding=1, pad_value=7, multiplier=multiplier), expected)
    a, b = codes(5, 9), codes(9, 4)
    assert_array_equal(anymul.matmul(a, b, multiplier=multiplier), table[a[..., None], b].sum(1))


def test_matmul_broadcasts_and_fuses_the_epilogue():
    x, w, bias, scale = small(2, 1, 5, 7), small(3, 7, 4), small(4), small(4, seed=1)
    residual, out = small(2, 3, 5, 4), small(2, 3, 5, 4, seed=1)
    expected = np.maximum(2 * scale * (x @ w) + bias + 3 * out + residual, 0)
    result = anymul.matmul(
        x, w, bias=bias, scale=scale, residual=residual, alpha=2, beta=3, activation="relu", out=out
    )
    assert result is out
    assert_array_equal(out, expected)


def test_quantisation_and_zero_points():
    x, w, zeros = small(5, 7) / 2, codes(7, 4), np.array([0, 1, 128, 255], np.int32)
    options = {
        "multiplier": "trunc:bits=8,cut=0",
        "quantize_x": anymul.Quantization(0.5, 10, 0, 255),
        "w_zero_point": zeros,
        "alpha": 0.5,
    }
    expected = x @ (w - zeros)
    assert_array_equal(anymul.matmul(x, w, **options), expected)
    requantised = anymul.matmul(x, w, quantize_out=anymul.Quantization(4), **options)
    assert requantised.dtype == np.int8
    assert_array_equal(requantised, np.clip(np.rint(expected / 4), -128, 127))


@pytest.mark.parametrize(
    ("multiplier", "limits"),
    [
        ("trunc:bits=8,cut=6", (0, 255)),
        ("mitchell:bits=6", (0, 63)),
        ("trunc:bits=8,cut=9,signed", (-127, 127)),
        ("mitchell:bits=7,signmag", (-127, 127)),
        ("exact", (-128, 127)),
    ],
)
def test_a_quantiser_takes_its_own_codes(multiplier, limits):
    to = anymul.Quantization(0.25, 9, *limits)
    x, w = small(2, 3, 6, 5).astype(np.float32), small(4, 3, 3, 3).astype(np.float32)
    x_codes, w_codes = (
        np.clip(4 * values + 9, *limits).astype(np.int8 if to.min else np.uint8)
        for values in (x, w)
    )
    options = {"multiplier": multiplier, "padding": 1, "quantize_x": to, "quantize_w": to}
    expected = anymul.conv2d(x, w, **options, algorithm="reference")
    for operands in [(x_codes, w), (x, w_codes), (x_codes, w_codes)]:
        for algorithm in anymul.algorithms(anymul.conv2d, *operands, **options):
            if not algorithm.declined:
                result = anymul.conv2d(*operands, **options, algorithm=algorithm.name)
                assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_a_quantiser_refuses_other_integers(dtype):
    with pytest.raises(TypeError, match="or its 8-bit codes"):
        anymul.matmul(
            np.ones((2, 3), dtype), codes(3, 2), quantize_x=anymul.Quantization(1, 0, 0, 255)
        )


@pytest.mark.parametrize("out_dtype", ["int64", np.int64, np.dtype("int64"), int])
def test_out_dtype_forms(out_dtype):
    x, w = np.full((1, 2), 255, np.uint8), np.full((2, 1), 127, np.int8)
    y = anymul.matmul(x, w, out_dtype=out_dtype)
    assert (y.dtype, y.item()) == (np.int64, 64770)


def test_empty_axes():
    assert anymul.conv2d(small(0, 3, 5, 5), small(2, 3, 3, 3)).shape == (0, 2, 3, 3)
    assert_array_equal(anymul.matmul(small(2, 0), small(0, 3)), np.zeros((2, 3)))
    assert anymul.project(small(0, 2), small(0, 2), 1, 1).shape == (0, 2)


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def record_field(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", np.uint8)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        read_only,
        unaligned,
        record_field,
        lambda array: array.astype(">f4"),
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.repeat(array, 2, -1)[..., ::2],
        lambda array: np.append(np.float32(0), array)[1:].reshape(array.shape),
    ],
)
def test_any_array_gives_the_result_of_a_plain_one(disguise):
    x, w, bias = small(5, 7), small(7, 4), small(4)
    expected = x @ w + bias
    assert_array_equal(anymul.matmul(disguise(x), disguise(w), bias=disguise(bias)), expected)
    assert_array_equal(anymul.project(disguise(x), disguise(x), 2, 3), 5 * x)


def test_a_broadcast_view():
    x, w = np.broadcast_to(small(7), (5, 7)), small(7, 4)
    assert_array_equal(anymul.matmul(x, w), x @ w)
    assert_array_equal(anymul.project(x, x, 1, 1), 2 * x)


def test_project_in_place():
    x, y = small(3, 11), small(3, 11, seed=1)
    expected = 1 / (1 + np.exp(-(2 * x + 3 * y)))
    assert anymul.project(x, y, 2, 3, activation="sigmoid", out=x) is x
    assert_allclose(x, expected, rtol=1e-5)


@needs_versioned_dlpack
def test_another_library_gets_a_dlpack_object():
    x, w = small(5, 7), small(7, 4)
    result = anymul.matmul(Foreign(x), Foreign(read_only(w)))
    assert (result.shape, result.dtype, result.device) == ((5, 4), "float32", "cpu")
    assert_array_equal(np.from_dlpack(anymul.project(result, result, 1, 1)), 2 * x @ w)
    array = np.from_dlpack(result)
    del result
    anymul.matmul(Foreign(x + 1), w)
    assert_array_equal(array, x @ w)


def test_prepared_weights_are_a_copy_that_remembers_its_multiplier():
    x, w = codes(2, 3, 6, 6), codes(4, 3, 3, 3)
    expected = anymul.conv2d(x, w, multiplier=TRUNC)
    prepared = anymul.prepare(w, TRUNC)
    w[:] = 0
    assert_array_equal(anymul.conv2d(x, prepared), expected)
    assert_array_equal(anymul.conv2d(x[:1], prepared, multiplier=TRUNC), expected[:1])
    with pytest.raises(ValueError, match="prepared for"):
        anymul.conv2d(x, prepared, multiplier="exact")


def test_every_listed_algorithm_runs_or_says_why_not():
    x, w = codes(1, 8, 6, 6), codes(8, 8, 3, 3)
    expected = anymul.conv2d(x, w, multiplier=TRUNC)
    answers = anymul.algorithms(anymul.conv2d, x, w, multiplier=TRUNC)
    assert not answers[0].declined
    for answer in answers:
        if answer.declined:
            with pytest.raises(ValueError, match=answer.name):
                anymul.conv2d(x, w, multiplier=TRUNC, algorithm=answer.name)
        else:
            y = anymul.conv2d(x, w, multiplier=TRUNC, algorithm=answer.name)
            assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"x": [[1.0]]}, TypeError, "x must be a NumPy array"),
        ({"w": None}, TypeError, "w must be a NumPy array"),
        ({"x": small(1, 3, 5, 5, dtype=np.complex64)}, TypeError, "x must be .* float32"),
        ({"w": small(2, 3, 3, 3, dtype=object)}, TypeError, "w must be .* float32"),
        ({"w": small(2, 3, 3, 3, dtype=np.float64)}, TypeError, "float64"),
        ({"w": small(2, 4, 3, 3)}, ValueError, "channels"),
        ({"x": small(5, 5), "padding": "same"}, ValueError, "axes"),
        ({"bias": small(3)}, ValueError, "bias"),
        ({"stride": 0, "padding": "same"}, ValueError, "stride"),
        ({"stride": 1.5}, TypeError, "stride must be an integer"),
        ({"stride": (1, 1, 1)}, ValueError, "stride must be one number or two"),
        ({"padding": "full"}, ValueError, "padding"),
        ({"padding": 2**70}, ValueError, "padding"),
        ({"activation": "swish"}, ValueError, "swish"),
        ({"activation": max}, TypeError, "activation"),
        ({"precision": None}, TypeError, "precision"),
        ({"algorithm": "magic"}, ValueError, "magic"),
        ({"alpha": "2"}, TypeError, "alpha"),
        ({"beta": 1}, ValueError, "needs out"),
        ({"multiplier": TRUNC}, TypeError, "float32"),
        ({"multiplier": "trunc:frac=99"}, ValueError, "frac"),
        ({"multiplier": "missing.bin"}, OSError, "missing.bin"),
        ({"multiplier": 8}, TypeError, "multiplier"),
        ({"quantize_x": 0.5}, TypeError, "Quantization"),
        ({"out_dtype": "bfloat16"}, TypeError, "bfloat16"),
        ({"out": small(1, 2, 4, 4)}, ValueError, "out"),
        ({"out": read_only(small(1, 2, 3, 3))}, ValueError, "read-only"),
        ({"out": small(1, 2, 3, 3, dtype=">f4")}, ValueError, "byte order"),
        ({"workspace_limit": -1}, ValueError, "workspace_limit"),
        ({"paddding": 1}, TypeError, "paddding"),
    ],
)
def test_errors_name_their_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        anymul.conv2d(**{"x": small(1, 3, 5, 5), "w": small(2, 3, 3, 3)} | arguments)


def test_an_output_that_overlaps_an_input_is_refused():
    x = small(4, 4)
    with pytest.raises(ValueError, match="overlap"):
        anymul.matmul(x, small(4, 4), out=x)


@needs_versioned_dlpack
def test_running_out_of_memory_leaves_the_library_usable():
    column = np.broadcast_to(np.float32(1), (2**24, 1))
    with pytest.raises(MemoryError):
        anymul.matmul(Foreign(column), column.T)
    assert anymul.matmul(np.ones((1, 2)), np.ones((2, 1))) == 2


def convolve_some_codes(_=None):
    return anymul.conv2d(codes(2, 16, 20, 20), codes(16, 16, 3, 3), multiplier=TRUNC)


def test_threads_give_the_same_bits():
    before = anymul.num_threads()
    anymul.set_num_threads(1)
    expected = convolve_some_codes()
    anymul.set_num_threads(3)
    assert anymul.num_threads() == 3
    with ThreadPoolExecutor(8) as threads:
        for result in threads.map(convolve_some_codes, range(16)):
            assert_array_equal(result, expected)
    anymul.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_finishes():
    expected = convolve_some_codes()
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert_array_equal(children.apply_async(convolve_some_codes).get(60), expected)


def test_importing_needs_only_numpy():
    script = "import anymul, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "pymoo", "torch"} & set(loaded)
