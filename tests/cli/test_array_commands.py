"""`anymul conv`, `matmul` and `project` against NumPy, on the GPU if there is one."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view


def convolve(x, w, product=np.multiply, stride=(1, 1), padding=(0, 0, 0, 0), pad_value=0):
    padded = np.pad(x, ((0, 0), (0, 0), padding[:2], padding[2:]), constant_values=pad_value)
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, :: stride[0], :: stride[1]]
    return product(windows[:, None], w[None, :, :, None, None]).sum((2, 5, 6))


def small_floats(rng, *shape, dtype=np.float32):
    """Whole numbers, whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_conv_with_window_and_bias(anymul, rng, dtype):
    x, w, bias = (small_floats(rng, *s, dtype=dtype) for s in [(2, 3, 9, 8), (5, 3, 3, 2), (5,)])
    window = ["--stride", "2,1", "--padding", "1,0,2,3"]
    out = anymul.compute("conv", x, w, "--bias", bias, "--activation", "relu", *window)
    expected = convolve(x, w, stride=(2, 1), padding=(1, 0, 2, 3)) + bias[:, None, None]
    np.testing.assert_array_equal(out, np.maximum(expected, 0), strict=True)


def test_conv_groups_dilation_and_flip(anymul, rng):
    x, w = small_floats(rng, 1, 4, 7, 7), small_floats(rng, 2, 2, 2, 2)
    out = anymul.compute("conv", x, w, "--groups", 2, "--dilation", 2, "--flip")
    spread = np.zeros((2, 2, 3, 3), np.float32)
    spread[..., ::2, ::2] = w[..., ::-1, ::-1]
    halves = [convolve(x[:, :2], spread[:1]), convolve(x[:, 2:], spread[1:])]
    np.testing.assert_array_equal(out, np.concatenate(halves, 1))


def test_conv_reads_and_writes_nhwc(anymul, rng):
    x, w = small_floats(rng, 2, 3, 6, 5), small_floats(rng, 4, 3, 3, 3)
    residual = small_floats(rng, 2, 4, 3, 4)
    nhwc = x.transpose(0, 2, 3, 1)
    out = anymul.compute("conv", nhwc, w, "--layout", "nhwc", "--residual", residual)
    np.testing.assert_array_equal(out, convolve(x, w).transpose(0, 2, 3, 1) + residual)


def test_conv_sends_padding_through_a_table(anymul, rng):
    table = rng.integers(0, 1 << 16, (256, 256)).astype("<u2")
    table.tofile(anymul.folder / "noise.bin")
    x = rng.integers(0, 256, (2, 5, 6, 6), np.uint8)
    w = rng.integers(0, 256, (3, 5, 3, 3), np.uint8)
    out = anymul.compute("conv", x, w, "-m", "noise.bin:unsigned", "--padding", 1, "--pad-value", 7)
    expected = convolve(x, w, lambda a, b: table[a, b], padding=(1, 1, 1, 1), pad_value=7)
    assert out.dtype == np.int32
    np.testing.assert_array_equal(out, expected)


def test_matmul_epilogue(anymul, rng):
    x, w = small_floats(rng, 3, 4, 6), small_floats(rng, 6, 5)
    scale, initial = small_floats(rng, 5), small_floats(rng, 3, 4, 5)
    epilogue = ["--alpha", 2, "--scale", scale, "--beta", -1, "--initial", initial]
    out = anymul.compute("matmul", x, w, *epilogue)
    np.testing.assert_array_equal(out, 2 * scale * (x @ w) - initial)


def test_matmul_under_a_float_multiplier(anymul, rng):
    x, w = (rng.standard_normal(shape, np.float32) for shape in [(9, 300), (300, 7)])
    out = anymul.compute("matmul", x, w, "--multiplier", "trunc:frac=8,cut=0")
    x8, w8 = ((v.view(np.uint32) & 0xFFFF0000).view(np.float32).astype(float) for v in (x, w))
    np.testing.assert_allclose(out, x8 @ w8, atol=1e-4)


def rounded_rows(values, largest):
    """Symmetric integer codes with a scale for each row, in real units."""
    scales = np.abs(values).max(-1, keepdims=True) / np.float32(largest)
    return np.rint(values / scales).astype(float) * scales


def test_matmul_in_integer_formats(anymul, rng):
    x, w = (rng.standard_normal(shape, np.float32) for shape in [(9, 64), (64, 7)])
    out = anymul.compute("matmul", x, w, "--x-format", "int8", "--w-format", "int4:group=32")
    grouped = rounded_rows(w.T.reshape(7, 2, 32), 7).reshape(7, 64).T
    assert out.dtype == np.float32
    np.testing.assert_allclose(out, rounded_rows(x, 127) @ grouped, atol=1e-5)


