"""The array functions on the tensors of PyTorch and other GPU libraries."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

import anymul
from anymul import _core

TRUNC = "trunc:frac=8,cut=4"


def small(*shape, device, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(device, dtype)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_conv2d_agrees_with_pytorch(device, dtype, layout):
    x = small(2, 6, 9, 8, device=device, dtype=dtype).contiguous(memory_format=layout)
    w, bias = small(4, 3, 3, 2, device=device, dtype=dtype), small(4, device=device, dtype=dtype)
    window = (2, 1), (1, 2), (1, 2), 2
    y = anymul.conv2d(x, w, bias, *window)
    assert (y.dtype, y.device) == (dtype, x.device)
    assert y.is_contiguous(memory_format=layout)
    expected = functional.conv2d(*(tensor.cpu().double() for tensor in (x, w, bias)), *window)
    assert torch.equal(y.cpu().double(), expected)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_same_padding_agrees_with_pytorch():
    x, w = small(1, 2, 9, 8, device="cpu"), small(3, 2, 4, 2, device="cpu")
    options = {"padding": "same", "dilation": (1, 3)}
    assert torch.equal(anymul.conv2d(x, w, **options), functional.conv2d(x, w, **options))


def test_parameters_and_views(device):
    x = small(6, 15, device=device)[1:, 1::2]
    w = torch.nn.Parameter(small(4, 7, device=device))
    assert torch.equal(anymul.matmul(x, w.T), x @ w.T)
    assert torch.equal(anymul.matmul(x, anymul.prepare(w.T)), x @ w.T)
    negated = torch.complex(x, x).conj().imag
    assert torch.equal(anymul.project(negated, x, 2, 3), x)


def test_out_dtype_may_be_pytorchs(device):
    x = small(4, 4, device=device, dtype=torch.float16)
    assert anymul.matmul(x, x, out_dtype=torch.float32).dtype == torch.float32


def test_autograd_notices_that_out_was_overwritten():
    x = small(3, device="cpu")
    loss = (torch.ones(3, requires_grad=True) * x).sum()
    anymul.project(x, x, 1, 1, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_lazily_negated_out_is_refused():
    x = small(3, device="cpu")
    with pytest.raises(ValueError, match="out is a lazily negated view"):
        anymul.project(x, x, 1, 1, out=torch.complex(x, x).conj().imag)


@pytest.mark.parametrize("make", [lambda: torch.ones(2, 2, device="meta"), torch.eye(2).to_sparse])
def test_tensors_without_dense_memory_are_refused(make):
    with pytest.raises(TypeError, match="w must be a dense tensor"):
        anymul.matmul(torch.ones(2, 2), make())


def test_a_repeated_call_reuses_its_plan(device):
    x = small(3, 3, device=device)
    anymul.matmul(x, x, multiplier=TRUNC)
    misses = _core.plans_made()
    anymul.matmul(x + 1, x + 2, multiplier=TRUNC)
    assert _core.plans_made() == misses


def test_a_thousand_scales_make_one_plan(device):
    x, w = (
        torch.full((1, 3), 1000.0, device=device),
        torch.ones(3, 1, dtype=torch.int8, device=device),
    )
    _core.forget_plans()
    before = _core.plans_made()
    for scale in range(10, 1010):
        y = anymul.matmul(x, w, alpha=scale, quantize_x=anymul.Quantization(scale))
        assert y.item() == 3 * scale * round(1000 / scale)
    assert _core.plans_made() == before + 1


@pytest.mark.gpu
def test_tensors_on_different_devices_are_refused():
    with pytest.raises(ValueError, match="cuda"):
        anymul.matmul(torch.ones(2, 2, device="cuda"), torch.ones(2, 2))


@pytest.mark.gpu
@pytest.mark.parametrize("named", [False, True])
def test_work_waits_in_its_stream_and_the_host_does_not(named):
    x, w = torch.zeros(64, 64, device="cuda"), torch.ones(64, 64, device="cuda")
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        anymul.matmul(x.fill_(0), w, multiplier=TRUNC)
        torch.cuda.synchronize()
        torch.cuda._sleep(400_000_000)
        x.fill_(1)
    with torch.cuda.stream(None if named else stream):
        y = anymul.matmul(x, w, multiplier=TRUNC, stream=stream if named else None)
    assert not stream.query()
    stream.synchronize()
    assert (y == 64).all()


@pytest.mark.gpu
@pytest.mark.parametrize("prepared", [False, True])
def test_a_graph_replays_after_larger_calls_and_without_the_plan_cache(prepared):
    x, w = torch.randn(2, 32, 8, 8, device="cuda"), torch.randn(32, 32, 3, 3, device="cuda")
    weights = anymul.prepare(w) if prepared else w
    anymul.conv2d(x, weights, multiplier=TRUNC)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = anymul.conv2d(x, weights, multiplier=TRUNC)
    _core.forget_plans()
    anymul.conv2d(torch.randn(64, 32, 56, 56, device="cuda"), weights, multiplier=TRUNC)
    torch.cuda.empty_cache()
    x.normal_()
    graph.replay()
    assert torch.equal(y, anymul.conv2d(x, weights, multiplier=TRUNC))


@pytest.mark.gpu
def test_eight_threads_on_their_own_streams():
    x, w = torch.randn(4, 32, 20, 20, device="cuda"), torch.randn(32, 32, 3, 3, device="cuda")
    expected = anymul.conv2d(x, w, multiplier=TRUNC)
    torch.cuda.synchronize()

    def agrees(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            return torch.equal(anymul.conv2d(x, w, multiplier=TRUNC), expected)

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(agrees, range(32)))


@pytest.mark.gpu
def test_cupy():
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray([[1, 2], [3, 4]], cupy.float32)
    for stream in (None, cupy.cuda.Stream(non_blocking=True)):
        y = cupy.from_dlpack(anymul.matmul(x, x, stream=stream))
        assert y.tolist() == [[7, 10], [15, 22]]


@pytest.mark.parametrize(("tile", "points"), [(4, 36), (2, 16)])
def test_winograd_transforms_around_pytorchs_product(device, tile, points):
    x, w = small(2, 5, 8, 8, device=device), small(3, 5, 3, 3, device=device)
    bias = small(3, device=device)
    transforms = anymul.WinogradTransforms(x, w, bias, "same", tile=tile, activation="relu")
    v, u = transforms.transform_input(x), transforms.transform_filters(w)
    assert (v.shape, u.shape) == ((points, 2 * (8 // tile) ** 2, 5), (points, 5, 3))
    expected = functional.conv2d(x, w, bias, padding=1).relu()
    torch.testing.assert_close(transforms.transform_output(v @ u), expected, atol=1e-3, rtol=0)