def test_conv_in_integer_formats(anymul, rng):
    x, w = (rng.standard_normal(shape, np.float32) for shape in [(2, 3, 6, 5), (4, 3, 3, 3)])
    out = anymul.compute("conv", x, w, "--x-format", "int6", "--w-format", "int6", "--padding", 1)
    x, w = (rounded_rows(v.reshape(len(v), -1), 31).reshape(v.shape) for v in (x, w))
    np.testing.assert_allclose(out, convolve(x, w, padding=(1, 1, 1, 1)), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "datapath",
    [
        "--x-format uint8 --w-format uint4:group=16 -m mitchell:bits=8",
        "--x-format mxfp8 --w-format mxfp4 -m lmul:frac=4,carry",
        "--x-format e2m1:group=16 --w-format nvfp4 -m trunc:frac=2,cut=1",
        "--x-format uint8 --w-format e5m2",
        "--x-format fp16",
    ],
)
def test_formats_pass_their_check(anymul, rng, datapath, dtype):
    x, w = rng.standard_normal((2, 80, 5, 5)).astype(dtype), small_floats(rng, 6, 40, 3, 3) / 3
    x[1, 0, 0, 0] = np.nan
    options = [*datapath.split(), "--bias", small_floats(rng, 6), "--activation", "gelu"]
    out = anymul.compute("conv", x, w, "--groups", 2, "--padding", 1, *options)
    assert out.dtype == (np.float16 if dtype == np.float16 else np.float32)
    assert np.isnan(out).any((1, 2, 3)).tolist() == [False, True]
    out = anymul.compute("matmul", x.reshape(20, 200), w.ravel()[:1200].reshape(200, 6), *options)
    assert np.isnan(out).any(1).nonzero()[0].tolist() == [10]


def test_integer_files_are_the_codes_of_a_format_without_scales(anymul):
    codes = np.arange(16, dtype=np.uint8)[:, None]
    out = anymul.compute("matmul", codes, np.float32([[2]]), "--x-format", "e2m1:per=none")
    doubled = [0, 1, 2, 3, 4, 6, 8, 12]
    np.testing.assert_array_equal(out[:, 0], doubled + [-value for value in doubled])


def test_long_integer_sums_need_int64(anymul):
    x, w = np.full((1, 33026), 255, np.uint8), np.full((33026, 1), 255, np.uint8)
    assert "int64" in anymul.refusal("matmul", x, w, "--verify")
    assert anymul.compute("matmul", x, w, "--out-dtype", "int64").item() == 33026 * 255 * 255


def test_verify_accepts_nan_and_empty_results(anymul):
    x = np.array([[np.nan, 1], [np.inf, 1], [2, 3]], np.float32)
    w = np.ones((2, 1), np.float32)
    np.testing.assert_array_equal(anymul.compute("matmul", x, w), [[np.nan], [np.inf], [5]])
    assert anymul.compute("matmul", x[:0], w).shape == (0, 1)


def test_list_algorithms_gives_reasons(anymul, rng):
    x, w = small_floats(rng, 4, 4), small_floats(rng, 4, 4)
    listing = anymul("matmul", x, w, "--list-algorithms").stdout
    assert "reference" in listing
    assert "why not" in listing


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_project(anymul, rng, dtype):
    x, y = (rng.standard_normal((3, 1001)).astype(dtype) for _ in range(2))
    out = anymul.compute("project", x, y, "-a", 2, "-b", -3, "--activation", "sigmoid")
    assert out.dtype == dtype
    expected = 1 / (1 + np.exp(3 * y.astype(float) - 2 * x.astype(float)))
    np.testing.assert_allclose(out, expected, atol=8 * np.finfo(dtype).eps)


IMAGE = np.ones((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["conv", "absent.npy", IMAGE], "absent.npy"),
        (["conv", IMAGE, IMAGE[:, :1]], "channel"),
        (["conv", IMAGE, IMAGE.astype(np.float64)], "float64"),
        (["conv", IMAGE, IMAGE, "-m", "trunk:frac=8"], "trunk"),
        (["conv", IMAGE, IMAGE, "-m", "trunc:bits=8,cut=2"], "float32"),
        (["conv", IMAGE, IMAGE, "--device", "tpu"], "tpu"),
        (["conv", IMAGE, IMAGE, "--device", "cuda:99"], "cuda:99"),
        (["conv", IMAGE, IMAGE, "--algorithm", "magic"], "magic"),
        (["conv", IMAGE, IMAGE, "--stride", "two"], "--stride"),
        (["conv", IMAGE, IMAGE, "--padding", "1,2,3"], "--padding"),
        (["conv", IMAGE, IMAGE, "--beta", 1], "--initial"),
        (["conv", IMAGE, IMAGE, "--x-format", "fp8"], "e4m3"),
        (["conv", IMAGE, IMAGE, "--x-format", "int8", "-m", "lmul:frac=4"], "float formats"),
        (["conv", IMAGE, IMAGE.astype(np.int8), "--w-format", "int8"], "per=none"),
        (["conv", IMAGE[0], IMAGE, "--layout", "nhwc"], "axes"),
        (["project", IMAGE, IMAGE[0]], "shape"),
    ],
)
def test_wrong_input_is_named_and_loses_nothing(anymul, arguments, cause):
    earlier = anymul.folder / "out.npy"
    earlier.write_bytes(b"an earlier result")
    assert cause in anymul.refusal(*arguments, "--output", earlier)
    assert earlier.read_bytes() == b"an earlier result"


def test_usage(anymul):
    assert "bench" in anymul(status=2).stderr
    assert "required" in anymul("conv", status=2).stderr
    assert "--multiplier" in anymul("matmul", "--help").stdout
    assert "--output" in anymul.refusal("conv", IMAGE, IMAGE)
